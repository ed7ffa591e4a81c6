"""The ready tools, which any loop may offer: their definitions, and the answers to a model's calls."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from worktop.context.history import Entry, latest_request
from worktop.errors import InvalidInput, NotFound
from worktop.formats import Format, Json
from worktop.log.logs import Logs
from worktop.log.prefix import Blob
from worktop.retrieval.recall import quoted, search
from worktop.retrieval.services import Searches
from worktop.retrieval.tools import FIND_TOOLS, RECALL, Toolbox
from worktop.session import Session
from worktop.stores import Key
from worktop.text import fenced, well_formed

if TYPE_CHECKING:
    from worktop.retrieval.recall_index import Recalled

NAMES = ("recall", "find_tools", "remember", "forget")


def definition(name: str) -> Json:
    """Its `name`, `description` and `parameters`."""
    from worktop.memory.tools import MEMORY_TOOLS

    known = {tool["name"]: tool for tool in (RECALL, FIND_TOOLS, *MEMORY_TOOLS)}
    return copy.deepcopy(known[_checked(name)])


def definitions(names: Sequence[str], fmt: Format) -> list[Json]:
    return [fmt.tool(**definition(name)) for name in names]


def _checked(name: str) -> str:
    if name not in NAMES:
        raise InvalidInput(f"{name!r} is not a ready tool. They are {', '.join(NAMES)}.")
    return name


class _Lookup(msgspec.Struct):
    query: str | None = None
    handle: str | int | None = None
    page: int | None = None


@dataclass(slots=True)
class BuiltinToolExecutor:
    """Answers within the reach of one call: its history, its user and its catalogue."""

    searches: Searches
    logs: Logs
    key: Key
    epoch: str
    session: Session
    entries: Sequence[Entry]
    tools: Blob
    workflow: str | None
    room: int

    def __call__(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        answers: dict[str, Callable[[str, dict[str, Any]], str]] = {"recall": self._recall, "find_tools": self._find}
        answer = answers.get(_checked(name), self._memory)
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else dict(arguments)
            return well_formed(answer(name, msgspec.convert(given, dict[str, Any])))
        except (ValueError, RecursionError, NotFound) as error:  # the model's mistake, which it can mend
            return well_formed(f"Error: {error}")

    def _recall(self, name: str, arguments: dict[str, Any]) -> str:
        asked = msgspec.convert(arguments, _Lookup, strict=False)
        size = max(min(self.room // 2, 8_000), 200)  # characters, which in Chinese are nearly tokens
        if asked.handle:
            page = self.session.read(str(asked.handle), asked.page or 1, size)
            return fenced(page, f"{str(asked.handle).strip()}, page {page.number} of {page.pages}")
        if not asked.query:
            return "Error: give a query or a handle."
        log = self.logs.open(self.key, fresh=True)  # another worker may have retracted or deleted something since
        with log.lock:
            entries = [log.entries[entry.number] for entry in self.entries] if log.cursor.epoch == self.epoch else []
        found = search(self.searches, log, entries, asked.query)
        request = latest_request(entries)
        chosen: list[Recalled] = []
        for passage in found:
            if passage.at != request and (not chosen or len(passage.text) + 20 <= size):
                chosen.append(passage)
                size -= len(passage.text) + 20
        return quoted(entries, chosen) if chosen else "Nothing earlier matches. Try other words."

    def _find(self, name: str, arguments: dict[str, Any]) -> str:
        return Toolbox.of(self.tools).find(self.searches, msgspec.convert(arguments, _Lookup).query or "")

    def _exists(self) -> bool:
        return self.logs.open(self.key, fresh=True).cursor.epoch == self.epoch

    def _memory(self, name: str, arguments: dict[str, Any]) -> str:
        from worktop.memory.said import LoggedMessage
        from worktop.memory.tools import run_memory_tool

        said = [
            LoggedMessage(
                entry.number, entry.view.role, "\n".join([entry.view.text, *(r.text for r in entry.view.results)])
            )
            for entry in self.entries
            if not entry.retracted
        ]
        memories = self.searches.memories(self.key, self.workflow, self._exists)
        return run_memory_tool(memories, name, arguments, said)
