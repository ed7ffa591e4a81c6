import json
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from worktop import SettingsError
from worktop.server.guard import Guard
from worktop.settings import Access, load_settings

SECRET = "s" * 32


def client(url="http://127.0.0.1:8787", **access):
    app = FastAPI()

    @app.post("/{path:path}")
    async def echo(request: Request):
        who = request.state.identity
        return {"who": who and [who.user, who.role, who.tier], "size": len(await request.body())}

    return TestClient(Guard(app, Access(**access), public=["/health"]), base_url=url)


def token(key=SECRET, algorithm="HS256", kid="a", **claims):
    claims = {"sub": "u1", "exp": time.time() + 100} | claims
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": kid})


def bearer(value):
    return {"authorization": f"Bearer {value}"}


def test_identity_comes_from_the_token_wherever_an_sdk_puts_it():
    app, signed = client(jwt_secret=SECRET), token(role="admin", tier="vip")
    for headers in (bearer(signed), {"x-api-key": signed}):
        assert app.post("/", headers=headers).json()["who"] == ["u1", "admin", "vip"]
    assert app.post("/health").json()["who"] is None
    assert client().post("/", headers=bearer(signed)).json()["who"] is None


@pytest.mark.parametrize(
    "flaw",
    [
        {"key": "t" * 32},
        {"key": None, "algorithm": "none"},
        {"exp": 1},
        {"exp": None},
        {"sub": None},
        {"sub": ""},
        {"role": ["admin"]},
        {"aud": "another"},
        {"iss": "another"},
    ],
    ids=str,
)
def test_a_flawed_token_is_refused(flaw):
    app = client(jwt_secret=SECRET, jwt_issuer="us")
    assert app.post("/", headers=bearer(token(iss="us"))).status_code == 200
    assert app.post("/", headers=bearer(token(**{"iss": "us"} | flaw))).status_code == 401


def test_refusals_are_in_the_clients_format():
    app = client(jwt_secret=SECRET)
    assert app.post("/v1/responses").json()["error"]["code"] == "invalid_api_key"
    assert app.post("/v1/messages", headers=bearer("junk")).json()["type"] == "error"


def test_a_jwks_from_a_file_or_a_url(tmp_path):
    key, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [public | {"kid": "a"}]}))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for app in (client(jwks=str(tmp_path / "keys.json")), client(jwks=f"{url}/keys.json")):
            tokens = [token(key, "ES256"), token(other, "ES256"), token(key, "ES256", kid="b"), token()]
            assert [app.post("/", headers=bearer(one)).status_code for one in tokens] == [200, 401, 401, 401]
        assert client(jwks=f"{url}/gone").post("/", headers=bearer(tokens[0])).status_code == 503
        server.shutdown()


@pytest.mark.parametrize("access", [{"jwt_secret": "short"}, {"jwt_secret": SECRET, "jwks": "k"}, {"jwks": "absent"}])
def test_unsound_settings_are_refused(access):
    with pytest.raises(SettingsError, match="access"):
        client(**access)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8787"}, 200),
        ({"host": "[::1]:8787"}, 200),
        ({"host": "proxy.test"}, 200),
        ({"host": "other.test:8787"}, 403),
        ({"host": "127.0.0.1.other.test"}, 403),
        ({"origin": "http://127.0.0.1:8787"}, 200),
        ({"origin": "https://app.test"}, 200),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
    ids=str,
)
def test_foreign_hosts_and_origins_are_refused_on_loopback(headers, status):
    assert client(hosts=("proxy.test",), origins=("https://app.test",)).post("/", headers=headers).status_code == status


def test_any_host_is_served_off_loopback():
    assert client("http://service.test").post("/").status_code == 200


def test_the_body_limit_holds_with_and_without_a_stated_length():
    app = client(max_body_mb=1 / 1024)
    for spelling in (bytes, lambda body: iter([body[:9], body[9:]])):
        assert app.post("/", content=spelling(b"x" * 1024)).json()["size"] == 1024
        assert app.post("/", content=spelling(b"x" * 1025)).status_code == 413


def test_a_key_that_went_missing_does_not_turn_checking_off(monkeypatch):
    for access in ({"jwt_secret": ""}, {"jwks": ""}, {"jwt_audience": "worktop"}, {"jwt_issuer": "us"}):
        with pytest.raises(SettingsError, match="not empty"):
            client(**access)
    monkeypatch.setenv("WORKTOP_ACCESS__JWT_SECRET", "")
    with pytest.raises(SettingsError, match="not empty"):
        Guard(FastAPI(), load_settings({}).access)


def test_printed_settings_hold_no_password():
    url = "https://me:hunter2@models.test/v1#small"
    assert "hunter2" not in repr(load_settings(dict.fromkeys(("embedder", "assistant", "summarizer"), url)))
