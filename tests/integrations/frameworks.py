"""One support agent in each framework, behind one interface, talking to the strict provider over HTTP."""

import asyncio
import json

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from support import CHAT, CLAUDE, RESPONSES
from worktop import Engine
from worktop.integrations.langchain import WorktopMiddleware
from worktop.integrations.openai_agents import WorktopRunner
from worktop.integrations.pydantic_ai import WorktopCapability

MODELS = {CHAT: "gpt-4o", RESPONSES: "gpt-6.2-astra", CLAUDE: "claude-sonnet-5-5"}
"""The last two bind their reasoning to all that came before it."""
SYSTEM = "你是网店客服，只根据工具的结果回答。"
REPLY_LIMIT = 1_000
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Watched(Engine):
    """Keeps the report of each call."""

    def __init__(self, **settings):
        super().__init__(store="memory://", **settings)
        self.reports = []

    def fit(self, request, **options):
        fitted = super().fit(request, **options)
        self.reports.append(fitted.report)
        return fitted


def get_parcel(number: int) -> str:
    """查询一个包裹的物流记录。"""
    route = f"第{number}号包裹已离开杭州转运中心，正在发往上海浦东配送站，途中因暴雨延误，请耐心等待派送员联系。"
    return json.dumps({"运单": f"YT{number * 7919:09}", "记录": route * 3, "重量": number / 10}, ensure_ascii=False)


def chat_model(provider, api, model=None, **options):
    common = {"model": model or MODELS[api], "api_key": "test", "max_tokens": REPLY_LIMIT, "max_retries": 0} | options
    if api == CLAUDE:
        return ChatAnthropic(base_url=provider.url, **common)
    return ChatOpenAI(base_url=f"{provider.url}/v1", use_responses_api=api == RESPONSES, stream_usage=True, **common)


class LangChain:
    apis = (CHAT, RESPONSES, CLAUDE)

    def __init__(self, engine, provider, api, tools=(get_parcel,), model=None, ready=None, user="u1", **options):
        self.agent = create_agent(
            chat_model(provider, api, model, **options),
            list(tools),
            system_prompt=SYSTEM,
            middleware=[WorktopMiddleware(engine, tools=ready)],
            checkpointer=InMemorySaver(),
        )
        self.config = {"configurable": {"thread_id": "s1"}, "recursion_limit": 1_000}
        self.options = {"config": self.config, "context": {"user_id": user}, "durability": "exit"}

    def say(self, text, mode="sync", image=False):
        if image:
            text = [{"type": "text", "text": text}, {"type": "image", "base64": PIXEL, "mime_type": "image/png"}]
        turn = {"messages": [{"role": "user", "content": text}]}
        if mode == "streamed":
            chunks = self.agent.stream(turn, stream_mode="messages", **self.options)
            return "".join(chunk.text for chunk, _ in chunks if isinstance(chunk, AIMessageChunk))
        if mode == "async":
            return LOOP.run(self.agent.ainvoke(turn, **self.options))["messages"][-1].text
        return self.agent.invoke(turn, **self.options)["messages"][-1].text

    def kept(self):
        return str([message.content for message in self.agent.get_state(self.config).values["messages"]])


class OpenAIAgents:
    apis = (CHAT, RESPONSES)

    def __init__(self, engine, provider, api, tools=(get_parcel,), model=None, ready=None, user="u1"):
        client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test", max_retries=0)
        kind = agents.OpenAIChatCompletionsModel if api == CHAT else agents.OpenAIResponsesModel
        self.agent = agents.Agent(
            "support",
            instructions=SYSTEM,
            tools=[agents.function_tool(tool) for tool in tools],
            model=kind(model or MODELS[api], client),
            model_settings=agents.ModelSettings(max_tokens=REPLY_LIMIT, include_usage=True),
        )
        self.runner, self.session = WorktopRunner(engine, tools=ready), agents.SQLiteSession("s1")
        self.options = {"session": self.session, "context": {"user_id": user}, "max_turns": 500}

    def say(self, text, mode="sync", image=False):
        if image:
            picture = {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}", "detail": "auto"}
            text = [{"role": "user", "content": [{"type": "input_text", "text": text}, picture]}]

        async def streamed():
            events = self.runner.run_streamed(self.agent, text, **self.options).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return "".join(event.delta for event in raw if event.type == "response.output_text.delta")

        if mode == "sync":
            return self.runner.run_sync(self.agent, text, **self.options).final_output
        if mode == "async":
            return LOOP.run(self.runner.run(self.agent, text, **self.options)).final_output
        return LOOP.run(streamed())

    def kept(self):
        return str(LOOP.run(self.session.get_items()))


class PydanticAI:
    apis = (CHAT, RESPONSES, CLAUDE)

    def __init__(self, engine, provider, api, tools=(get_parcel,), model=None, ready=None, user="u1", **options):
        if api == CLAUDE:
            model = AnthropicModel(model or MODELS[api], provider=AnthropicProvider(base_url=provider.url, api_key="t"))
        else:
            kind = OpenAIChatModel if api == CHAT else OpenAIResponsesModel
            model = kind(model or MODELS[api], provider=OpenAIProvider(base_url=f"{provider.url}/v1", api_key="t"))
        self.agent = pydantic_ai.Agent(
            model,
            instructions=SYSTEM,
            tools=list(tools),
            model_settings={"max_tokens": REPLY_LIMIT},
            capabilities=[WorktopCapability(engine, tools=ready)],
            **options,
        )
        self.history, self.user = [], user

    def say(self, text, mode="sync", image=False):
        if image:
            text = [text, pydantic_ai.BinaryContent.from_data_uri(f"data:image/png;base64,{PIXEL}")]
        limits = pydantic_ai.UsageLimits(request_limit=500)
        options = {
            "message_history": self.history,
            "conversation_id": "s1",
            "user_id": self.user,
            "usage_limits": limits,
        }

        async def streamed():
            async with self.agent.run_stream(text, **options) as result:
                said = "".join([delta async for delta in result.stream_text(delta=True)])
            self.history = result.all_messages()
            return said

        if mode == "streamed":
            return LOOP.run(streamed())
        result = self.agent.run_sync(text, **options) if mode == "sync" else LOOP.run(self.agent.run(text, **options))
        self.history = result.all_messages()
        return result.output

    def kept(self):
        return str([getattr(part, "content", "") for message in self.history for part in message.parts])


LOOP = asyncio.Runner(loop_factory=asyncio.new_event_loop)
FRAMEWORKS = (LangChain, OpenAIAgents, PydanticAI)
PAIRS = [(framework, api) for framework in FRAMEWORKS for api in framework.apis]
