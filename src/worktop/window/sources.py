"""The log as a digest sees it: each thing that was said, called or returned, split into lines that can be quoted."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

import msgspec

from worktop.text import well_formed
from worktop.window.history import Answer, Entry, exchange_at, exchanges, exchanges_before, pair
from worktop.window.lines import facts, is_constraint, segments, template
from worktop.window.records import Row
from worktop.window.scene import Scene
from worktop.window.unwrap import unwrapped

SHORTEST_LINE = 36  # characters: a shorter line means little without the next, so they are quoted together
LONGEST_TEXT = 200_000  # characters: the middle of a longer text is left to search
EXCHANGES_AHEAD = 6  # on each call
OPENING = 40  # messages, which are read however long ago they were
MOST_FACTS_COUNTED = 50
"""Of one exchange, so that a long listing does not hide all that came before it."""

Kind = Literal["user", "assistant", "call", "result"]

_SPACES = re.compile(r"[ \t]{2,}|\t")
_KEY = re.compile(r"\b[A-Za-z_][\w.]*+: ")
_PADDING = re.compile(r'(?:^|, )[\w ]{1,60}+: (?:null|\[\]|\{\}|"")|"([\d.]+)"')  # empty fields; quotes around digits
_LONE_ARGUMENT = re.compile(r'^\w+: ("?)(.*)\1$')
_BLANK = re.compile(r"(?m)^ *\d+\t[ \t]*\n")  # a numbered line of a listing, with nothing on it
_ESCAPE = re.compile(r'\\([nt"])')


class Line(msgspec.Struct, gc=False):
    text: str
    facts: tuple[str, ...]
    parent: int | None
    """The line that must be quoted with it."""
    tokens: float = 0
    """Near enough to rank by. What is picked is then counted."""


class Statement(NamedTuple):
    """A line in which the user stated a fact or set a constraint."""

    at: int
    claim: float
    """To a place in the digest. A line of a long paste has less."""
    kind: int
    """The same for lines that differ only in their numbers."""


class Text(NamedTuple):
    lines: list[Line]
    facts: frozenset[str]
    statements: Sequence[Statement]


class Source(msgspec.Struct, eq=False):
    kind: Kind
    at: int
    age: int
    """In exchanges."""
    label: str
    text: Text
    call: Source | None = None
    """For a result, the call that asked for it."""
    times: int = 1
    """How often the same call got this same result."""
    replaced_by: Source | None = None
    """The latest result of the same call, if that is another."""


def sources_of(scene: Scene, cleared: Set[tuple[int, int]], enough: int, quoted: Set[int]) -> list[Source]:
    """In the order of the log. Earlier digests quote the places in `quoted`.

    Once the latest exchanges hold `enough` facts, older ones could hardly win a place. Of those only the opening and
    the user's words are read, so that a rewrite's cost levels off; and what shows that a quote is out of date.
    """
    entries, found, seen = scene.entries, list[Source](), set[str]()
    latest: dict[tuple[str, str], tuple[str, Source]] = {}
    in_digests = {exchange_at(entries, at) for at in quoted}
    watched = {call for span in (range(min(OPENING, len(entries))), *in_digests) for call in _calls(entries, span)}

    def dates_a_quote(span: range) -> bool:
        """Whether it is quoted and its call was made again, or is the last to make a call that may be quoted."""
        if span in in_digests:
            return any(call in latest for call in _calls(entries, span))
        return any(call in watched and call not in latest for call in _calls(entries, span))

    for age, span in enumerate(exchanges_before(entries, len(entries))):
        if enough > 0 or span.start < OPENING or (len(span) > 1 and dates_a_quote(span)):
            sources, known = _exchange(scene, span, age, latest, cleared), len(seen)
            seen.update(*[source.text.facts for source in sources])
            enough -= min(len(seen) - known, MOST_FACTS_COUNTED)
            found += sources
        else:
            found += [_words(entries[at], at, age) for at in reversed(span) if _speaker(entries[at]) == "user"]
    return found[::-1]


def _calls(entries: Sequence[Entry], span: range) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for at in span for call in entries[at].view.calls]


def split_ahead(scene: Scene, start: int) -> int:
    """Split a few exchanges from `start` on, so that a first digest need not split them all. Returns their end."""
    spans = list(islice(exchanges(scene.entries, start, len(scene.entries)), EXCHANGES_AHEAD))
    for span in spans:
        _exchange(scene, span, 0, {}, frozenset())
    return spans[-1].stop if spans else start


def _exchange(
    scene: Scene,
    span: range,
    age: int,
    latest: dict[tuple[str, str], tuple[str, Source]],
    cleared: Set[tuple[int, int]],
) -> list[Source]:
    """The latest first."""
    entries, found = scene.entries, list[Source]()
    for answer in reversed(pair(entries, span)[0]):
        found += _step(scene, answer, age, latest, (answer.at, answer.result) in cleared)
    return found + [_words(entries[at], at, age) for at in reversed(span) if _speaker(entries[at])]


def _speaker(entry: Entry) -> Kind | None:
    view = entry.view
    if not view.text or None in entry.retracted:
        return None
    return "assistant" if view.role == "assistant" else "user"


def _words(entry: Entry, at: int, age: int) -> Source:
    kind = _speaker(entry) or "user"
    return Source(kind, at, age, entry.handle(), _cached(entry, "words", entry.view.text, typed=kind == "user"))


def _step(
    scene: Scene, answer: Answer, age: int, latest: dict[tuple[str, str], tuple[str, Source]], cleared: bool
) -> Iterator[Source]:
    """A result and then its call. `latest` holds the last result of each call."""
    entry, call = scene.entries[answer.at], answer.call
    output, label = entry.view.results[answer.result].text, entry.handle(answer.result)
    quotable = not cleared and scene.rule(call).shrink and entry.retracted.isdisjoint((None, answer.result))
    result = Source("result", answer.at, age, label, _cached(entry, answer.result, output if quotable else ""))
    if call and answer.call_at:
        last_output, last = latest.setdefault((call.name, call.arguments), (output, result))
        if last is not result and last_output == output:
            last.times += 1
            return
        asked = _cached(scene.entries[answer.call_at[0]], ("call", answer.call_at[1]), call.arguments, lead=call.name)
        result.call = Source("call", answer.at, age, label, asked)
        result.replaced_by = None if last is result else last
    yield from (source for source in (result, result.call) if source)


def _cached(entry: Entry, part: object, text: str, typed: bool = False, lead: str = "") -> Text:
    return entry.message.derived(("lines", part, bool(text)), partial(_split, text, typed, lead))


def _split(text: str, typed: bool, lead: str) -> Text:
    """What the user `typed` is taken as it is. `lead` opens the first line, which all the others then need."""
    rows = unwrapped(text.strip()) if not typed and len(text) < 10 * LONGEST_TEXT else None
    if lead and rows and len(rows) == 1:  # a lone argument needs no name
        rows = [rows[0]._replace(text=_LONE_ARGUMENT.sub(r"\2", rows[0].text))]
    lines = _lines([row._replace(text=_plain(row.text)) for row in rows] if rows else [Row(text, None)], bool(rows))
    if lead:
        first, *rest = lines or [Line("", (), None)]
        first.text = f"{well_formed(lead)} {first.text}".strip()
        lines = [first, *(Line(line.text, line.facts, line.parent or 0) for line in rest)]
    for line in lines:
        line.tokens = len(line.text.encode()) / 3.6
    return Text(lines, frozenset([fact for line in lines for fact in line.facts]), _statements(lines) if typed else ())


def _statements(lines: list[Line]) -> list[Statement]:
    return [
        Statement(at, stated / (line.tokens + 10) / len(lines) ** 0.5, hash(template(line.text)))
        for at, line in enumerate(lines)
        if (stated := min(len(line.facts), 2) + 2 * is_constraint(line.text))
    ]


def _plain(row: str) -> str:
    row = _PADDING.sub(r"\1", row)
    return _ESCAPE.sub(lambda escape: {"n": "\n", "t": " "}.get(escape[1], '"'), row) if "\\" in row else row


def _lines(rows: list[Row], keyed: bool) -> list[Line]:
    lines: list[Line] = []
    starts: list[int] = []
    headers, may_join = {row.parent for row in rows}, False
    for number, (text, parent, _) in enumerate(rows):
        if len(text) > LONGEST_TEXT:
            text = f"{text[: LONGEST_TEXT // 2]}\n{text[-LONGEST_TEXT // 2 :]}"
        alone = number in headers or parent is not None
        may_join = may_join and not alone
        starts.append(len(lines))
        for segment in filter(None, map(str.strip, segments(_SPACES.sub(" ", _BLANK.sub("", well_formed(text)))))):
            if may_join and len(lines[-1].text) < SHORTEST_LINE:
                lines[-1].text += "\n" + segment
            else:
                lines.append(Line(segment, (), None if parent is None else starts[parent]))
            may_join = True
        may_join = may_join and not alone
    schema = {starts[number] for number in headers if number is not None}
    for at, line in enumerate(lines):  # keys and column names are the shape of the data, not facts
        line.facts = () if at in schema else tuple(sorted(facts(_KEY.sub(" ", line.text) if keyed else line.text)))
    return lines
