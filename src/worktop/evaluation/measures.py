"""How much of what a model wrote came from its context, and how much of its context it drew on.

Both go by matching text. A fact is an id, amount, date or code name. A phrase is three words in a row, not counting
stop words, or four Chinese characters.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from worktop.cache import Cache
from worktop.context.lines import facts, segments
from worktop.formats import Format, Json, View, tool_name
from worktop.search.stopwords import STOPWORDS

_ESCAPED_HAN = re.compile(r"\\u([2-9a-fA-CfF][0-9a-fA-F]{3})")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_AMOUNT = re.compile(r"(\d+)(?:\.(\d*?)0*)?[^\0-\x7f]?")  # with a Chinese unit or without
_CITATION = re.compile(r"(?<![A-Za-z0-9_)])\[\d{1,3}\]")
_WORD = re.compile(r"[a-z0-9]+")
_FOUR_HAN = re.compile(r"(?=([\u3400-\u9fff]{4}))")
_BETWEEN_RECORDS = re.compile(r"(?<=\}),(?= ?\{)")  # a record on one line of JSON is judged as a table's row is
_KEY = re.compile(r'"[\w-]+"\s*:')


class RecordedStep(NamedTuple):
    """One model call."""

    prompt: str
    tools: Sequence[tuple[str | None, int]]
    """The name and size of each definition."""
    messages: Sequence[View]
    reply: Sequence[View]
    tokens: int

    @classmethod
    def of(cls, fmt: Format, request: Json, reply: Sequence[View], tokens: int) -> RecordedStep:
        system, history = fmt.split(request)
        prompts = [
            fmt.system_text(request.get(fmt.system_field or "")),
            *(fmt.view(m).text for m in system),
        ]
        tools = [(tool_name(tool), _size(json.dumps(tool, ensure_ascii=False))) for tool in request.get("tools") or ()]
        return cls("\n".join(prompts), tools, [fmt.view(message) for message in history], reply, tokens)

    def texts(self) -> Iterator[str]:
        yield self.prompt
        yield from (view.all_text for view in self.messages)


class Usefulness(NamedTuple):
    claims: int
    """The facts and citations in the replies."""
    traced: int
    """Those that were in the window."""
    wasted_tokens: int


def unescaped(text: str) -> str:
    """JSON from tools and models often spells Chinese as escapes."""
    return _ESCAPED_HAN.sub(lambda found: chr(int(found[1], 16)), text) if "\\u" in text else text


class Facts:
    """The facts in texts. Most of a window is the last call's, so each text is read once."""

    def __init__(self) -> None:
        self._known = Cache[str, frozenset[str]](32 * 2**20)

    def of(self, text: str) -> frozenset[str]:
        if (found := self._known.get(text)) is None:
            found = frozenset(map(_spelt_one_way, facts(_THOUSANDS.sub("", unescaped(text)))))
            self._known.put(text, found, len(text) + 200)
        return found

    def claimed(self, reply: Sequence[View]) -> set[str]:
        """The names of a call's arguments come from its schema, and are no claim."""
        texts = [*(view.text for view in reply), *(_KEY.sub(" ", c.arguments) for view in reply for c in view.calls)]
        return {fact for text in texts for fact in self.of(text)}

    def absent(self, wanted: Iterable[str], texts: Iterable[str]) -> set[str]:
        missing = set(wanted)
        for text in texts:
            if missing:
                missing = missing.difference(self.of(text))
        return missing


def usefulness(steps: Sequence[RecordedStep], known: Facts) -> Usefulness:
    claims = traced = 0
    for step in steps:
        claimed, cited = known.claimed(step.reply), {one for view in step.reply for one in _CITATION.findall(view.text)}
        sources = [step.prompt, *(view.all_text for view in step.messages if view.role != "assistant")] if cited else []
        claims += len(claimed) + len(cited)
        traced += len(claimed) - len(known.absent(claimed, step.texts()))
        traced += sum(any(citation in source for source in sources) for citation in cited)
    return Usefulness(claims, traced, round(sum(_wasted(steps))))


def _wasted(steps: Sequence[RecordedStep]) -> Iterator[float]:
    """For each step, the tokens of the lines and tools that neither its reply nor a later one drew on."""
    last_echo = {mark: at for at, step in enumerate(steps) for view in step.reply for mark in _marks(view.all_text)}
    last_call = {call.name: at for at, step in enumerate(steps) for view in step.reply for call in view.calls}
    lines: dict[str, list[tuple[int, int]]] = {}  # each line's size, and the last step that echoes it
    for at, step in enumerate(steps):
        total = _size(step.prompt) + sum(size for _, size in step.tools)
        idle = sum(size for name, size in step.tools if name and last_call.get(name, -1) < at)
        request = next((view for view in reversed(step.messages) if view.role == "user"), None)
        for view in step.messages:
            if (text := view.all_text) not in lines:
                lines[text] = [
                    (_size(line), max((last_echo.get(mark, -1) for mark in _marks(line)), default=-1))
                    for line in segments(_BETWEEN_RECORDS.sub("\n", text))
                ]
            total += _size(text)
            idle += 0 if view is request else sum(size for size, echo in lines[text] if echo < at)
        yield step.tokens * idle / (total or 1) if step.reply else 0


def _marks(text: str) -> set[str]:
    text = _THOUSANDS.sub("", _KEY.sub(" ", unescaped(text)))
    words = [word for word in _WORD.findall(text.lower()) if word not in STOPWORDS]
    phrases = map(" ".join, zip(words, words[1:], words[2:], strict=False))
    return {*map(_spelt_one_way, facts(text)), *phrases, *_FOUR_HAN.findall(text)}


def _spelt_one_way(fact: str) -> str:
    """1820.00 and 1820元 are 1820."""
    amount = _AMOUNT.fullmatch(fact)
    return fact.lower() if amount is None else ".".join(filter(None, amount.groups()))


def _size(text: str) -> int:
    """Bytes, of which a token takes about as many in Chinese as in English."""
    return len(text.encode(errors="replace"))
