"""Documents, and the passages that a search returns from them."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import msgspec

from worktop.errors import InvalidInput
from worktop.search.chunks import chunks, sections
from worktop.search.ranker import content_hash
from worktop.text import well_formed

PASSAGE_SIZE = 450

When = str | dt.date | None
"""A date, a datetime or either in ISO 8601. UTC unless it says otherwise."""


class Hit(msgspec.Struct, frozen=True):
    document: str
    """The id that it was added under."""
    text: str
    score: float = 1.0
    """About 1 for a sure match."""
    title: str = ""
    section: str = ""
    """The headings that the passage stands under."""
    source: str = ""
    date: str = ""
    version: str = ""
    valid_from: float | None = None
    """In seconds since 1970, like `valid_until`."""
    valid_until: float | None = None
    etag: str = ""
    """Changes whenever the document does. Empty for a hit from an application's own retriever."""

    @property
    def reference(self) -> str:
        """What to keep beside a passage that was shown, for `Knowledge.stale`."""
        return f"{self.etag}|{'inf' if self.valid_until is None else self.valid_until}|{self.document}"

    @property
    def searched(self) -> str:
        """A passage seldom repeats its own subject, so it is found by its title and headings too."""
        return "\n".join(filter(None, [self.title, self.section, self.text]))

    def valid_at(self, now: float) -> bool:
        return (self.valid_from or -math.inf) <= now < (math.inf if self.valid_until is None else self.valid_until)


class Retriever(Protocol):
    """An application's own search, in place of the built-in one."""

    def __call__(self, query: str, k: int, /) -> Sequence[Hit]: ...


class Document(msgspec.Struct, frozen=True):
    id: str
    text: str
    title: str = ""
    source: str = ""
    date: When = None
    version: str = ""
    valid_from: When = None
    valid_until: When = None
    """A date without a time is valid to the end of that day."""

    def __post_init__(self) -> None:
        for field in ("id", "text", "title", "source", "version"):
            if not isinstance(value := getattr(self, field), str):
                raise InvalidInput(f"Document {self.id!r}: {field} must be a string, not {type(value).__name__}.")
        if not self.id or self.id != well_formed(self.id):
            raise InvalidInput(f"A document needs an id of valid text, not {self.id!r}.")
        if not self.text.strip():
            raise InvalidInput(f"Document {self.id!r} has no text. To take a document out, remove it.")
        start, end = self._period()
        if start is not None and end is not None and end <= start:
            raise InvalidInput(f"Document {self.id!r} would never be valid: valid_until must come after valid_from.")

    @property
    def etag(self) -> str:
        return content_hash(repr([str(field) for field in msgspec.structs.astuple(self)]))

    def passages(self) -> Iterator[Hit]:
        start, end = self._period()
        title, source, date, version = (
            well_formed(str(field or "")) for field in (self.title, self.source, self.date, self.version)
        )
        etag = self.etag
        for heading, body in sections(well_formed(self.text)):
            for text in chunks(body, PASSAGE_SIZE):
                yield Hit(self.id, text, 0, title, heading, source, date, version, start, end, etag)

    def _period(self) -> tuple[float | None, float | None]:
        return self._moment("valid_from", dt.timedelta()), self._moment("valid_until", dt.timedelta(days=1))

    def _moment(self, field: str, into_day: dt.timedelta) -> float | None:
        text = str(getattr(self, field) or "").strip()
        if not text:
            return None
        try:
            moment = dt.datetime.fromisoformat(text)
        except ValueError:
            raise InvalidInput(
                f"Document {self.id!r}: cannot read {field} {text!r}. Write 2026-03-31 or 2026-03-31T18:00+08:00."
            ) from None
        date_alone = len(text) <= len("2026-03-31")
        return moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp() + date_alone * into_day.total_seconds()
