import json
import time

import jwt
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support import words
from worktop import Agent, Engine
from worktop.agent import Run, ScriptedModel
from worktop.agent.middleware import require_approval
from worktop.server.agent import agent_app, agent_router

SECRET = "a secret of more than thirty-two bytes"


def bearer(user, **claims):
    return {"authorization": "Bearer " + jwt.encode({"sub": user, "exp": time.time() + 60, **claims}, SECRET)}


def whoami(run: Run):
    return {"user": run.user, **run.context}


def pay(amount: int):
    return f"paid {amount}"


@pytest.fixture
def model():
    return ScriptedModel(default="你好，有什么可以帮您？")


@pytest.fixture(params=["app", "router"])
def client(request, model, url):
    engine = Engine(store=url, access={"jwt_secret": SECRET})
    agent = Agent(model, system="Hidden", tools=[whoami, pay], middleware=[require_approval(pay)], engine=engine)
    options = {"context": lambda identity: {"tier": "forged", "shop": "north"}}
    options["may_approve"] = lambda identity, approval: approval.arguments["amount"] < 100
    app = agent_app(agent, **options) if request.param == "app" else FastAPI()
    if request.param == "router":
        app.include_router(agent_router(agent, **options))
    with TestClient(app, base_url="http://localhost", headers=bearer("ann", tier="basic")) as client:
        yield client


def events(response):
    blocks = [block.split("\n") for block in response.text.strip().split("\n\n")]
    return [(kind.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for kind, data in blocks]


def test_chat_history_and_deletion(client, model):
    session = client.post("/chat", json={"message": "Hi"}).json()["session"]
    model.script.append(("whoami", {}))
    streamed = events(client.post("/chat", json={"message": "Who?", "session": session, "stream": True}))
    assert streamed[:2] == [("tool_call", {"tool": "whoami"}), ("tool_result", {"tool": "whoami"})]
    assert (
        "".join(data["text"] for kind, data in streamed if kind == "text") == streamed[-1][1]["text"] == model.default
    )
    history = client.get(f"/sessions/{session}/messages").json()
    assert [one["text"] for one in history] == ["Hi", model.default, "Who?", model.default]
    assert client.delete(f"/sessions/{session}").status_code == 204
    assert client.post("/chat", json={"message": "Hi", "session": session}).status_code == 404


def test_sessions_are_made_by_the_server_and_bound_to_the_user(client):
    session = client.post("/chat", json={"message": "Hi"}).json()["session"]
    for headers, status in ((bearer("bob"), 404), ({"authorization": "Bearer forged"}, 401)):
        answers = [
            client.post("/chat", json={"message": "Hi", "session": session}, headers=headers),
            client.get(f"/sessions/{session}/messages", headers=headers),
            client.get(f"/sessions/{session}/approvals", headers=headers),
            client.post(f"/sessions/{session}/approvals", json={}, headers=headers),
            client.delete(f"/sessions/{session}", headers=headers),
        ]
        assert [answer.status_code for answer in answers] == [status] * 5
    for chosen in ("mine", "s_" + "0" * 32):
        assert client.post("/chat", json={"message": "Hi", "session": chosen}).status_code == 404


def test_the_tier_comes_only_from_the_token(client, model):
    assert client.post("/chat", json={"message": "Hi", "tier": "vip"}).status_code == 422
    model.script.append(("whoami", {}))
    client.post("/chat?tier=vip", json={"message": "Hi"}, headers={"x-tier": "vip"})
    assert "basic" in words(model.requests[-1]) and "north" in words(model.requests[-1])
    assert "vip" not in words(model.requests) and "forged" not in words(model.requests)


def test_approvals(client, model):
    model.script.append(("pay", {"amount": 9}))
    paused = client.post("/chat", json={"message": "Buy"}).json()
    path, (approval,) = f"/sessions/{paused['session']}/approvals", paused["approvals"]
    assert client.get(path).json() == [approval]
    assert client.post(path, json={"decisions": {approval["id"]: {"action": "edit"}}}).status_code == 400
    decided = {"decisions": {approval["id"]: {"action": "edit", "arguments": {"amount": 5}}}}
    assert client.post(path, json=decided).json()["text"] == model.default
    assert "paid 5" in words(model.requests[-1])
    assert client.post(path, json=decided | {"stream": True}).status_code == 404


def test_a_providers_error_is_not_passed_on(client, model):
    model.script.extend([OSError("key sk-123 refused"), ("whoami", {}), OSError("key sk-123 refused")])
    failed = client.post("/chat", json={"message": "Hi"})
    late = client.post("/chat", json={"message": "Hi", "stream": True})
    assert (failed.status_code, events(late)[-1][0]) == (502, "error")
    assert "sk-123" not in failed.text + late.text
    assert client.post(f"/sessions/{late.headers['x-session-id']}/approvals", json={}).json()["text"] == model.default


def test_the_app_has_docs_and_the_shared_checks(model, engine):
    with TestClient(agent_app(Agent(model, engine=engine)), base_url="http://localhost") as client:
        assert len(client.get("/openapi.json").json()["paths"]) == 4
        assert client.post("/chat", json={"message": "Hi"}).status_code == 200
        assert client.post("/chat", json={"message": "Hi"}, headers={"origin": "http://other.test"}).status_code == 403
        for body, status in ((r'{"message": "\ud83d"}', 422), ('{"message": " "}', 400), ("{", 422)):
            assert (
                client.post("/chat", content=body, headers={"content-type": "application/json"}).status_code == status
            )


def test_a_user_approves_only_what_may_approve_allows(client, model, engine):
    unset = agent_app(Agent(model, tools=[pay], middleware=[require_approval(pay)], engine=engine))
    for caller in (client, TestClient(unset, base_url="http://localhost")):
        model.script.append(("pay", {"amount": 900}))
        paused = caller.post("/chat", json={"message": "Buy"}).json()
        path, id = f"/sessions/{paused['session']}/approvals", paused["approvals"][0]["id"]
        verdicts = [{"action": "approve"}, {"action": "edit", "arguments": {"amount": 901}}, {"action": "reject"}]
        assert [caller.post(path, json={"decisions": {id: one}}).status_code for one in verdicts] == [403, 403, 200]
    assert "paid" not in words(model.requests)
