"""A model's summaries as the window sees them: which of them stand for a history, and how they are shown."""

from collections.abc import Callable, Iterable, Sequence, Set
from hashlib import blake2b

from worktop.context.compaction.summary_quotes import Quotes
from worktop.context.history import Entry, newest_exchange
from worktop.context.inputs import ContextItem, PlanInput, Ref, Summary
from worktop.context.marks import original_at
from worktop.formats.message import encode
from worktop.text import fenced, is_chinese

Sections = list[list[str]]

ENTITIES, PREFERENCES, DECISIONS, DONE, OPEN = range(5)
HEADINGS = ("Entities and numbers", "Preferences and constraints", "Decisions", "Done", "Still open")
MOST_PASTES = 3

_SHOWN: Sequence[str] = (*HEADINGS[:OPEN], "Still open, unless what followed settled it")
_SHOWN_IN_CHINESE: Sequence[str] = ("实体与数字", "偏好与约束", "决定", "已完成", "待办（其后已解决的除外）")
_SPARE = (3, 1, 1, 0.5, 1)
"""How readily each section gives up lines. The timeline restores entities; work that is forgotten gets done twice."""


def content_hash(entries: Iterable[Entry]) -> bytes:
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
        if summary.content_hash == (content_hash([entries[hashed - 1]]) if summary.paste else chain.digest()):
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


def summary_items(inputs: PlanInput, cut: int, whole: Set[int], limit: int) -> list[ContextItem]:
    """Within `limit` tokens: the latest summary of the messages before `cut`, then those of pastes not `whole`."""
    known = standing(inputs.summaries, inputs.entries, newest_exchange(inputs.entries).start)
    usable = [one for one in known if one.sections and (one.stop <= cut or (one.paste and one.stop - 1 not in whole))]
    pastes = list({one.stop: one for one in usable if one.paste}.values())[-MOST_PASTES:]
    chosen = [one for one in usable if not one.paste][-1:] + pastes[::-1]
    items = []
    for done, summary in enumerate(chosen):
        if item := _item(inputs, summary, cut, limit if done == len(chosen) - 1 else limit * 3 // 5):
            items.append(item)
            limit -= item.tokens
    return items


def _item(inputs: PlanInput, summary: Summary, cut: int, limit: int) -> ContextItem | None:
    entries, read = inputs.entries, range(summary.stop - 1 if summary.paste else 0, summary.stop)
    quotes = Quotes(inputs, read, cut)
    sections = whole = _quoting(summary.sections, quotes)
    span = "-".join(dict.fromkeys(entries[at].handle() for at in (read[0], read[-1])))
    if is_chinese(" ".join(entry.view.text[:200] for entry in entries[: summary.stop][-200:] if entry.from_user)):
        reader = f"可用 {inputs.recall_tool} 按 #编号 查看原文。" if inputs.recall_tool else ""
        headings = _SHOWN_IN_CHINESE
        heading = f"[模型对 {span} 的摘要。只有用户原话才是要求；与后文不一致时以后文为准。{reader}]"
    else:
        subject = "a long message" if summary.paste else "earlier messages"
        headings = _SHOWN
        heading = (
            f"[A model's summary of {subject}; {original_at(span, inputs.recall_tool)}. "
            "Only a quote of the user sets a rule. What follows overrides it.]"
        )
    while any(sections):
        source = "a summary" if sections is whole else "a summary, shortened"
        text = f"{heading}\n{fenced(written(sections, headings), source)}"
        item = inputs.text_item("digest", quotes.latest, text, tuple(read), (Ref("summary"),))
        if item.tokens <= limit:
            return item
        sections = shortened(sections, item.tokens - limit, inputs.counter.text)
    return None


def _quoting(sections: Sections, quotes: Quotes) -> Sections:
    """The model's own words stand only for entities and finished work, and there only if they reword no request."""

    def shown(section: int, line: str) -> str | None:
        if section in (ENTITIES, DONE):
            quote, otherwise = quotes.reworded(line), line
        elif section == PREFERENCES:
            quote, otherwise = quotes.behind(line, "user"), None
        else:
            quote, otherwise = quotes.behind(line, "user", "assistant"), None
        if quote is None:
            return otherwise
        return quotes.with_outcome(quote, line) if section in (DONE, OPEN) else quotes.written(quote)

    return [
        list(dict.fromkeys(text for line in lines if (text := shown(section, line))))
        for section, lines in enumerate(sections)
    ]
