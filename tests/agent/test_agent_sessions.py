import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest

from support import CHAT, check, words
from support.servers import wait_until
from worktop import Agent, Engine, NotFound, SessionBusy
from worktop.agent import ScriptedModel, wrap_tool

WORKER = """
import os, sys, time
from worktop import Agent, Engine
from worktop.agent import ScriptedModel
engine = Engine(store=sys.argv[1])
"""


def echo(request):
    return "re " + request["messages"][-1]["content"]


def said(engine):
    return [message["content"] for message in engine.session("s").messages()]


def assert_paired(texts, expected):
    assert sorted(texts[::2]) == sorted(expected)
    assert texts[1::2] == [f"re {text}" for text in texts[::2]]


def test_runs_on_one_session_take_turns(engine):
    agent = Agent(ScriptedModel(default=echo), engine=engine)

    async def main():
        await asyncio.gather(*(agent.run(f"m{n}", session="s") for n in range(8)))

    asyncio.run(main())
    assert_paired(said(engine), [f"m{n}" for n in range(8)])


def test_processes_take_turns(engine, url):
    code = """
def echo(request):
    time.sleep(0.01)
    return "re " + request["messages"][-1]["content"]
agent = Agent(ScriptedModel(default=echo), engine=engine)
agent.run_sync("warm up")
print(flush=True); input()
for n in range(10):
    agent.run_sync(f"{sys.argv[2]}{n}", session="s")
    time.sleep(0.01)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER + code, url, name], **pipes) for name in "ab"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert [worker.communicate() and worker.returncode for worker in workers] == [0, 0]
    assert_paired(said(engine), [f"{name}{n}" for name in "ab" for n in range(10)])


@pytest.mark.parametrize("resumed", [True, False])
def test_after_a_crash_a_finished_call_is_not_run_again(engine, url, resumed):
    code = """
def pay(run):
    run.update(paid=True)
    return "receipt 7"
def mail():
    while not engine.session("s").state():
        time.sleep(0.01)
    os._exit(9)
