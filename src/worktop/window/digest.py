"""The digest: lines of the log, word for word, that stand in for the messages that have left the window.

It is always drawn from the log, never from an earlier digest, so it does not decay. The user's own words have the
first claim. The rest goes to the lines that add the most weight of facts per token, where a fact weighs more for
being recent, repeated, or already used by the user or the model.
"""

import heapq
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from worktop.window import records
from worktop.window.history import Entry, exchanges, pair
from worktop.window.lines import facts, segments
from worktop.window.scene import Piece, Scene
from worktop.window.text import call_label, fenced, is_chinese, well_formed

P = dict(
    user=0.5,
    half=12,
    floor=0.05,
    used=2.0,
    rep=0.5,
    base=0.02,
    num=0.3,
    power=1.0,
    callv=0.3,
    prose=0.05,
    said=0.5,
    rel=0.0,
)

MOST_CHARACTERS = 200_000  # of one text; the middle of a longer one is left to search

_CONSTRAINT = re.compile(
    r"(?i)\b(?:must|never|always|only|don't|do not|no longer|instead|prefer|allerg|at most|at least|remember|actually)"
    r"|必须|不要|不能|不许|不得|不吃|别|只|一定|务必|记住|改成|改为|换成|过敏|预算|不超过|至少|最多|喜欢|偏好"
)


class Line(NamedTuple):
    text: str
    tokens: int
    facts: frozenset[str]
    parent: int | None = None


class Source(NamedTuple):
    """A text that the digest may quote from."""

    at: int
    label: str
    kind: str
    lines: list[Line]
    age: int


def digest(scene: Scene, cut: int, shown: Sequence[Piece], cleared: Set[tuple[int, int]], limit: int) -> Piece:
    """A digest, within `limit` tokens, of the messages before `cut` that `shown` lacks."""
    entries = scene.entries
    whole = {piece.at for piece in shown if not piece.form or piece.form.whole}
    gone = (
        [at for at in range(cut) if at not in {piece.at for piece in shown}]
        if False
        else sorted(set(range(cut)) - {p.at for p in shown})
    )
    sources = _sources(scene, cleared)
    out = set(gone)
    weights = _weights(sources)
    for source in sources:
        if source.at in whole:
            for line in source.lines:
                for fact in line.facts:
                    weights[fact] = 0
    sources = [source for source in sources if source.at in out]
    asked = [source for source in sources if source.kind == "user"]
    chinese = is_chinese(" ".join(entry.view.text[:200] for entry in entries[-200:] if entry.asks))
    head = _heading(scene, entries[gone[0]], entries[gone[-1]], chinese)
    budget = limit - scene.said("digest", 0, head).tokens - 20
    picks = _user_words(asked, int(budget * P["user"]), weights)
    picks += _cover(sources, picks, weights, budget)
    while True:
        text = _write(head, sources, picks, chinese)
        piece = scene.said("digest", cut - 1, text, tuple(sorted({source.at for source, _ in picks})))
        if piece.tokens <= limit or not picks:
            return piece
        over = piece.tokens - limit
        while over > 0 and picks:
            source, index = picks.pop()
            over -= source.lines[index].tokens


def _lines(scene: Scene, entry: Entry, part: object, text: str, structured: bool = False) -> list[Line]:
    def split() -> list[Line]:
        body = well_formed(text)
        rows = records.rows_of(body) if structured else None
        lines: list[Line] = []
        starts = []
        for row in rows or [records.Row(body, None)]:
            starts.append(len(lines))
            kept = (
                row.text
                if len(row.text) < MOST_CHARACTERS
                else f"{row.text[: MOST_CHARACTERS // 2]}\n{row.text[-MOST_CHARACTERS // 2 :]}"
            )
            for segment in segments(kept):
                if segment := segment.strip():
                    parent = None if row.parent is None else starts[row.parent]
                    lines.append(Line(segment, scene.counter.text(segment) + 1, frozenset(facts(segment)), parent))
        return lines

    return entry.message.derived(("lines", part, scene.counter_name), split)


