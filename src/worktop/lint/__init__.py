"""Finds what in a request or an agent wastes tokens, breaks the cache, misleads the model or leaks."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from worktop import tokens
from worktop.formats import Message, format_for
from worktop.formats.base import OUTPUT_LIMITS
from worktop.lint.finding import RULES, Finding
from worktop.lint.prompts import check_prefix, check_prompt
from worktop.lint.secrets import check_secrets
from worktop.lint.tools import check_tools, described
from worktop.log.prefix import PrefixCache
from worktop.settings import Settings, load_settings

if TYPE_CHECKING:
    from worktop.agent import Agent

__all__ = ["RULES", "Finding", "lint", "lint_agent"]


def lint(request: Mapping[str, Any], *, api: str | None = None, settings: Settings | None = None) -> list[Finding]:
    """`settings` are those that the request will be fitted with. Default: from the environment and `worktop.toml`."""
    fmt, settings = format_for(request, api), settings or load_settings({})
    system, history = fmt.split(request)
    prefix = PrefixCache(0).read(fmt, request, system, None)  # checks and copies the prompt and the tools
    model = str(request.get("model") or "")
    window, counter = settings.window or tokens.model_facts(model).window, tokens.Counter(model, fmt.api)
    system, field = prefix.system.value
    prompt = "\n".join(filter(None, [fmt.system_text(field), *(fmt.view(one).text for one in system)]))
    tools = described(prefix.tools.value)

    findings = [
        *check_prompt(prompt, counter.message(fmt.user_message(prompt)), window),
        *check_prefix("system prompt", prompt),
        *check_secrets("system prompt", prompt),
        *check_tools(tools, settings.max_tools),
        *_check_reserve(request, settings),
    ]
    for tool in tools:
        findings += check_prefix(f"tool {tool.name}", tool.description)
        findings += check_secrets(f"tool {tool.name}", f"{tool.description}\n{json.dumps(tool.parameters)}")
    for at, item in enumerate(history, len(system)):
        where = f"{fmt.field}[{at}]"
        findings += check_secrets(where, Message.copy_of(fmt, item, where).view.all_text)
    return findings


def lint_agent(agent: Agent, *, settings: Settings | None = None) -> list[Finding]:
    """The agent's own prompt and all its tools. What middleware adds or hides during a run is not seen."""
    engine = vars(agent).get("engine")  # asking an agent that has none would create a store
    model, settings = agent.model, settings or (engine.settings if engine else load_settings({}))
    definitions = [tool.definition(model.api) for tool in agent.tools.values()]
    request = {"model": model.name} | model.fmt.agent_request(agent.system, [], definitions, None)
    findings = lint(request, api=model.api, settings=replace(settings, window=model.window or settings.window))
    # An agent's calls all go through the engine, which keeps a reserve unless it is told not to.
    return [one for one in findings if (one.rule, one.level) != ("reserve", "hint")]


def _check_reserve(request: Mapping[str, Any], settings: Settings) -> Iterator[Finding]:
    if settings.reserve == 0:
        problem = "reserve is 0, so a full window leaves no room for the reply."
        yield Finding("reserve", "settings", problem, "Set it to the longest reply that you expect, or leave it unset.")
    elif settings.reserve is None and not any(map(request.get, OUTPUT_LIMITS)):
        problem = "It has no output limit, so the room kept for the reply is a guess."
        fix = "Set max_tokens, max_completion_tokens or max_output_tokens, or the reserve setting."
        yield Finding("reserve", "request", problem, fix, "hint")
