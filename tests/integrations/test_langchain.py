import operator
from dataclasses import dataclass

import pytest
from frameworks import LOOP, LangChain, Watched, chat_model, get_parcel
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic import BaseModel
from test_every_framework import TASK, check_loop, lookups, sent

from support import APIS, CHAT, CLAUDE, RESPONSES, Provider, Reply, ToolCall, history, words
from worktop import WorktopError
from worktop.integrations.langchain import WorktopMiddleware, fit_messages, from_chat_model, from_retriever, ready_tools

THREAD = {"configurable": {"thread_id": "s1"}}


def exchange(number, result="fine"):
    call = {"id": f"call_{number}", "name": "get_parcel", "args": {"number": number}}
    return [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=call["id"], artifact={"rows": number})]


@pytest.mark.parametrize("api", APIS)
def test_unchanged_messages_are_the_callers_own(api, engine, provider):
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Hello"),
        *exchange(1),
        AIMessage("Done."),
        HumanMessage("And?"),
    ]

    fitted = fit_messages(engine, chat_model(provider, api), messages)

    assert len(fitted.messages) == len(messages) and all(map(operator.is_, fitted.messages, messages, strict=False))


def test_a_shrunk_result_keeps_its_other_fields(engine, provider):
    messages = [HumanMessage("Hello"), *exchange(1, "A line of a long log.\n" * 5_000)]

    shown = fit_messages(engine, chat_model(provider, CHAT), messages).messages[-1]

    assert len(shown.content) < len(messages[-1].content) == 110_000
    assert (shown.id, shown.artifact, shown.tool_call_id) == (messages[-1].id, {"rows": 1}, "call_1")


@pytest.mark.parametrize("api", APIS)
def test_a_broken_history_is_mended(api, engine, provider):
    calls = [{"id": f"call_{name}", "name": "get_parcel", "args": {}} for name in "ab"]
    messages = [HumanMessage("Hello"), exchange(1)[1], AIMessage("", tool_calls=calls)]
    messages += [ToolMessage("the second", tool_call_id="call_b"), exchange(2)[0], HumanMessage("Well?")]
    model = chat_model(provider, api)

    model.invoke(fit_messages(engine, model, messages).messages)

    assert "the second" in words(sent(provider)) and words(sent(provider)).count("No result was recorded") == 2


def test_an_edit_in_place_is_seen(engine, provider):
    model = chat_model(provider, CHAT)
    messages = [HumanMessage("Hello"), *(one for number in range(50) for one in exchange(number))]
    fit_messages(engine, model, messages, session="s1")
    messages = [*(message.model_copy(deep=True) for message in messages), HumanMessage([{"type": "text", "text": "A"}])]
    fit_messages(engine, model, messages, session="s1")

    messages[-1].content[0]["text"] = "B"
    fit_messages(engine, model, messages, session="s1")
    assert engine.session("s1").messages()[-1]["content"] == "B"

    messages[3].content = "C"
    fit_messages(engine, model, messages[:-1], session="s1")
    assert [one["content"] for one in engine.session("s1").messages()[3:5]] == ["C", messages[4].content]
    assert len(engine.session("s1").messages()) == len(messages) - 1


@pytest.mark.parametrize("api", [RESPONSES, CLAUDE])
def test_standard_content_blocks_are_understood(api, engine, provider):
    provider.script.extend(lookups(api, 7, width=7))

    LangChain(engine, provider, api, output_version="v1").say(TASK, "streamed")

    assert check_loop(engine, provider, api, 7)


def test_a_hand_written_node_fits_and_recalls(engine, provider):
    @dataclass
    class Context:
        user_id: int

    model, tools = chat_model(provider, CLAUDE), [get_parcel, *ready_tools(engine)]

    def call_model(state):
        fitted = fit_messages(engine, model, state["messages"], tools=tools)
        reply = model.bind_tools(fitted.tools).invoke(fitted.messages)
        fitted.observe(reply)
        return {"messages": [reply]}

    graph = StateGraph(MessagesState, context_schema=Context).add_node(call_model).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "call_model").add_conditional_edges("call_model", tools_condition)
    graph.add_edge("tools", "call_model")
    provider.script.extend([*lookups(CLAUDE, 7, width=7), Reply(calls=[ToolCall("recall", {"query": "YT000055433"})])])

    graph.compile().invoke({"messages": [("user", TASK)]}, THREAD, context=Context(7))

    assert "第7号包裹" in words(history(sent(provider)[-1])[-1])
    assert any(report.rewrite for report in engine.reports)
    assert [session.id for session in engine.sessions(user="7")] == ["s1"]


def test_users_on_one_thread_id_are_kept_apart(engine, provider):
    middleware = WorktopMiddleware(engine, user=lambda context: context["email"])
    agent = create_agent(chat_model(provider, CHAT), middleware=[middleware])
    agent.invoke({"messages": ["My locker code is 90417."]}, THREAD, context={"email": "a@example.com"})
    provider.script.append(Reply(calls=[ToolCall("recall", {"query": "locker code"})]))

    agent.invoke({"messages": ["What is the locker code?"]}, THREAD, context={"email": "b@example.com"})

    assert "90417" not in words(sent(provider)[1:]) and "Nothing earlier matches" in words(sent(provider)[-1])


