"""Noticing that a server cuts prompts without saying so.

Ollama answers a prompt that is too long as if all were well, and reports the size of what it kept: about its window, or
half of it. So requests grow, and the reported size does not.
"""

from typing import NamedTuple

GROWTH, SAME = 64, 8  # tokens
SMALLEST_WINDOW = 1_000
STALLS = 2
"""One may only be a chat template that drops old reasoning."""
TRUSTED_SECONDS = 3600  # the server may come back with another window


class Cutoff(NamedTuple):
    counted: int = 0
    reported: int = 0
    """The two sizes of the last request that had grown or shrunk."""
    largest: int = 0
    """That the server has reported."""
    stalls: int = 0
    found_at: float = 0

    def window(self, now: float) -> int | None:
        return self.largest if self.found_at and now < self.found_at + TRUSTED_SECONDS else None

    def after(self, counted: int, reported: int, now: float, local: bool) -> Cutoff:
        """A `local` model's server may also drop whole messages, so that the reported size wavers."""
        growth, largest = counted - self.counted, max(self.largest, reported)
        if self.window(now):
            return self._replace(largest=largest)
        if self.found_at:
            return Cutoff(counted, reported, reported)
        if 0 <= growth < GROWTH:
            return self._replace(largest=largest)
        wavers = local and reported <= self.largest + SAME and reported - self.reported < growth / 2
        stalled = growth > 0 and reported >= SMALLEST_WINDOW and (wavers or abs(reported - self.reported) <= SAME)
        # Near its largest, a size may rise and fall by turns. Further below, a rise shows that nothing is being cut.
        unclear = local and growth > 0 and self.largest * 3 / 4 < reported <= self.largest + SAME
        stalls = self.stalls + 1 if stalled else self.stalls if unclear else 0
        return Cutoff(counted, reported, largest, stalls, now if stalls >= STALLS else 0)
