"""What a call's arguments show: the files that it is about, whether it changes them, and how to say it in a line."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from worktop.context.compaction import tuning
from worktop.context.compaction.parts import LONGEST, Part, blocks
from worktop.formats import Call
from worktop.text import clip, well_formed

_PATH = re.compile(r"(?:[A-Za-z]:)?[\w@~./\\-]++")
_EXTENSION = re.compile(r"\w\.[A-Za-z][A-Za-z\d]{0,5}$")
_REDIRECT = re.compile(r"(?:\s>>?|\btee(?: -a)?|^\*\*\* \w+ File:|^\+\+\+) *([\w@~./-]+)", re.M)
_IN_PLACE = re.compile(r"\b(?:sed|perl) +-\w*i|(?:^|[;&] *)(?:rm|mv|git (?:checkout|restore)) ")


class Action(NamedTuple):
    line: str
    """The tool and its arguments, cut to one short line."""
    head: str
    """The tool and its short arguments."""
    body: list[Part]
    """The long ones, exactly as they were written."""
    fields: dict[str, Any]
    files: tuple[str, ...]
    writes: bool
    """Whether it changes those files."""
    is_lookup: bool
    """Its arguments only name something: there is no command, query or text among them."""
    is_plan: bool
    """It hands over a list of sentences, as a todo tool takes."""
    is_question: bool


def action_of(call: Call) -> Action:
    fields = dict(_flat(call.as_object()))
    texts = {key: well_formed(value) for key, value in fields.items() if isinstance(value, str)}
    files = [text for text in texts.values() if _is_file(text)]
    prose = [text for text in texts.values() if len(text.split(None, 1)) > 1]
    # The text that an edit replaces is gone from the file, so the timeline has no use for it.
    replaced = {key for key in fields if key.lower().startswith("old")}
    if files:
        writes = bool(replaced) or any("\n" in text for text in prose) or _has_sentences(fields)
    else:
        files, writes = _in_command(prose[0]) if prose else ([], False)

    shown = {key: texts.get(key) or _compact(value) for key, value in fields.items() if key not in replaced}
    named = [value if len(shown) == 1 or value in files else f"{key}={value}" for key, value in shown.items()]
    long = [text for text in named if len(text) > tuning.CALL_LINE or "\n" in text]
    head = clip(" ".join([well_formed(call.name), *(text for text in named if text not in long)]), 3 * tuning.CALL_LINE)
    return Action(
        line=" ".join([head, *(_opening(text, files, brief=any(file in head for file in files)) for text in long[:2])]),
        head=head,
        body=[part for text in long for part in blocks(text[:LONGEST])],
        fields=fields,
        files=tuple(dict.fromkeys(files)),
        writes=writes,
        is_lookup=not prose and not writes,
        is_plan=not files and _has_sentences(fields),
        is_question=any(re.search(r"[?？؟](?:$|\")", text) for text in shown.values() if not _is_url(text)),
    )


def _flat(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A tool that passes a call on has the real arguments one level down."""
    for key, value in arguments.items():
        if isinstance(value, dict) and value and arguments.keys().isdisjoint(value):
            yield from value.items()
        else:
            yield key, value


def _compact(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _is_file(text: str) -> bool:
    return len(text) < 300 and "@" not in text[1:] and bool(_PATH.fullmatch(text) and _EXTENSION.search(text))


def _has_sentences(fields: dict[str, Any]) -> bool:
    def is_sentence(value: Any) -> bool:
        if isinstance(value, dict):
            return any(is_sentence(child) for child in value.values() if isinstance(child, str))
        return isinstance(value, str) and (value.count(" ") >= 2 or len(value.encode()) > len(value) + 10)

    return any(isinstance(value, list) and value and all(map(is_sentence, value)) for value in fields.values())


def _in_command(command: str) -> tuple[list[str], bool]:
    """The files that a shell command or a patch names, and whether it changes them."""
    first, _, rest = command.strip().partition("\n")
    patched = _REDIRECT.findall(command if first.startswith(("***", "---", "diff ")) else first)
    if written := list(filter(_is_file, patched)):
        return written, True
    words = f"{first} {rest.rpartition('\n')[2]}".split()
    return list(filter(_is_file, words)), bool(_IN_PLACE.search(first))


def _opening(text: str, files: list[str], brief: bool) -> str:
    if brief:  # a file's first line says nothing about the change
        return "…"
    first = text.strip().partition("\n")[0][: tuning.CALL_LINE]
    return " ".join([f"{first}…", *(file for file in files if file in text and file not in first)][:3])
