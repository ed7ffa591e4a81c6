"""Messages as the summariser reads them, in parts that fit its window."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from worktop.context.history import Entry, exchanges, pair
from worktop.context.lines import segments
from worktop.context.results.excerpt import excerpt
from worktop.context.results.tables import rows_of
from worktop.formats import Call
from worktop.settings import ToolRule
from worktop.text import clip, well_formed

MOST_PARTS = 16
"""For one text. A longer one is excerpted first."""
LABEL_TOKENS = 20


class Utterance(NamedTuple):
    speaker: str
    text: str

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}"


class Chunk(NamedTuple):
    said: list[Utterance]
    stop: int | None
    """The place up to which the history has now been read. None in the middle of an exchange."""


class Transcript(NamedTuple):
    rules: Mapping[str, ToolRule]
    count: Callable[[str], int]
    limit: int
    """Tokens in one part."""

    def parts(
        self, entries: Sequence[Entry], start: int, stop: int, skimmed: Set[int] = frozenset()
    ) -> Iterator[Chunk]:
        """The messages at the places in `skimmed` have summaries of their own, so an excerpt will do."""
        held, filled = list[Utterance](), 0
        for span in exchanges(entries, start, stop):
            most = self.limit // 2 if span.start in skimmed else self.limit * MOST_PARTS
            said = [cut for whole in self._exchange(entries, span) for cut in self._split(whole, most)]
            sizes = [self.count(str(one)) + 1 for one in said]
            if held and filled + sum(sizes) > self.limit:
                yield Chunk(held, span.start)
                held, filled = [], 0
            for one, tokens in zip(said, sizes, strict=True):
                if held and filled + tokens > self.limit:
                    yield Chunk(held, None)
                    held, filled = [], 0
                held.append(one)
                filled += tokens
        if held:
            yield Chunk(held, stop)

    def _exchange(self, entries: Sequence[Entry], span: range) -> Iterator[Utterance]:
        calls = {(answer.at, answer.result): answer.call for answer in pair(entries, span)[0]}
        for at in span:
            entry, view = entries[at], entries[at].view
            if None in entry.retracted:
                continue
            for index, result in enumerate(view.results):
                if index not in entry.retracted:
                    yield self._result(calls[at, index], well_formed(result.text))
            if view.text:
                yield Utterance("user" if view.role == "tool" else view.role, well_formed(view.text))
            yield from (Utterance(f"call to {clip(call.name, 60)}", well_formed(call.arguments)) for call in view.calls)

    def _result(self, call: Call | None, text: str) -> Utterance:
        if call is None:
            return Utterance("tool result", text)
        # Such results may be shown only word for word, or only while they are current.
        if (rule := self.rules.get(call.name)) and (not rule.shrink or rule.keep_latest or rule.shelf_life):
            text = "(left out)"
        elif rule and rule.omit_fields and (rows := rows_of(text, rule.omit_fields)):
            text = "\n".join(row.text for row in rows)
        return Utterance(f"result of {clip(call.name, 60)}", text)

    def _split(self, said: Utterance, most: int) -> Iterator[Utterance]:
        held, filled = "", LABEL_TOKENS
        text = excerpt(said.text, most, self.count, f"{said.text[:200]} {said.text[-200:]}", "the rest is left out")
        for segment in segments(text) if self.count(text) + filled > self.limit else [text]:
            tokens = self.count(segment)
            if held and filled + tokens > self.limit:
                yield Utterance(said.speaker, held)
                held, filled = "", LABEL_TOKENS
            held, filled = held + segment, filled + tokens
        yield said._replace(text=held)
