"""The gather step: fetching what planning needs. Users' code and models run here, and never under a session's lock."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from worktop.context.compaction.custom import Compaction
from worktop.context.needs import DataNeed, Gathered
from worktop.context.results.overrides import Shaping, shaped_key
from worktop.errors import SettingsError
from worktop.log.log import Log
from worktop.plugins import Compactor, Shaper
from worktop.retrieval import index, recall, tools
from worktop.retrieval.services import Searches
from worktop.search.guard import Watchdog, falling_back
from worktop.text import well_formed


def checked_plugins(compactor: Compactor | None, shapers: Mapping[str, Shaper]) -> dict[str, Shaper]:
    """Returns a copy of `shapers`."""
    if compactor is not None and not callable(compactor):
        raise SettingsError(f"compactor: expected a function, got a {type(compactor).__name__}.")
    if not isinstance(shapers, Mapping) or not all(map(callable, shapers.values())):
        raise SettingsError("shapers: expected a function for each tool's name, as in {'get_log': last_lines}.")
    return dict(shapers)


class Gatherer:
    def __init__(self, searches: Searches, compactor: Compactor | None, shapers: Mapping[str, Shaper]) -> None:
        self._compactor, self._shapers, self._searches = compactor, shapers, searches
        self._compacting = Watchdog("compactor", searches.settings.summary_timeout)
        self._shaping = {tool: Watchdog(f"shaper of {tool}", searches.settings.model_timeout) for tool in shapers}

    def fetch(self, need: DataNeed[Any], into: Gathered, log: Log, workflow: str | None) -> None:
        warnings = into.warnings
        match need:
            case index.IndexQuery():
                into[need] = index.look_up(self._searches, log.key, workflow, need, warnings)
            case recall.RecallSearch():
                into[need] = found = recall.search(self._searches, log, need.entries, need.query)
                warnings += found.warnings
            case tools.ToolSearch():
                into[need] = tools.search(self._searches, need, warnings)
            case Compaction():
                into[need] = self._compact(need, warnings)
            case Shaping():
                self._shape(need, warnings)
            case _:
                raise NotImplementedError(type(need))

    def _compact(self, need: Compaction, warnings: list[str]) -> str | None:
        assert self._compactor
        with falling_back(warnings, "the timeline stands in"):
            return _text_from(self._compacting, partial(self._compactor, need.leaving, need.staying, need.budget))
        return None

    def _shape(self, need: Shaping, warnings: list[str]) -> None:
        for message, result, call in need.results:
            given = text = message.view.results[result].text
            with falling_back(warnings, "the result is shown as it came"):
                text = _text_from(self._shaping[call.name], partial(self._shapers[call.name], call, given))
            message.derived(shaped_key(result, call), partial(_if_changed, given, text))


def _text_from(watchdog: Watchdog, work: Callable[[], object]) -> str:
    """Raises `Unavailable`."""

    def checked() -> str:
        if not isinstance(text := work(), str):
            raise TypeError(f"it returned a {type(text).__name__}, not a text")
        return well_formed(text)

    return watchdog.call(checked)


def _if_changed(given: str, text: str) -> str | None:
    return None if text == given else text
