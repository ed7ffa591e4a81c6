"""`worktop serve` as a real process."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from server.harness import SECRET, Client, http, long_talk, post, report
from server.test_hidden_rounds import RECALL, extends
from support import CHAT, CLAUDE, Reply
from support.servers import wait_until
from worktop.cli import main


@contextmanager
def served(folder, *arguments, workers=1):
    log, command = folder / "log.jsonl", [sys.executable, "-m", "worktop.cli", "serve", "--port", "0", *arguments]
    with log.open("w") as errors, subprocess.Popen([*command, f"--workers={workers}"], stderr=errors) as process:
        try:
            wait_until(lambda: log.read_text().count("startup complete") == workers or process.poll(), 120)
            url = wait_until(lambda: re.search(r"http://127.0.0.1:\d+", log.read_text()), 5)[0]
            yield SimpleNamespace(url=url, process=process, log=log)
        finally:
            process.terminate()


def metric(gateway, name):
    return float(re.search(rf"(?m)^worktop_{re.escape(name)} (.*)", http().get(f"{gateway.url}/metrics").text)[1])


def test_workers_share_sessions_and_metrics_and_stop_gracefully(provider, tmp_path):
    provider.script += [Reply("", [RECALL], "look"), Reply("done", thinking="so")]
    with served(tmp_path, "--upstream", provider.url, "--window", "6000", workers=2) as gateway:
        client = Client(gateway, long_talk(CLAUDE, 100), stream=True, key="sk-very-secret")
        for _ in range(6):
            client.send()
            client.talk.user("More")
            assert extends(provider)
        id = post(gateway, CLAUDE, client.talk.request(), "sk-very-secret").headers["x-worktop-report"]
        assert {report(gateway, id, "sk-very-secret").json()["reports"][0]["call"] for _ in range(6)} == {8}
        wait_until(lambda: metric(gateway, "request_seconds_count") == 7)
        assert metric(gateway, "extra_rounds_total") == metric(gateway, "rewrites_total") == 1
        assert metric(gateway, "saving_usd") > 0
        assert 0 < metric(gateway, 'sent_tokens_total{layer="history"}') < metric(gateway, "full_tokens_total")

        released = threading.Event()
        provider.script.append(lambda _: released.wait(20) and "finished")
        with ThreadPoolExecutor() as threads:
            reply = threads.submit(client.send)
            wait_until(lambda: not provider.script)
            gateway.process.terminate()
            wait_until(lambda: "Waiting for connections" in gateway.log.read_text())
            released.set()
            assert reply.result().text == "finished"
        gateway.process.wait(30)

    lines = [json.loads(line) for line in gateway.log.read_text().splitlines()]
    assert [line["status"] for line in lines if line["event"] == "request"] == [200] * 8
    assert SECRET not in gateway.log.read_text()
    assert not any(b"very-secret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_observing_changes_nothing_and_stores_nothing(provider, tmp_path):
    with served(tmp_path, "--upstream", provider.url, "--window", "3000", "--observe") as gateway:
        talk = long_talk(CHAT, 80)
        for call in (1, 2):
            request = talk.reply("OK").user("More").request()
            explained = report(gateway, post(gateway, CHAT, request).headers["x-worktop-report"]).json()
            assert provider.received[-1].body == request
            assert (explained["observed"], explained["reports"][0]["call"]) == (True, call)
            assert explained["tokens"] < 3_000 < explained["full_tokens"]
            assert explained["saving"] > 0
        assert post(gateway, CHAT, request | {"max_tokens": 10**6}).status_code == 200  # it could not have been fitted
    assert [file.name for file in tmp_path.iterdir()] == ["log.jsonl"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--upstream"),
        ("--upstream 127.0.0.1:1", "--upstream"),
        ("--upstream http://127.0.0.1:1 --workers 2 --store memory://", "cannot share"),
        ("--upstream http://127.0.0.1:1 --store nowhere://", "not a kind of store"),
        ("--upstream http://127.0.0.1:1 --host 0.0.0.0", "access.jwt_secret"),
    ],
)
def test_unsound_settings_stop_it_before_it_listens(arguments, cause, capsys, monkeypatch):
    monkeypatch.setenv("WORKTOP_GATEWAY__UPSTREAM_KEY", "held")
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it would have listened"))
    assert main(["serve", *arguments.split()]) == 1
    assert cause in " ".join(capsys.readouterr().err.split())


def test_inspect_prints_the_token_that_opens_the_inspector(provider, tmp_path, capfd):
    with served(tmp_path, "--upstream", provider.url, "--inspect") as gateway:
        token = capfd.readouterr().out.partition("#token=")[2].strip()
        asked = http().get(f"{gateway.url}/inspector/api/sessions", headers={"authorization": f"Bearer {token}"})
        assert asked.json() == {"total": 0, "sessions": []}
    assert token not in gateway.log.read_text()
