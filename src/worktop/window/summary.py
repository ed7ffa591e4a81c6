"""A model's summaries as the window sees them: which of them stand for a history, and how they are shown."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b

from worktop.text import fenced, is_chinese
from worktop.window.history import Entry
from worktop.window.scene import Piece, Ref, Scene, Summary
from worktop.window.text import original_at
from worktop.wire.message import encode

Sections = list[list[str]]

ENTITIES, PREFERENCES, DECISIONS, DONE, OPEN = range(5)
HEADINGS = ("Entities and numbers", "Preferences and constraints", "Decisions", "Done", "Still open")
CHINESE_HEADINGS = ("实体与数字", "偏好与约束", "决定", "已完成", "待办")
MOST_PASTES = 3

_SPARE = (3, 1, 1, 0.5, 1)
"""How readily each section gives up lines. The digest restores entities; work that is forgotten gets done twice."""


def seal(entries: Iterable[Entry]) -> bytes:
    """A hash of messages as they now read, so a retraction or correction changes it."""
    return blake2b(_identities(entries), digest_size=16).digest()


def _identities(entries: Iterable[Entry]) -> bytes:
    return b"".join([e.original.hash + (b"" if e.message is e.original else encode(e.message.raw)) for e in entries])


def standing(summaries: Iterable[Summary], entries: Sequence[Entry], stop: int) -> list[Summary]:
    """Those that read exactly what `entries` holds before `stop`, in the order of their ends."""
    found, chain, hashed = [], blake2b(digest_size=16), 0
    for summary in sorted((one for one in summaries if one.stop <= stop), key=lambda one: one.stop):
        chain.update(_identities(entries[hashed : summary.stop]))
        hashed = summary.stop
        if summary.seal == (seal([entries[hashed - 1]]) if summary.paste else chain.digest()):
            found.append(summary)
    return found


def written(sections: Sections, headings: Sequence[str] = HEADINGS) -> str:
    filled = ((heading, lines) for heading, lines in zip(headings, sections, strict=True) if lines)
    return "\n".join("\n- ".join([f"{heading}:", *lines]) for heading, lines in filled)


def shortened(sections: Sections, excess: int, count: Callable[[str], int]) -> Sections:
    """With about `excess` tokens fewer: the longest section gives up its oldest line."""
    kept = [list(lines) for lines in sections]
    lengths = [sum(map(len, lines)) for lines in kept]
    while excess > 0 and any(kept):
        at = max(range(len(kept)), key=lambda at: lengths[at] * _SPARE[at])
        line = kept[at].pop(0)
        lengths[at] -= len(line)
        excess -= count(line) + 2
    return kept


def summary_pieces(scene: Scene, cut: int, limit: int) -> list[Piece]:
    """Within `limit` tokens: the latest summary of the messages before `cut`, then those of long pastes among them."""
    usable = [one for one in standing(scene.summaries, scene.entries, cut) if one.sections]
    pastes = list({one.stop: one for one in usable if one.paste}.values())[-MOST_PASTES:]
    chosen = [one for one in usable if not one.paste][-1:] + pastes[::-1]
    pieces = []
    for done, summary in enumerate(chosen):
        if piece := _piece(scene, summary, limit if done == len(chosen) - 1 else limit * 3 // 5):
            pieces.append(piece)
            limit -= piece.tokens
    return pieces


def _piece(scene: Scene, summary: Summary, limit: int) -> Piece | None:
    sections, last = summary.sections, summary.stop - 1
    places = (last,) if summary.paste else tuple(range(summary.stop))
    span = "-".join(dict.fromkeys(scene.entries[at].handle() for at in (places[0], last)))
    if is_chinese(" ".join(line for lines in sections for line in lines)):
        reader = f"可用 {scene.reader} 按 #编号 查看原文。" if scene.reader else ""
        headings, heading = CHINESE_HEADINGS, f"[模型对 {span} 的摘要，与后文不一致时以后文为准。{reader}]"
    else:
        subject = "a long message" if summary.paste else "earlier messages"
        headings = HEADINGS
        heading = f"[A model's summary of {subject}; {original_at(span, scene.reader)}. What follows overrides it.]"
    while any(sections):
        source = "a summary" if sections is summary.sections else "a summary, shortened"
        text = f"{heading}\n{fenced(written(sections, headings), source)}"
        piece = scene.said("digest", last, text, places, (Ref("summary"),))
        if piece.tokens <= limit:
            return piece
        sections = shortened(sections, piece.tokens - limit, scene.counter.text)
    return None
