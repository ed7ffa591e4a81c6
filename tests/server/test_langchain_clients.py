"""LangChain rebuilds each reply in its own way before it sends it back."""

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from server.harness import MODELS, SECRET, long_talk
from server.test_hidden_rounds import LOOKUP, RECALL, extends
from support import CHAT, CLAUDE, RESPONSES, Reply, words


def lookup(query: str) -> str:
    """Look something up."""
    return "open"


def test_langchain_needs_only_the_base_url(gateways, provider, api, stream):
    url, options = gateways(window=5_000).url, {"model": MODELS[api], "api_key": "k", "max_tokens": 300}
    if api == CLAUDE:
        model = ChatAnthropic(base_url=url, **options)
    else:
        model = ChatOpenAI(base_url=f"{url}/v1", use_responses_api=api == RESPONSES, **options)
    model = model.bind_tools([lookup])
    kinds = {"user": HumanMessage, "assistant": AIMessage}
    messages = [kinds[one["role"]](one["content"]) for one in long_talk(CHAT, 80).messages]

    def ask():
        first, *rest = model.stream(messages) if stream else [model.invoke(messages)]
        messages.append(sum(rest, first))
        return messages[-1]

    provider.script += [Reply("Looking.", [RECALL], "a"), Reply("Opening.", [RECALL, LOOKUP], "b"), "It is open."]
    (call,) = ask().tool_calls
    assert (call["name"], call["args"]) == LOOKUP[:2]
    messages.append(ToolMessage("open", tool_call_id=call["id"]))
    assert ask().text == "It is open."
    assert extends(provider)
    assert SECRET in words(provider.received[-1].body)
