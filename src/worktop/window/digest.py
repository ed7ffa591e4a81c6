"""The digest: lines of the log, word for word, that stand in for the messages that have left the window.

It is always drawn from the log, never from an earlier digest, so it does not decay.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from worktop.text import fenced, is_chinese
from worktop.window.cover import Cover, Pick
from worktop.window.scene import Piece, Scene
from worktop.window.sources import Source, sources_of

LATEST_TURNS_SHARE, USER_FACTS_SHARE, UPDATES_SHARE = 0.8, 0.3, 0.5
LEAST_FACTS_READ, FACTS_READ = 1_500, 0.2
"""How far back the log is read: to this many facts, or for a long digest this many for each of its tokens."""


class Wording(NamedTuple):
    opening: str
    sequel: str
    reader: str
    user: str
    replaced: str


ENGLISH = Wording(
    "[Excerpts from earlier messages {span}. Higher numbers override lower.{reader}]",
    "[More excerpts, from {span}]",
    " {tool} opens any #handle.",
    "The user said:",
    "(since replaced)",
)
CHINESE = Wording(
    "[较早消息 {span} 的摘录，前后不一致时以编号大的为准。{reader}]",
    "[更多摘录，出自 {span}]",
    "可用 {tool} 按 #编号 查看原文。",
    "用户说过：",
    "（已有更新）",
)


def digest(
    scene: Scene, cut: int, shown: Sequence[Piece], cleared: Set[tuple[int, int]], limit: int, most: int
) -> Piece:
    """A digest of the messages before `cut` that `shown` lacks, and that earlier digests in `shown` do not quote.

    It takes about `limit` tokens, and up to `most` where the user's latest words need them.
    """
    entries, earlier = scene.entries, any(piece.text for piece in shown)
    present = {piece.at for piece in shown if piece.text is None}
    gone = [at for at in range(cut) if at not in present]
    span = f"{entries[gone[0]].handle()}-{entries[gone[-1]].handle()}"
    wording = CHINESE if is_chinese(" ".join(e.view.text[:200] for e in entries[-200:] if e.asks)) else ENGLISH
    reader = wording.reader.format(tool=scene.reader) if scene.reader else ""
    heading = (wording.sequel if earlier else wording.opening).format(span=span, reader=reader)
    framing = scene.said("digest", 0, f"{heading}\n{wording.user}\n{fenced('', 'earlier steps')}").tokens

    quoted = {at for piece in shown for at in piece.quotes}
    sources = sources_of(scene, cleared, max(LEAST_FACTS_READ, int(most * FACTS_READ)), quoted)
    cover = Cover(sources, shown, scene.counter.text)
    cover.add_latest_turns(int((most - framing) * LATEST_TURNS_SHARE))
    limit = min(limit + cover.tokens, most) - framing
    cover.add_user_facts(min(cover.tokens + int(limit * USER_FACTS_SHARE), limit))
    cover.add_updates(min(cover.tokens + int(limit * UPDATES_SHARE), limit))
    cover.add_best(limit)

    while cover.picks:
        quotes = tuple(sorted({source.at for source, _ in cover.picks}))
        piece = scene.said("digest", cut - 1, _write(heading, wording, sources, cover.picks), quotes)
        if (over := piece.tokens - most) <= 0:
            return piece
        while over > 0 and cover.picks:
            over -= cover.picks.popitem()[1]
    return scene.said("digest", cut - 1, f"[Left out: {span}]")


def _write(heading: str, wording: Wording, sources: Sequence[Source], picks: Iterable[Pick]) -> str:
    """The user's words, and then, fenced as data, all that the model and its tools produced."""
    picked: dict[Source, list[int]] = {}
    for source, at in picks:
        picked.setdefault(source, []).append(at)
    said, steps = list[str](), list[str]()
    for source in filter(picked.__contains__, sources):
        label = "→" if source.call in picked else source.label
        label += f" ×{source.times}" if source.times > 1 else f" {wording.replaced}" if source.replaced_by else ""
        lines = "".join(_with_gaps(source, sorted(picked[source])))
        (said if source.kind == "user" else steps).append(f"{label} {lines}")
    sections = [heading, *([wording.user, *said] if said else [])]
    return "\n".join([*sections, fenced("\n".join(steps), "earlier steps")] if steps else sections)


def _with_gaps(source: Source, places: list[int]) -> Iterator[str]:
    for before, at in zip([None, *places], places, strict=False):
        yield "" if before is None else "\n" if at == before + 1 else "…\n"
        yield source.text.lines[at].text