model = ScriptedModel([("pay", {}), ("mail", {})])
Agent(model, tools=[pay, mail], engine=engine, lease=0.3).run_sync("Go", session="s")
"""
    assert subprocess.run([sys.executable, "-c", WORKER + code, url]).returncode == 9
    ran = []

    def pay():
        ran.append("pay")

    def mail():
        ran.append("mail")

    model = ScriptedModel("Done")
    agent = Agent(model, tools=[pay, mail], engine=engine)
    result = agent.resume_sync(session="s") if resumed else agent.run_sync("Well?", session="s")
    check(model.requests[0], CHAT, None, len)
    assert (ran, result.state["paid"]) == (["mail"] if resumed else [], True)
    assert said(engine)[2] == "receipt 7"
    assert ("may or may not have taken effect" in said(engine)[3]) is not resumed


def test_a_stalled_worker_cannot_overwrite_its_successor(engine, url):
    later = Engine(store=url, clock=lambda: time.time() + 60)

    def stall(request):
        Agent(ScriptedModel("New"), engine=later).run_sync("Second", session="s")
        return "Stale"

    with pytest.raises(SessionBusy, match="taken over"):
        Agent(ScriptedModel(stall), engine=engine).run_sync("First", session="s")
    assert said(engine) == ["Second", "New"]


def test_a_slow_run_keeps_its_lease(url):
    now = [1_000.0]
    engine, other = (Engine(window=8_000, store=url, clock=lambda: now[0]) for _ in range(2))
    rival = Agent(ScriptedModel("Mine"), engine=other, wait=0)

    def records():
        return engine.store.sessions(None, None)[0].records

    def slow():
        now[0] += 0.6
        before = records()
        wait_until(lambda: records() >= before + 2)  # the first renewal may have read the clock before it moved
        now[0] += 0.6
        with pytest.raises(SessionBusy):
            rival.run_sync("Me", session="s")
        return "kept"

    Agent(ScriptedModel(("slow", {}), "Done"), tools=[slow], engine=engine, lease=0.9).run_sync("Go", session="s")
    assert said(engine) == ["Go", None, "kept", "Done"]


def test_a_deletion_in_mid_run_stands(engine):
    def erase(request):
        engine.session("s").delete()
        return "Hi"

    with pytest.raises(SessionBusy, match="deleted"):
        Agent(ScriptedModel(erase), engine=engine).run_sync("Secret", session="s")
    assert engine.sessions() == []


@pytest.mark.parametrize("middleware", [[], [wrap_tool(lambda call, proceed: proceed(call))]], ids=["bare", "wrapped"])
def test_closing_a_stream_stops_its_tool_and_frees_the_session(engine, middleware):
    started, stopped = asyncio.Event(), []

    async def forever():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    agent = Agent(ScriptedModel(("forever", {}), "Hi"), tools=[forever], middleware=middleware, engine=engine, wait=0)

    async def main():
        stream = agent.stream("Go", session="s")
        assert (await anext(stream)).kind == "tool_call"
        await started.wait()
        await stream.aclose()
        assert stopped
        return await agent.run("Again", session="s")

    assert asyncio.run(main()).text == "Hi"


def test_ctrl_c_frees_the_session(engine):
    async def interrupted():
        signal.raise_signal(signal.SIGINT)
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(("interrupted", {}), "Hi"), tools=[interrupted], engine=engine, wait=0)
    with pytest.raises(KeyboardInterrupt):
        agent.run_sync("Go", session="s")
    assert agent.run_sync("Again", session="s").text == "Hi"


def test_more_plain_wrappers_wait_at_once_than_a_pool_has_threads(engine):
    meeting = threading.Barrier(60, timeout=30)

    def meet():
        meeting.wait()
        return Agent(ScriptedModel("Met"), engine=engine).run_sync("Go").text

    wrapper = wrap_tool(lambda call, proceed: proceed(call))
    agent = Agent(ScriptedModel([("meet", {})] * 60, "Done"), tools=[meet], middleware=[wrapper], engine=engine)
    assert [result.text for _, result in agent.run_sync("Go").calls] == ["Met"] * 60


def test_sessions_belong_to_users_and_only_unfinished_runs_resume(engine):
    model = ScriptedModel(default="Hi")
    agent = Agent(model, engine=engine)
    agent.run_sync("Ann's secret", session="s", user="ann")
    for user in ("ann", "bob"):
        with pytest.raises(NotFound):
            agent.resume_sync(session="s", user=user)
    assert engine.sessions(user="bob") == []
    agent.run_sync("Hello", session="s", user="bob")
    assert "secret" not in words(model.requests[1])


def test_the_agent_goes_on_from_fit_and_its_last_reply_can_be_retracted(engine):
    engine.fit({"model": "m", "messages": [{"role": "user", "content": "Earlier"}]}, session="s")
    model = ScriptedModel("Wrong fact", "Fine")
    agent = Agent(model, engine=engine)
    agent.run_sync("Now", session="s")
    engine.session("s").retract(engine.session("s").handles()[-1])
    agent.run_sync("Next", session="s")
    assert "Earlier" in words(model.requests[1]) and "Wrong fact" not in words(model.requests[1])
    assert engine.session("s").handles() == ["#1", "#2", "#3", "#4", "#5"]


def test_a_fork_leaves_both_sides_working(url):
    code = """
def look():
    time.sleep(0.05)
def turn():
    return Agent(ScriptedModel(("look", {}), "Hi"), tools=[look], engine=engine, lease=600).run_sync("Go").text
turn()
if os.fork() == 0:
    os._exit(turn() != "Hi")
assert (os.wait()[1], turn()) == (0, "Hi")
"""
    subprocess.run([sys.executable, "-c", WORKER + code, url], check=True, timeout=60)


def test_a_retracted_result_does_not_return_in_another_format(engine):
    def look():
        return "Wrong fact"

    Agent(ScriptedModel(("look", {}), "Seen"), tools=[look], engine=engine).run_sync("Go", session="s")
    engine.session("s").retract("#3")
    other = ScriptedModel("Fine", name="anthropic:x")
    Agent(other, tools=[look], engine=engine).run_sync("Next", session="s")
    assert "Seen" in words(other.requests) and "Wrong fact" not in words(other.requests)