def _sources(scene: Scene, cleared: Set[tuple[int, int]]) -> list[Source]:
    entries, sources = scene.entries, []
    spans = list(exchanges(entries, 0, len(entries)))
    for n, span in enumerate(spans):
        age = len(spans) - 1 - n
        for at in span:
            entry = entries[at]
            if entry.view.text and None not in entry.retracted:
                kind = "said" if entry.view.role == "assistant" else "user"
                sources.append(Source(at, entry.handle(), kind, _lines(scene, entry, None, entry.view.text), age))
            for index, call in enumerate(entry.view.calls):
                sources.append(
                    Source(
                        at,
                        f"{entry.handle()} {call.name}",
                        "call",
                        _lines(scene, entry, ("call", index), call.arguments, True),
                        age,
                    )
                )
        for answer in pair(entries, span)[0]:
            entry = entries[answer.at]
            if (
                entry.retracted & {None, answer.result}
                or (answer.at, answer.result) in cleared
                or not scene.rule(answer.call).shrink
            ):
                continue
            label = f"{entry.handle(answer.result)} {call_label(answer.call, 40) if answer.call else ''}"
            sources.append(
                Source(
                    answer.at,
                    label,
                    "result",
                    _lines(scene, entry, answer.result, entry.view.results[answer.result].text, True),
                    age,
                )
            )
    return sources


def _recency(age: int) -> float:
    return P["floor"] + 1 / (1 + age / P["half"])


def _weights(sources: list[Source]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for source in sources:
        recency = _recency(source.age) * (1 if source.kind == "result" else P["used"])
        for fact in set().union(*(line.facts for line in source.lines)):
            if fact in weights:
                weights[fact] = max(weights[fact], recency) + P["rep"] * min(weights[fact], recency)
            else:
                weights[fact] = recency
    for fact in weights:
        if len(fact) < 4 or (len(fact) == 4 and fact.isdigit()):
            weights[fact] *= P["num"]
    return weights


def _user_words(sources, budget, weights):
    picks = []
    for source in reversed(sources):
        cost = sum(line.tokens for line in source.lines) + 2
        if cost <= budget:
            budget -= cost
            picks += [(source, index) for index in range(len(source.lines))]
    return picks


def _cover(sources, taken, weights, budget):
    chosen = {(id(s), i) for s, i in taken}
    opened = {id(s) for s, _ in taken}
    for s, i in taken:
        budget -= s.lines[i].tokens
        for fact in s.lines[i].facts:
            weights[fact] = 0

    def worth(source, line):
        base = {"user": 1.0, "call": P["callv"], "said": P["prose"], "result": P["base"]}[source.kind] * _recency(
            source.age
        )
        return (base + sum([weights[f] for f in line.facts])) / (line.tokens + 2) ** P["power"]

    heap = [
        (-worth(s, line), -n, i)
        for n, s in enumerate(sources)
        for i, line in enumerate(s.lines)
        if (id(s), i) not in chosen
    ]
    heapq.heapify(heap)
    picks = []
    while heap and budget > 3:
        _, n, i = heapq.heappop(heap)
        source = sources[-n]
        if (id(source), i) in chosen:
            continue
        now = -worth(source, source.lines[i])
        if heap and now > heap[0][0]:
            heapq.heappush(heap, (now, n, i))
            continue
        needed, at = [], i
        while at is not None and (id(source), at) not in chosen:
            needed.append(at)
            at = source.lines[at].parent
        cost = sum(source.lines[k].tokens for k in needed) + (0 if id(source) in opened else len(source.label) // 3 + 2)
        if cost > budget:
            continue
        budget -= cost
        opened.add(id(source))
        for k in reversed(needed):
            chosen.add((id(source), k))
            picks.append((source, k))
            for fact in source.lines[k].facts:
                weights[fact] = 0
    return picks


def _heading(scene, first, last, chinese):
    return f"[Digest of {first.handle()}-{last.handle()}; later lines override earlier ones]"


def _write(head, sources, picks, chinese):
    by = {}
    for source, index in picks:
        by.setdefault(id(source), []).append(index)
    user, rest = [], []
    for source in sources:
        if id(source) in by:
            (user if source.kind == "user" else rest).append(
                source.label + " " + "\n".join(source.lines[i].text for i in sorted(by[id(source)]))
            )
    return "\n".join(
        [
            head,
            *(["The user said:", *user] if user else []),
            *([fenced("\n".join(rest), "earlier steps")] if rest else []),
        ]
    )
