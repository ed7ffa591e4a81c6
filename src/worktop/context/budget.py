"""How much of a window a request may use, and how far its count can be trusted."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from worktop.context.cutoff import Cutoff
from worktop.errors import DoesNotFit, SettingsError
from worktop.formats.base import OUTPUT_LIMITS
from worktop.settings import Settings
from worktop.tokens import Model

RESERVE_SHARE, MOST_RESERVED = 1 / 8, 16_000
CALIBRATED_ERROR = 0.03
PRIOR_TOKENS = 200
"""Taken as counted exactly: a tiny request says more about overhead than about the vocabulary."""
SETTLED_TOKENS = 2_000
MISS_FADING = 0.75  # with each call
WIDEST_MISS = 3
"""Times our count. Past that, the provider counted something that was not in the request."""


class Budget(NamedTuple):
    window: int
    reserve: int
    margin: int
    """Kept free in case the count is too low."""
    scale: float
    """The provider's tokens for each one that we count."""

    @property
    def limit(self) -> int:
        """The most that a request may be, by our own count."""
        return int((self.window - self.reserve - self.margin) / self.scale)

    def room(self, system: int, tools: int) -> int:
        """What the system prompt and the tools leave."""
        if system > self.limit:
            raise DoesNotFit("the system prompt", system, self.limit, "Shorten it, or raise window or lower reserve.")
        if system + tools > self.limit:
            raise DoesNotFit("the tool schemas", tools, self.limit - system, "Offer fewer tools, or raise window.")
        return self.limit - system - tools


class Calibration(NamedTuple):
    """Our counts beside those that a provider reported, the latest weighing most."""

    counted: int = 0
    reported: int = 0
    missed: float = 0.0
    """The widest recent gap between the two, as a share. Gaps in both directions cancel out in `scale`."""
    cutoff: Cutoff = Cutoff()

    @property
    def scale(self) -> float:
        return round((self.reported + PRIOR_TOKENS) / (self.counted + PRIOR_TOKENS), 3)

    @property
    def settled(self) -> bool:
        return self.counted >= SETTLED_TOKENS

    def after(self, counted: int, reported: int) -> Calibration:
        if not counted / WIDEST_MISS < reported < counted * WIDEST_MISS:
            return self
        missed = max(abs(reported - counted) / (counted + PRIOR_TOKENS), self.missed * MISS_FADING)
        return Calibration(self.counted // 2 + counted, self.reported // 2 + reported, round(missed, 3), self.cutoff)


def budget(
    request: Mapping[str, Any],
    settings: Settings,
    window: int | None,
    model: Model,
    error: float,
    known: Calibration,
    now: float,
) -> Budget:
    window = window or settings.window or model.window
    if window is None:
        raise SettingsError(f"The window of model {model.name!r} is not known. Give it as window=, or --window.")
    reserve = settings.reserve
    if reserve is None:
        asked = next((request[field] for field in OUTPUT_LIMITS if type(request.get(field)) is int), -1)
        reserve = asked if asked > 0 else min(int(window * RESERVE_SHARE), MOST_RESERVED)
    if (cut_at := known.cutoff.window(now)) and cut_at < window:  # such a server refuses no output limit
        window, reserve = cut_at, min(reserve, int(cut_at * RESERVE_SHARE))
    if reserve >= window:
        raise DoesNotFit("the reply", reserve, window, "Lower the request's output limit or reserve, or raise window.")
    reserve = max(reserve, window - (model.max_input or window))
    error = min(error, CALIBRATED_ERROR) if known.settled else error
    inexact = max(abs(known.scale - 1), known.missed)  # a count that needs correcting is not exact
    error = max(error, min(inexact, CALIBRATED_ERROR))
    return Budget(window, reserve, round((window - reserve) * error / (1 + error)), known.scale)
