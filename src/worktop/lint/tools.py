"""Rules for tool definitions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from worktop.formats import Json, tool_name
from worktop.formats.tools import is_built_in, tool_parts
from worktop.lint.finding import Finding
from worktop.search.terms import terms

MOST_TOOLS = 20
ALIKE = 0.85  # of the terms in either description, the share that is in both

_SAYS_NOTHING = re.compile(
    r"\b(tool|function|helper|utility|method|api|data|info|information|stuff|thing|something|item|input|result|action|"
    r"operation|request|get|do|doe|run|call|use|used|useful|handle|process|processe|perform|execute|manage|return|query|"
    r"search|searche|fetch|fetche|various|general|misc|todo|tbd|test|description)s?\b"
    r"|工具|函数|方法|接口|数据|信息|内容|结果|操作|请求|获取|执行|调用|处理|管理|返回|查询|搜索|相关|各种|一些|通用|用于|进行|功能",
    re.IGNORECASE | re.ASCII,
)


class Described(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    deferred: bool


def described(tools: Sequence[Json]) -> list[Described]:
    """The application's own tools. A provider's built-in ones have no description to check."""
    found = []
    for tool in tools:
        if not is_built_in(tool) and tool_name(tool):
            name, description, schema = tool_parts(tool)
            parameters = schema.get("properties") if isinstance(schema, dict) else None
            parameters = parameters if isinstance(parameters, dict) else {}
            found.append(Described(name, description, parameters, "defer_loading" in tool))
    return found


def check_tools(tools: Sequence[Described], max_tools: int | None) -> Iterator[Finding]:
    clear = []
    for tool in tools:
        if tool.description.strip() == tool.name or not terms(_SAYS_NOTHING.sub(" ", tool.description)):
            problem = "Its description says nothing specific." if tool.description.strip() else "It has no description."
            fix = "Say what it does, to what, and when the model should use it."
            yield Finding("tool-vague", f"tool {tool.name}", problem, fix)
        else:
            clear.append(tool)
        if bare := [name for name, schema in tool.parameters.items() if not _explained(schema)]:
            fix = "Give each its meaning and its format or unit. In an @tool, use the docstring's Args."
            yield Finding("tool-parameters", f"tool {tool.name}", f"No description for: {', '.join(bare)}.", fix)
    for tool, earlier in _overlapping(clear):
        fix = "Merge the two, or say in each description when to use the other."
        yield Finding(
            "tool-overlap", f"tool {tool.name}", f"Its description hardly differs from {earlier.name}'s.", fix
        )
    shown = sum(not tool.deferred for tool in tools)
    if min(shown, max_tools or shown) > MOST_TOOLS and all(tool.name != "find_tools" for tool in tools):
        fix = "Set max_tools, or offer find_tools, so that each request shows only those that it needs."
        yield Finding("tool-count", "tools", f"There are {shown:,}, and each request pays for all of them.", fix)


def _explained(schema: Any) -> bool:
    """A list of choices explains itself, a referenced type has its own description, and fields explain their object."""
    if not isinstance(schema, dict):
        return False
    fields = schema.get("properties")
    parts = list(fields.values()) if isinstance(fields, dict) and fields else [schema.get("items")]
    return any(map(schema.get, ("description", "enum", "const", "$ref"))) or all(map(_explained, parts))


def _overlapping(tools: Sequence[Described]) -> Iterator[tuple[Described, Described]]:
    """Two sets this alike must share one of their rarest terms, so only such pairs are compared."""
    wordings = [set(terms(tool.description)) for tool in tools]
    uses = Counter(term for wording in wordings for term in wording)
    holders: dict[str, list[int]] = {}
    for at, wording in enumerate(wordings):
        rarest = sorted(wording, key=lambda term: (uses[term], term))[: int(len(wording) * (1 - ALIKE)) + 1]
        for other in (other for term in rarest for other in holders.get(term, ())):
            if len(wording & wordings[other]) >= ALIKE * len(wording | wordings[other]):
                yield tools[at], tools[other]
                break
        for term in rarest:
            holders.setdefault(term, []).append(at)
