"""A cancelled run repeats nothing, and limits count each call once."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest

from worktop import Agent, SessionBusy
from worktop.agent import Middleware, ScriptedModel, wrap_model, wrap_tool
from worktop.agent.middleware import Limit, limits, require_approval, subagent
from worktop.stores.base import StoredCounters

WRAPPERS = {
    "bare": [],
    "wrapped": [wrap_tool(lambda call, proceed: proceed(call)), wrap_model(lambda call, proceed: proceed(call))],
}
wrapped_or_not = pytest.mark.parametrize("wrappers", WRAPPERS.values(), ids=WRAPPERS)


def counted(engine):
    (counters,) = (item for item in engine.store.contents() if isinstance(item, StoredCounters))
    return counters.totals


def results(engine):
    return [message["content"] for message in engine.session("s").messages() if message["role"] == "tool"]


class Hanging(ScriptedModel):
    """Streams its reply, and never ends it."""

    async def complete(self, request, on_text=None):
        await super().complete(request, on_text)
        await asyncio.Event().wait()


@wrapped_or_not
@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("how", ["close", "cancel twice", "anyio"])
def test_a_cancelled_run_holds_its_session_until_a_plain_tool_ends(engine, wrappers, calls, how):
    entered, go, sent = threading.Semaphore(0), threading.Event(), []

    def send(run):
        entered.release()
        assert go.wait(30)
        sent.append(1)
        run.update(sent=True)
        return "parcel 7"

    model = ScriptedModel([("send", {})] * calls, "Done")
    agent = Agent(model, tools=[send], middleware=wrappers, engine=engine, wait=0)

    async def main():
        scope, stream = anyio.CancelScope(), agent.stream("Go", session="s")

        async def run():
            with scope:
                await agent.run("Go", session="s")

        task = asyncio.create_task(anext(stream) if how == "close" else run())
        for _ in range(calls):
            assert await asyncio.to_thread(entered.acquire, timeout=30)
        if how == "close":
            await task
            task = asyncio.create_task(stream.aclose())
        for _ in range(2):
            {"close": lambda: None, "cancel twice": task.cancel, "anyio": scope.cancel}[how]()
            with pytest.raises(SessionBusy):
                await agent.resume(session="s")
        go.set()
        with suppress(asyncio.CancelledError):
            await task
        assert len(model.requests) == 1
        return await agent.resume(session="s")

    assert asyncio.run(main()).state == {"sent": True}
    assert (len(sent), results(engine)) == (calls, ["parcel 7"] * calls)


@wrapped_or_not
def test_an_async_tool_that_was_cancelled_is_not_run_again(engine, wrappers):
    entered, sent = asyncio.Event(), []

    async def send():
        sent.append(1)
        entered.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(("send", {}), "Done"), tools=[send], middleware=wrappers, engine=engine)

    async def main():
        stream = agent.stream("Go", session="s")
        await anext(stream)
        await entered.wait()
        await stream.aclose()
        await asyncio.wait_for(agent.resume(session="s"), 30)

    asyncio.run(main())
    assert sent == [1] and "may or may not have taken effect" in results(engine)[0]


@pytest.mark.parametrize("turns", range(0, 12, 2))
@pytest.mark.parametrize("kind", ["tool_call", "tool_result"])
def test_a_stream_closed_at_any_moment_runs_its_tool_once(engine, kind, turns):
    sent = []

    async def send():
        sent.append(1)

    agent = Agent(Hanging(("send", {}), "Never"), tools=[send], engine=engine)
    first = ScriptedModel(("send", {}))
    agent.middleware = [wrap_model(lambda call, proceed: proceed(call.replace(model=first) if first.script else call))]

    async def main():
        stream = agent.stream("Go", session="s")
        while (await anext(stream)).kind != kind:
            pass
        for _ in range(turns):
            await asyncio.sleep(0)
        await stream.aclose()
        await Agent(ScriptedModel("Done"), tools=[send], engine=engine).resume(session="s")

    asyncio.run(main())
    assert (sent, results(engine)) == ([1], ["Done."])


def test_a_wrapper_that_fails_after_its_tool_does_not_let_it_run_again(engine):
    sent = []

    def send():
        sent.append(1)

    @wrap_tool
    def broken(call, proceed):
        proceed(call)
        raise KeyError("audit")

    agent = Agent(ScriptedModel(("send", {}), "Done"), tools=[send], middleware=[broken], engine=engine)
    with pytest.raises(KeyError):
        agent.run_sync("Go", session="s")
    assert (agent.resume_sync(session="s").text, sent) == ("Done", [1])


@wrapped_or_not
@pytest.mark.parametrize("scope", ["session", "daily"])
@pytest.mark.parametrize(("limit", "calls"), [(Limit(model_calls=2), 2), (Limit(tokens=5), 1), (Limit(cost=1e-6), 1)])
def test_dropped_streams_count(engine, wrappers, scope, limit, calls):
    model = Hanging(default="Well", price=(1, 1))
    agent = Agent(model, middleware=[*wrappers, limits(**{scope: limit})], engine=engine)

    async def main():
        for _ in range(4):
            stream = agent.stream("Go", session="s", user="ann")
            await anext(stream)
            await stream.aclose()

    asyncio.run(main())
    assert len(model.requests) == calls


def test_what_a_subagent_spent_counts_when_its_caller_is_cancelled(engine):
    inner = Hanging("Well")
    middleware = [limits(daily=Limit(model_calls=9)), subagent(Agent(inner), "helper", "Helps.")]
    agent = Agent(ScriptedModel(("helper", {"task": "Look"})), middleware=middleware, engine=engine)

    async def main():
        stream = agent.stream("Go", session="s")
        await anext(stream)
        while not inner.requests:
            await asyncio.sleep(0.01)
        await stream.aclose()

    asyncio.run(main())
    assert (counted(engine)["model_calls"], counted(engine)["tool_calls"]) == (2, 1)


def refunding(engine, most, *script, first=False):
    def refund():
        return "refunded"

    middleware = [require_approval(refund), limits(daily=Limit(tool_calls=most))]
    model = ScriptedModel(*script, default="Done")
    return Agent(model, tools=[refund], middleware=middleware[:: -1 if first else 1], engine=engine)


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("decisions", [("approve", "approve"), ("approve", "reject"), ("reject", "reject")])
def test_a_call_that_waited_counts_once_if_it_runs(engine, decisions, first):
    agent = refunding(engine, 2, [("refund", {})] * 2, first=first)
    waiting = agent.run_sync("Go", session="s").approvals
    agent.resume_sync({one.id: decision for one, decision in zip(waiting, decisions, strict=True)}, session="s")
    assert counted(engine)["tool_calls"] == results(engine).count("refunded") == decisions.count("approve")


def test_approvals_that_were_saved_up_cannot_pass_the_daily_limit(engine):
    agent = refunding(engine, 1, ("refund", {}), ("refund", {}))
    waiting = {name: agent.run_sync("Go", session=name).approvals[0].id for name in "ab"}
    ran = [agent.resume_sync({id: "approve"}, session=name).calls[0][1].text for name, id in waiting.items()]
    assert (ran, counted(engine)["tool_calls"]) == (["refunded", "Error: The daily limit has been reached."], 1)


def test_on_exit_is_called_however_a_run_ends(engine):
    ended = []
    agent = Agent(ScriptedModel("Hi", KeyError()), middleware=[Middleware(on_exit=ended.append)], engine=engine)
    agent.run_sync("One")
    with pytest.raises(KeyError):
        agent.run_sync("Two")
    assert [run.input for run in ended] == ["One", "Two"]
