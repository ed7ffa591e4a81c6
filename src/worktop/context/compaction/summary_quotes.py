"""Holding a summary to the history: a line that could give an order is shown as a quote, or not at all.

A paraphrase can invert a request by one word, and no list of words covers every language. So a line only chooses a
sentence, by the words that they share, and the window shows that sentence.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from worktop.context.history import Entry, exchanges, pair
from worktop.context.inputs import PlanInput
from worktop.text import clip, well_formed

LONGEST_QUOTE, LONGEST_REPLY, LONGEST_CALL = 1_200, 400, 120  # characters
MATCH = 0.4
"""The share of a line's terms that a sentence needs, to be what the line is about."""
NEAR_COPY = 0.6
"""The likeness at which a line only rewords a sentence."""

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]){{3,}}")  # Indic vowel signs are not `\w`
_PARAGRAPH_END = re.compile(r"(?<![:：\s])[^\S\n]*+\n[^\S\n]*+\n\s*+(?!(?:[-*•]|\d+[.)]) )")
_LIST_ITEM = re.compile(r"(?m)^[ \t]*(?:[-*•]|\d+[.)]) ")
_SENTENCE_END = re.compile(r"(?<=[.!?।؟])\s+(?![a-z\s])|(?<=[。！？])(?![”」』）])")


class Quote(NamedTuple):
    at: int
    speaker: str
    """A role, or "tool" for a call with its result."""
    text: str
    terms: frozenset[str]


class Quotes:
    """What a summary of the messages in `span` may quote. Replies are looked for up to `cut`."""

    def __init__(self, inputs: PlanInput, span: range, cut: int) -> None:
        self._inputs, self._cut = inputs, cut
        self._sentences = [
            Quote(at, _speaker(entry), text, terms)
            for at in span
            if None not in (entry := inputs.entries[at]).retracted
            for text, terms in entry.message.derived("sentences", lambda: _sentences(entry.view.text))
        ]
        self._calls = list(_calls(inputs, span))
        self.latest = span.stop - 1
        """The latest place that has been drawn on."""

    def behind(self, line: str, *speakers: str) -> Quote | None:
        """The sentence that the line quotes or is about. Of equals, the latest."""
        terms, said = _terms(line), [one for one in reversed(self._sentences) if one.speaker in speakers]
        exact = (one for one in said if one.text == line)
        about = (one for one in said if _is_about(terms, one))
        return next(exact, None) or max(about, key=lambda one: _likeness(terms, one), default=None)

    def reworded(self, line: str) -> Quote | None:
        """The user's sentence of which the line is a near copy."""
        quote, terms = self.behind(line, "user"), _terms(line)
        if quote is None or len(terms & quote.terms) < 2:  # one word in common is chance
            return None
        return quote if _likeness(terms, quote) >= NEAR_COPY else None

    def written(self, quote: Quote) -> str:
        self.latest = max(self.latest, quote.at)
        return f"{self._inputs.entries[quote.at].handle()} {quote.speaker}: {quote.text}"

    def with_outcome(self, quote: Quote, line: str) -> str:
        """With the end of its turn, and the latest call and reply on the line's subject."""
        terms, found = _terms(line), [self._end_of_turn(quote)]
        for said in (self._calls, self._sentences):
            later = (one for one in reversed(said) if one.at > quote.at and one.speaker != "user")
            found.append(next((one for one in later if _is_about(terms, one)), None))
        outcome = {one.at: one for one in reversed(found) if one}
        return " → ".join(map(self.written, [quote, *sorted(outcome.values())]))

    def _end_of_turn(self, quote: Quote) -> Quote | None:
        """The last reply or call before the user spoke again."""
        entries = self._inputs.entries
        stop = next((at for at in range(quote.at + 1, self._cut) if entries[at].from_user), self._cut)
        for at in range(stop - 1, quote.at, -1):
            view = entries[at].view
            if view.role == "assistant" and view.text and not view.calls and None not in entries[at].retracted:
                return Quote(at, "assistant", _abridged(view.text), frozenset())
            if view.results:
                return max(_calls(self._inputs, range(quote.at, at + 1)), default=None)
        return None


def _speaker(entry: Entry) -> str:
    return "user" if entry.view.role == "tool" else entry.view.role  # the user may speak beside a result


def _sentences(text: str) -> list[tuple[str, frozenset[str]]]:
    """A list counts as one sentence, so that no item is quoted without its heading."""
    found = []
    for paragraph in _PARAGRAPH_END.split(text):
        found += [paragraph] if _LIST_ITEM.search(paragraph) else _SENTENCE_END.split(paragraph)
    return [(one, _terms(one)) for one in map(_one_line, found) if 0 < len(one) <= LONGEST_QUOTE]


def _calls(inputs: PlanInput, span: range) -> Iterator[Quote]:
    entries = inputs.entries
    for exchange in exchanges(entries, span.start, span.stop):
        for at, index, call, _ in pair(entries, exchange)[0]:
            if call and not entries[at].retracted:
                asked = _one_line(f"{call.name} {clip(call.arguments, LONGEST_CALL)}")
                ruled = call.name in inputs.settings.tools  # a rule may forbid showing a result in part, or for long
                result = "(left out)" if ruled else _brief(entries[at].view.results[index].text)
                yield Quote(at, "tool", f"{asked} returned {result}", _terms(f"{asked} {result}"))


def _brief(result: str) -> str:
    """The start of a line or of JSON. Other text may be code, of which a scrap would mislead."""
    text = result.strip()
    if (breaks := text.count("\n")) and not text.startswith(("{", "[")):
        return f"({breaks + 1} lines, left out)"
    return _one_line(clip(text, LONGEST_CALL))


def _one_line(text: str) -> str:
    return well_formed(" ".join(text.split()))


def _abridged(reply: str) -> str:
    """A reply gives its verdict first or last."""
    text, half = _one_line(reply), LONGEST_REPLY // 2
    return text if len(text) <= LONGEST_REPLY else f"{text[:half]} … {text[-half:]}"


def _terms(text: str) -> frozenset[str]:
    """The starts of words, which outlast most endings; and pairs of characters in scripts without spaces."""
    words = _WORD.findall(text.casefold())
    return frozenset([word[:4] if word.isalpha() else word for word in words] + _PAIR.findall(text))


def _is_about(terms: frozenset[str], quote: Quote) -> bool:
    return len(terms & quote.terms) >= max(MATCH * len(terms), 1)


def _likeness(terms: frozenset[str], quote: Quote) -> float:
    return 2 * len(terms & quote.terms) / (len(terms) + len(quote.terms) or 1)
