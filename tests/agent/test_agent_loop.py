import asyncio
import copy
import subprocess
import sys
import threading
from datetime import date
from typing import Literal

import pytest

from support import words
from worktop import Agent, InvalidInput, RunFailed, SettingsError, tool
from worktop.agent import (
    Jump,
    Middleware,
    Run,
    ScriptedModel,
    ToolError,
    after_model,
    after_run,
    before_model,
    before_run,
    wrap_model,
    wrap_tool,
)


def names(request):
    return [one["function"]["name"] for one in request.get("tools", ()) if one["function"]["name"] != "recall"]


def said(engine, session="s"):
    return [message["content"] for message in engine.session(session).messages()]


def test_importing_worktop_leaves_the_agent_unloaded():
    code = (
        "import sys, worktop; assert not {'worktop.agent', 'pydantic'} & set(sys.modules); worktop.Agent, worktop.tool"
    )
    subprocess.run([sys.executable, "-c", code + "; assert not {'openai', 'anthropic'} & set(sys.modules)"], check=True)


def test_a_schema_comes_from_the_signature_and_docstring():
    @tool
    def book(run: Run, day: date, schema: Literal["a", "b"] = "a") -> str:
        """Book a seat.

        Args:
            day: When to fly.
        """
        return schema

    assert book.description == "Book a seat."
    assert book.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["day"],
        "properties": {
            "day": {"type": "string", "format": "date", "description": "When to fly."},
            "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
    }
    assert book.parse({"day": "2027-01-09"}) == {"day": date(2027, 1, 9), "schema": "a"}
    assert book(None, None, "b") == "b"


def test_tools_run_side_by_side_and_answer_in_order(engine):
    meeting = threading.Barrier(2, timeout=5)

    def plain(n: int):
        meeting.wait()
        return n

    async def waiting():
        return await asyncio.sleep(0, "awaited")

    model = ScriptedModel([("plain", {"n": 1}), ("plain", {"n": "2"}), ("waiting", {})], "Done")
    Agent(model, tools=[plain, waiting], engine=engine).run_sync("Go", session="s")
    assert said(engine) == ["Go", None, "1", "2", "awaited", "Done"]


def test_failures_reach_the_model_as_one_line_without_secrets(engine):
    def fetch(run: Run, kind: str):
        if kind == "known":
            raise ToolError("No such order.\nAsk for the number.")
        raise OSError(f"cannot reach\nhttps://shop.test/?key={run.context['keys']['shop']}")

    model = ScriptedModel([("fetch", {"kind": "known"}), ("fetch", {"kind": "other"}), ("nope", {})], "Sorry")
    Agent(model, tools=[fetch], engine=engine).run_sync("Go", session="s", context={"keys": {"shop": "sk-12345678"}})
    assert said(engine)[2:5] == [
        "Error: No such order. Ask for the number.",
        "Error: OSError: cannot reach https://shop.test/?key=[hidden]",
        "Error: There is no tool 'nope' for this request. Use one of those offered.",
    ]


@pytest.mark.parametrize("context", [{"role": "user"}, {}])
def test_a_hidden_tool_is_neither_shown_nor_run(engine, context):
    ran = []

    @tool(allow=lambda run: run.context["role"] == "admin")
    def delete_order():
        ran.append("delete")

    def filtered():
        ran.append("filtered")

    hide = wrap_model(
        lambda call, proceed: proceed(call.replace(tools=[t for t in call.tools if t.name != "filtered"]))
    )
    model = ScriptedModel(*[[("delete_order", {}), ("filtered", {})], "Done"] * 2)
    agent = Agent(model, tools=[delete_order, filtered], middleware=[hide], engine=engine)
    agent.run_sync("Go", session="s", context=context)
    assert (names(model.requests[0]), ran) == ([], [])
    agent.run_sync("Go", session="s", context={"role": "admin"})
    assert (names(model.requests[2]), ran) == (["delete_order"], ["delete"])


def test_state_is_merged_stored_and_unseen_and_context_is_not_stored(engine, tmp_path):
    def note(run: Run, item: str):
        run.update(last=item, items=item, total=5)
        run.state["items"].append("lost")

    seen = []
    watch = before_model(lambda run: seen.append(run.state.get("total")))
    model = ScriptedModel(*[[("note", {"item": "a"}), ("note", {"item": "a"})], "Done"] * 2)
    rules = {"items": "append", "total": lambda old, new: (old or 0) + new}
    agent = Agent(model, tools=[note], middleware=[watch], state=rules, engine=engine)
    for _ in range(2):
        agent.run_sync("Go", session="s", context={"key": "sk-secret"})
    assert engine.session("s").state() == {"last": "a", "items": ["a"] * 4, "total": 20}
    assert seen == [None, 10, 10, 20]
    assert "total" not in words(model.requests) and "sk-secret" not in words(model.requests)
    assert not any(b"sk-secret" in file.read_bytes() for file in tmp_path.glob("w.db*"))


def test_middleware_runs_in_list_order_plain_or_async(engine):
    order = []

    def plain(call, proceed):
        order.append("plain in")
        result = proceed(call)
        order.append(f"plain out {result.text}")
        return result

    async def awaited(call, proceed):
        order.append("async in")
        return await proceed(call)

    hooks = Middleware(
        **{kind: lambda run, kind=kind: order.append(kind) for kind in ("before_run", "after_model", "after_run")}
    )
    Agent(ScriptedModel("Hi"), middleware=[wrap_model(plain), hooks, wrap_model(awaited)], engine=engine).run_sync("Go")
    assert order == ["before_run", "plain in", "async in", "plain out Hi", "after_model", "after_run"]


