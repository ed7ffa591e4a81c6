"""One run of one case under one configuration, and the engine that it runs on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from worktop.engine import Engine
from worktop.evaluation.measures import Usefulness
from worktop.evaluation.suite import Configuration
from worktop.fitted import Fitted
from worktop.formats import Json
from worktop.settings import Settings, ToolRule

NO_LIMIT = 10**9

_NOTHING_REMOVED: Json = {
    "working_size": None,
    "rewrite_every": None,
    "rewrite_at": 1.0,
    "compact_json": False,
    "label_results": False,
    "collapse_floods": False,
    "max_tools": NO_LIMIT,
    "summarizer": "",
}


class Tally(msgspec.Struct):
    """Sums over trials."""

    trials: int = 0
    passed: int = 0
    errors: int = 0
    turns: int = 0
    """Model calls."""
    tokens: int = 0
    """Of input."""
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced: int = 0
    """Trials on a model whose price is not known."""
    claims: int = 0
    traced: int = 0
    wasted_tokens: int = 0
    edits: int = 0
    lost_edits: int = 0
    needs: int = 0
    lost_needs: int = 0

    @classmethod
    def sum(cls, tallies: Iterable[Tally]) -> Tally:
        return cls(*map(sum, zip(*map(msgspec.structs.astuple, tallies), strict=True)))

    def set_usefulness(self, useful: Usefulness) -> None:
        self.claims, self.traced, self.wasted_tokens = useful

    @property
    def success(self) -> float:
        return self.passed / (self.trials or 1)

    @property
    def hit_rate(self) -> float | None:
        return self.traced / self.claims if self.claims else None

    @property
    def wasted_share(self) -> float:
        return self.wasted_tokens / (self.tokens or 1)


@dataclass
class Trial:
    tally: Tally = field(default_factory=lambda: Tally(trials=1))
    failures: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The needs and edit texts that a window lacked. They do not fail the case."""
    settings: Settings | None = None
    """Those that it ran with."""

    def crash(self, where: str, error: Exception) -> None:
        self.tally.errors = 1
        self.failures.append(f"{where}: {type(error).__name__}: {error}")


class TrialEngine(Engine):
    """Has an empty store of its own, and remembers its fits. For the baseline, it removes and shrinks nothing."""

    def __init__(self, configuration: Configuration, base: Json | None = None, **parts: Any) -> None:
        self._everything = configuration.sends_everything
        self.last_fit: dict[str | None, Fitted] = {}
        """By session, since sub-agents share the engine."""
        settings = (base or {}) | configuration.settings | (_NOTHING_REMOVED if self._everything else {})
        settings["store"] = settings["index"] = "memory://"
        super().__init__(**settings | parts)

    def leave_results_of(self, tools: Iterable[str]) -> None:
        """The baseline does not even point back to an identical result."""
        if self._everything:
            self.settings.tools.update(dict.fromkeys(tools, ToolRule(shrink=False)))

    def fit(self, request: Mapping[str, Any], **options: Any) -> Fitted:
        self.wait_for_summaries()  # so that a result does not depend on who was quicker
        if self._everything:
            options["window"] = NO_LIMIT
        fitted = super().fit(request, **options)
        self.last_fit[options.get("session")] = fitted
        return fitted
