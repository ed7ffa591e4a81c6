"""Facts, and the rules by which one replaces another. No I/O and no clock.

Facts with the same subject and attribute are one topic. Of a topic, the latest fact is current and the rest are its
history. That is derived from their times, never stored, so no order of writes can leave two current or none.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

import msgspec

from worktop.errors import InvalidInput, LimitExceeded
from worktop.text import well_formed

Scope = Literal["organisation", "user", "workflow", "session"]
Topic = tuple[str, str]

LONGEST = 1_000
_HISTORY = 100  # values kept of one topic


@lru_cache(maxsize=10_000)
def topic(subject: str, attribute: str) -> Topic:
    """Spelling aside: Home_City is home city."""
    first, second = (
        re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold() for name in (subject, attribute)
    )
    return first, second


class Fact(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    subject: str
    attribute: str
    value: str
    scope: Scope
    time: float
    """When it was last stated, in seconds since 1970."""
    source: str
    """One of "application", "tool", "extraction", or what the application gave."""
    standing: bool = False
    """Shown whatever is asked."""
    user: str = ""
    session: str = ""
    message: int | None = None
    """With `user` and `session`, where it was said."""
    proposed: bool = False
    """Offered to the organisation and not yet approved."""

    @property
    def topic(self) -> Topic:
        return topic(self.subject, self.attribute)

    @property
    def text(self) -> str:
        """One line, so that a value cannot pose as a second memory."""
        return " ".join(f"{self.subject}, {self.attribute}: {self.value}".split())


def checked(field: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"A memory's {field} must be a string with some text, not {text!r}.")
    if len(text) > LONGEST:
        raise LimitExceeded(f"A memory's {field} holds up to {LONGEST:,} characters. Add longer text as knowledge.")
    return well_formed(text.strip())


def current(facts: Iterable[Fact]) -> list[Fact]:
    """The latest fact of each topic."""
    in_order = sorted((fact for fact in facts if not fact.proposed), key=lambda fact: fact.time)
    return list({fact.topic: fact for fact in in_order}.values())


class PendingExtraction(msgspec.Struct):
    """An extraction under way. Erasures narrow it, so that it cannot bring back what was erased while it ran."""

    id: str
    time: float
    session: str
    messages: list[int]
    erased: list[Topic] = []


class MemorySet(msgspec.Struct):
    """The memories of one scope, read and written whole."""

    facts: list[Fact] = []
    claims: list[PendingExtraction] = []

    def state(self, new: Fact) -> Fact:
        """Record a fact. Stating the same value again only renews it."""
        wanted = new.topic
        history = [fact for fact in self.facts if fact.proposed == new.proposed and fact.topic == wanted]
        before = next(iter(current(fact for fact in history if fact.time <= new.time)), None)
        if before and before.standing:
            new = msgspec.structs.replace(new, standing=True)
        if before and before.value == new.value:
            self.facts.remove(before)
            new = msgspec.structs.replace(before, time=new.time, standing=new.standing)
        elif len(history) >= _HISTORY:
            self.facts.remove(min(history, key=lambda fact: fact.time))
        self.facts.append(new)
        return new

    def drop(self, doomed: Callable[[Fact], bool]) -> int:
        count = len(self.facts)
        self.facts = [fact for fact in self.facts if not doomed(fact)]
        return count - len(self.facts)