@pytest.mark.parametrize(
    "change", [lambda messages: messages[-1:], lambda messages: [*messages, {"role": "user", "content": "Extra"}]]
)
def test_a_wrapper_changes_its_call_and_not_the_history(engine, change):
    model = ScriptedModel("A", "B", "C")
    edit = wrap_model(lambda call, proceed: proceed(call.replace(messages=change(call.messages), system="Odd")))
    for text, middleware in (("1", []), ("2", [edit]), ("3", [])):
        Agent(model, middleware=middleware, engine=engine).run_sync(text, session="s")
    history = [
        {"role": "user", "content": "1"},
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "2"},
    ]
    assert model.requests[1]["messages"] == [{"role": "system", "content": "Odd"}, *change(history)]
    assert said(engine) == [*(message["content"] for message in model.requests[2]["messages"]), "C"] == list("1A2B3C")


def test_no_part_of_a_stored_message_can_be_changed_and_a_changed_copy_is_noticed(engine):
    def edit(call, proceed):
        first, *rest = call.messages
        with pytest.raises(TypeError, match="cannot be changed"):
            first["content"].append({"type": "text", "text": "Extra"})
        first = copy.deepcopy(first)
        first["content"][0]["text"] = "Changed"
        return proceed(call.replace(messages=[first, *rest]))

    model = ScriptedModel(default="Yes")
    for middleware in [], [], [wrap_model(edit)], []:
        Agent(model, middleware=middleware, engine=engine).run_sync([{"type": "text", "text": "Hi"}], session="s")
    assert [request["messages"][0]["content"][0]["text"] for request in model.requests] == ["Hi", "Hi", "Changed", "Hi"]


@pytest.mark.parametrize(
    ("middleware", "error", "message"),
    [
        (wrap_model(lambda call, proceed: call.run.update(a=1)), AttributeError, "Use a hook"),
        (wrap_model(lambda call, proceed: call.messages[0].update(content="x")), TypeError, "cannot be changed"),
        (wrap_model(lambda call, proceed: Jump("end")), TypeError, "Only hooks can jump"),
        (before_model(lambda run: {"a": 1}), TypeError, "run.update"),
        (before_model(lambda run: run.update(a=object())), InvalidInput, "JSON"),
    ],
)
def test_the_two_kinds_cannot_be_confused(engine, middleware, error, message):
    with pytest.raises(error, match=message):
        Agent(ScriptedModel("Hi"), middleware=[middleware], engine=engine).run_sync("Go", session="s")
    assert Agent(ScriptedModel("Hi"), engine=engine, wait=0).run_sync("Go", session="s").text == "Hi"


def test_hooks_jump(engine):
    def look():
        return "found"

    def run(session, hook, *script):
        model = ScriptedModel(*script)
        Agent(model, tools=[look], middleware=[hook], engine=engine).run_sync("Go", session=session)
        return said(engine, session), model.requests

    assert run("a", before_run(lambda run: Jump("end", "Closed"))) == (["Go", "Closed"], [])
    assert run("b", before_run(lambda run: Jump("tools", calls=[("look", {})])), "Hi")[0] == ["Go", None, "found", "Hi"]
    assert run("c", after_model(lambda run: Jump("end", "No")), ("look", {}))[0] == ["Go", "No"]
    polite = after_run(lambda run: None if "please" in run.reply.text else Jump("model", "Say please."))
    history, requests = run("d", polite, "Wait", "Wait, please")
    assert history == ["Go", "Wait, please"] and "Say please." in words(requests[1])


def test_a_stream_takes_back_a_reply_that_was_turned_down(engine):
    async def collect():
        agent = Agent(ScriptedModel("Bad"), middleware=[after_model(lambda run: Jump("end", "Good"))], engine=engine)
        return [(event.kind, event.text) async for event in agent.stream("Go")]

    assert asyncio.run(collect()) == [("text", "Bad"), ("reset", ""), ("text", "Good"), ("done", "")]


def test_a_tool_wrapper_changes_arguments_and_results(engine):
    def echo(text: str):
        return text

    @wrap_tool
    def loud(call, proceed):
        result = proceed(call.replace(arguments={"text": call.arguments["text"].upper()}))
        return result.replace(text=result.text + "!")

    Agent(ScriptedModel(("echo", {"text": "a"}), "Hi"), tools=[echo], middleware=[loud], engine=engine).run_sync(
        "Go", session="s"
    )
    assert said(engine)[2] == "A!"


def test_run_sync_works_inside_a_running_loop(engine):
    async def main():
        return Agent(ScriptedModel('{"value": [1, 2]}'), output=list[int], engine=engine).run_sync("Go").output

    assert asyncio.run(main()) == [1, 2]


def test_an_endless_run_is_stopped_with_a_valid_history(engine):
    agent = Agent(ScriptedModel(default=("nope", {})), engine=engine, max_steps=3)
    with pytest.raises(RunFailed, match="max_steps"):
        agent.run_sync("Go", session="s")
    Agent(ScriptedModel("Hi"), engine=engine).run_sync("Stop", session="s")
    roles = [message["role"] for message in engine.session("s").messages()]
    assert roles == ["user", *["assistant", "tool"] * 3, "user", "assistant"]


@pytest.mark.parametrize(
    "options",
    [{"model": "gpt-5"}, {"middleware": [print]}, {"tools": [lambda: 1]}, {"state": {"a": "add"}}, {"max_steps": 0}],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(SettingsError):
        Agent(**{"model": "openai:x"} | options)
