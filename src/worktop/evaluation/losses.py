"""What a replay's windows lost that the work needed: the texts that edits replace, and the needs that a user labelled.

Only what the history held can be lost, so sending everything loses nothing.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from worktop.evaluation.conversations import Conversation
from worktop.evaluation.measures import RecordedStep, unescaped
from worktop.evaluation.suite import Need, listed
from worktop.formats import Json, View

_OLD_TEXT = re.compile(r"(?i)old(?:_?(?:str|string|text|code|content))?")
_HUNK = re.compile(r"(?m)^(?:@@|\*\*\* Update File:).*\n((?:(?!--- .*\n\+\+\+ )(?:[-+ ].*(?:\n|\Z)|\n(?=[-+ ])))+)")
_SEARCH_BLOCK = re.compile(r"(?ms)^[<-]{5,} SEARCH\n(.*?)\n={5,}$")
_LINE_NUMBERS = [re.compile(rf"(?m)^ *\d+{after}") for after in ("[\t→:|]", " ?[:|](?: |$)", "(?: |$)")]
_BETWEEN_WORDS = re.compile(r"(?:\\[nrt]|[\W_])+")


class Lost(NamedTuple):
    call: int
    """From 1."""
    what: str
    """The text that an edit replaces, or a need's name."""


@dataclass
class Losses:
    edits: int = 0
    """The texts that the replies' edits replace, and that the history held."""
    needs: int = 0
    """One for each need at each call where it matters."""
    lost_edits: list[Lost] = field(default_factory=list)
    lost_needs: list[Lost] = field(default_factory=list)


def losses(conversation: Conversation, windows: Iterable[Json], needs: Sequence[Need] = ()) -> Losses:
    """`windows` are the fitted requests, one for each of `conversation.requests()`."""
    found, readings, words = Losses(), cache(_readings), cache(_words)  # most of a window is the last call's
    stated: list[Need] = []
    for call, (request, (history, reply)) in enumerate(zip(windows, conversation.turns(), strict=False), 1):
        step = RecordedStep.of(conversation.fmt, request, reply, 0)
        held, shown = [step.prompt, *_texts(history)], [step.prompt, *_texts(step.messages)]
        for old in dict.fromkeys(_replaced(reply)):
            if _holds(map(readings, reversed(held)), old):
                found.edits += 1
                if not _holds(map(readings, reversed(shown)), old):
                    found.lost_edits.append(Lost(call, old))

        due = [need for need in needs if (need.from_call or 1) <= call <= (need.to_call or call)]
        stated += [need for need in due if need not in stated and _tells(list(map(words, held)), need)]
        for need in due:
            if need in stated:
                found.needs += 1
                if not _tells(list(map(words, shown)), need):
                    found.lost_needs.append(Lost(call, need.name))
    return found


def _texts(views: Sequence[View]) -> Iterator[str]:
    for view in views:
        yield from (result.text for result in view.results)
        yield view.text
        yield from (call.arguments for call in view.calls)


def _replaced(reply: Sequence[View]) -> Iterator[str]:
    """The old texts of a reply's edits: named so in a call, or in a patch or a search block."""
    found = [old for view in reply for old in _SEARCH_BLOCK.findall(view.text)]
    for call in (call for view in reply for call in view.calls):
        for name, text in _strings(call.as_object()):
            found += [text] if _OLD_TEXT.fullmatch(name) else _SEARCH_BLOCK.findall(text)
            found += map(_before, _HUNK.findall(text))
    return filter(str.strip, found)


def _before(hunk: str) -> str:
    """Its context and the lines that it removes."""
    return "\n".join(line[1:] for line in hunk.removesuffix("\n").split("\n") if not line.startswith("+"))


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a JSON value, with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _strings(child, key)
    elif isinstance(value, list):
        for child in value:
            yield from _strings(child, name)


def _readings(text: str) -> set[str]:
    """The text and the strings of its JSON, each also without the line numbers of a listing."""
    try:
        texts = [text, *(string for _, string in _strings(json.loads(text)))]
    except ValueError, RecursionError:
        texts = [text]
    return {*texts, *(numbers.sub("", one) for one in texts for numbers in _LINE_NUMBERS)}


def _holds(messages: Iterable[set[str]], old: str) -> bool:
    """To the last space. JSON that a window quotes within other text still has its escapes."""
    escaped = json.dumps(old, ensure_ascii=False)[1:-1]
    return any(old in reading or escaped in reading for readings in messages for reading in readings)


def _words(text: str) -> str:
    """Without case, spacing or punctuation, which a window may change without loss."""
    return _BETWEEN_WORDS.sub(" ", unescaped(text).casefold()).strip()


def _tells(texts: Sequence[str], need: Need) -> bool:
    quotes = ([_words(part) for part in listed(quote)] for quote in need.quotes)
    return any(all(any(part in text for text in texts) for part in quote) for quote in quotes)


def is_stated(conversation: Conversation, need: Need) -> bool:
    """Whether the history has one of the need's quotes by the last call where it matters."""
    body, length = conversation.calls[: need.to_call][-1]
    fmt = conversation.fmt
    step = RecordedStep.of(fmt, body | {fmt.field: fmt.messages(body)[:length]}, (), 0)
    return _tells([_words(text) for text in (step.prompt, *_texts(step.messages))], need)