def test_a_ready_tool_is_answered_after_an_interrupt(engine, provider):
    middleware = [HumanInTheLoopMiddleware({"recall": True}), WorktopMiddleware(engine)]
    agent = create_agent(chat_model(provider, CHAT), middleware=middleware, checkpointer=InMemorySaver())
    provider.script.append(Reply(calls=[ToolCall("recall", {"query": "locker code"})]))
    agent.invoke({"messages": ["My locker code is 90417.", AIMessage("Noted."), "What was it?"]}, THREAD)

    state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)

    assert "90417" in state["messages"][-2].text


def test_an_output_schema_is_counted_and_still_works(engine, provider):
    class Verdict(BaseModel):
        __doc__ = "Says whether the parcel is late. " * 100
        late: bool

    provider.script.append(Reply(calls=[ToolCall("Verdict", {"late": True})]))
    model, middleware = chat_model(provider, CHAT), [WorktopMiddleware(engine)]
    agent = create_agent(model, response_format=ToolStrategy(Verdict), middleware=middleware)

    assert agent.invoke({"messages": ["Is it late?"]})["structured_response"].late
    assert engine.reports[0].layers["system"] > 700


def test_the_applications_own_cache_markers_are_the_only_ones(engine, provider):
    marked = {"type": "text", "text": "Be brief. " * 500, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    messages = [SystemMessage([marked]), HumanMessage("Hello")]

    assert fit_messages(engine, chat_model(provider, CLAUDE), messages).messages == messages


def test_langchains_caching_middleware_may_stay_ahead_of_ours(engine, provider):
    provider.script.extend(lookups(CLAUDE, 7, width=7))
    middleware = [AnthropicPromptCachingMiddleware(ttl="1h"), WorktopMiddleware(engine)]
    agent = create_agent(chat_model(provider, CLAUDE), [get_parcel], system_prompt="Be brief.", middleware=middleware)

    agent.invoke({"messages": [TASK]})

    assert any(report.rewrite for report in engine.reports)
    assert all(body["cache_control"] and "cache_control" not in str(body["messages"]) for body in sent(provider))


def test_chat_anthropics_default_output_limit_leaves_a_small_window_usable(engine):
    model = ChatAnthropic(model="claude-sonnet-4-6", api_key="test")

    assert model.max_tokens > 8_000
    assert fit_messages(engine, model, ["Hello"]).report.reserve == 1_000


def test_a_model_is_seen_through_its_retries(engine, provider):
    report = fit_messages(engine, chat_model(provider, CLAUDE).with_retry(), ["Hello"]).report
    assert (report.model, report.api) == ("claude-sonnet-5-5", CLAUDE)


def test_the_window_of_an_unknown_model_comes_from_its_profile():
    model = GenericFakeChatModel(messages=iter(()), profile={"max_input_tokens": 5_000})

    assert fit_messages(Watched(), model, ["Hello"]).report.window == 5_000


def test_a_history_held_by_the_provider_passes_through(engine, provider):
    fitted = fit_messages(engine, chat_model(provider, RESPONSES, use_previous_response_id=True), exchange(1)[1:])

    assert "held by the provider" in str(fitted.report) and len(fitted.messages) == 1


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Refunds take 17 days.", metadata={"title": "Refund policy", "source": "refunds.md"})]


def test_a_retriever_and_an_inner_model_stay_out_of_the_streams(provider):
    with Provider(*["INNER refund time"] * 9) as inner:
        assistant = from_chat_model(chat_model(inner, CHAT))
        engine = Watched(window=8_000, retriever=from_retriever(Policies()), assistant=assistant)
        agent = create_agent(chat_model(provider, CHAT), middleware=[WorktopMiddleware(engine)])
        turn = {"messages": ["I want a refund for my kettle.", AIMessage("Of course."), "How long will it take?"]}

        async def events():
            return [event async for event in agent.astream_events(turn, {"configurable": {"thread_id": "s2"}})]

        streamed = [*agent.stream(turn, THREAD, stream_mode=["messages", "updates"]), *LOOP.run(events())]

    assert inner.received and "INNER" not in str(streamed) and "on_retriever_start" not in str(streamed)
    assert all("Refunds take 17 days." in words(body) and "Refund policy" in words(body) for body in sent(provider))


def test_a_chat_model_summarises_out_of_sight(provider):
    summary = "实体与数字：正在逐个查询包裹\n偏好与约束：无\n决定：无\n已完成：无\n待办：无"
    provider.script.extend([*lookups(CHAT, 7, width=7), "查完了。", *lookups(CHAT, 7, width=8)])
    with Provider(*[summary] * 50) as scribe:
        engine = Watched(window=8_000, summarizer=from_chat_model(chat_model(scribe, CHAT)))
        agent = LangChain(engine, provider, CHAT)
        streamed = agent.say(TASK, "streamed")
        assert engine.wait_for_summaries(20)
        streamed += agent.say("继续。", "streamed")
        engine.close()

    assert "正在逐个查询包裹" in words(sent(provider)) and streamed == "查完了。OK"


def test_an_inner_model_called_in_a_node_is_not_streamed(provider):
    ask = from_chat_model(chat_model(provider, CHAT))
    graph = StateGraph(MessagesState).add_node("ask", lambda state: ask("Hello") and {}).add_edge(START, "ask")

    assert list(graph.compile().stream({"messages": []}, stream_mode="messages")) == []
    assert len(provider.received) == 1


def test_a_reply_that_was_cut_off_is_an_error():
    reply = AIMessage("The user wan", response_metadata={"finish_reason": "length"})

    with pytest.raises(WorktopError, match="did not finish"):
        from_chat_model(GenericFakeChatModel(messages=iter([reply])))("Summarise")
