"""Which of a request's tools the model is shown. The set stays while it serves, as a change costs the whole cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from worktop.context.history import Entry, exchanges, latest_request, pair
from worktop.context.inputs import PlanInput
from worktop.context.needs import DataNeed
from worktop.formats import Json
from worktop.formats.tools import is_built_in, is_deferred, tool_parts
from worktop.log.prefix import Blob
from worktop.retrieval.questions import awaits_answer
from worktop.retrieval.services import Searches

if TYPE_CHECKING:
    from worktop.retrieval.tool_ranking import Catalogue

SHOWN_BESIDE_FIND_TOOLS = 16
IN_USE_FOR = 100  # messages
OPEN_FOR = 4  # turns
FOUND = "These tools are now listed, and you can call them:"

RECALL: Json = {
    "name": "recall",
    "description": "Get back earlier parts of this conversation that are no longer shown. "
    "Give a query to search them, or a handle such as #12 to read one in full.",
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words to search for."},
            "handle": {"type": "string", "description": "Such as #12, or a range such as #3-#9."},
            "page": {"type": "integer", "description": "Of a long original, from 1."},
        },
    },
}
FIND_TOOLS: Json = {
    "name": "find_tools",
    "description": "Only some of your tools are listed. Search for more when none of them fits the task.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What the tool should do."}},
        "required": ["query"],
    },
}


class Toolbox:
    """A request's tools, sorted once into those that can be chosen among and those that always go."""

    def __init__(self, tools: Sequence[Json]) -> None:
        self._tools = tools
        self._catalogue: Catalogue | None = None
        self.ready: set[str] = set()
        """Ours, known by their descriptions too: an application may have a `recall` of its own."""
        self.served = any(map(is_built_in, tools))
        """Whether the provider runs any of them itself."""
        self.always: list[int] = []
        self.places: dict[str, int] = {}
        for at, tool in enumerate(tools):
            name, description, _ = tool_parts(tool)
            if any((name, description) == (one["name"], one["description"]) for one in (RECALL, FIND_TOOLS)):
                self.ready.add(name)
            if is_built_in(tool) or is_deferred(tool) or not name or name in (*self.ready, "remember", "forget"):
                self.always.append(at)
            else:
                self.places[name] = at

    @classmethod
    def of(cls, tools: Blob) -> Toolbox:
        return tools.derived("toolbox", lambda: cls(tools.value))

    def shown(self, names: Sequence[str]) -> list[int]:
        return [self.places[name] for name in names] + self.always

    def limit(self, max_tools: int | None) -> int | None:
        """How many to choose when room is no object. None for all."""
        limit = max_tools or (SHOWN_BESIDE_FIND_TOOLS if "find_tools" in self.ready else None)
        return limit if limit and limit < len(self.places) else None

    def choose(
        self,
        inputs: PlanInput,
        spoke: bool,
        tool_choice: Any,
        current: Sequence[str],
        limit: int,
        fits: Callable[[list[str]], bool],
    ) -> list[str]:
        """At most `limit` names beside those that must stay, and fewer if that is what `fits`."""
        entries = inputs.entries
        request = latest_request(entries)
        # When the user speaks, it may be to go on with what the last turn was doing.
        start = latest_request(entries[:request]) if spoke else request
        pinned = (name for name, rule in inputs.settings.tools.items() if rule.pinned)
        keep = self.places.keys() & {
            *pinned,
            *_named(tool_choice),
            *_in_use(entries, max(start or 0, len(entries) - IN_USE_FOR)),
        }
        if current and not spoke and keep <= set(current) <= self.places.keys() and fits(list(current)):
            return list(current)
        query = "" if request is None else entries[request].view.text
        earlier = tuple(islice(_open_requests(entries, request), OPEN_FOR))
        while True:
            need = ToolSearch(self, tuple(self.places), query, limit, earlier, frozenset(keep), tuple(current))
            names = inputs.gathered[need]
            if limit <= 1 or fits(names):
                return list(names)
            limit, current = limit * 2 // 3, ()

    def find(self, searches: Searches, query: str) -> str:
        catalogue = self.catalogue_for(searches)
        lines = [catalogue.line(catalogue.positions[name]) for name in searches.chooser.find(catalogue, query)]
        return "\n".join([FOUND, *lines]) if lines else "No tool matches. Try other words."

    def catalogue_for(self, searches: Searches) -> Catalogue:
        from worktop.retrieval.tool_ranking import Catalogue

        if self._catalogue is None:
            self._catalogue = Catalogue([tool_parts(self._tools[at]) for at in self.places.values()], searches.ranker)
        return self._catalogue


@dataclass(frozen=True)
class ToolSearch(DataNeed[list[str]]):
    toolbox: Toolbox = field(compare=False)
    names: tuple[str, ...]
    query: str
    limit: int
    earlier: tuple[str, ...]
    keep: frozenset[str]
    current: tuple[str, ...]


def search(searches: Searches, need: ToolSearch, warnings: list[str]) -> list[str]:
    catalogue = need.toolbox.catalogue_for(searches)
    names = searches.chooser.choose(
        catalogue, need.query, need.limit, earlier=need.earlier, keep=need.keep, current=need.current
    )
    warnings += names.warnings
    return names


def _open_requests(entries: Sequence[Entry], request: int | None) -> Iterator[str]:
    """What the user said before `request`, the latest first, for as long as each reply asked for more."""
    while request and awaits_answer(entries[request - 1].view.text):
        if (request := latest_request(entries[:request])) is not None:
            yield entries[request].view.text


def _named(choice: Any) -> Iterator[str]:
    """The tools in a `tool_choice` of any shape."""
    if isinstance(choice, dict) and isinstance(choice.get("name"), str):
        yield choice["name"]
    for child in choice.values() if isinstance(choice, dict) else choice if isinstance(choice, list) else ():
        yield from _named(child)


def _in_use(entries: Sequence[Entry], start: int) -> Iterator[str]:
    """The tools that the model has called since `start`, and those that it has found."""
    for span in exchanges(entries, start, len(entries)):
        for answer in pair(entries, span)[0]:
            if answer.call:
                yield answer.call.name
            if answer.call and answer.call.name == "find_tools":
                lines = entries[answer.at].view.results[answer.result].text.splitlines()
                yield from (line.partition(": ")[0] for line in lines[1:])
