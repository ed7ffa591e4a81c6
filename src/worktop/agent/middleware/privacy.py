"""Keeping personal data away from the model, the log and the stream."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from worktop.agent.calls import AskModel, Jump, Middleware, ModelCall, RunTool
from worktop.agent.models import Reply
from worktop.agent.run import Run
from worktop.agent.tools import ToolCall, ToolError, ToolResult
from worktop.errors import SettingsError
from worktop.formats.content import is_text

# Digits bound a number, not \b: to a regular expression, a Chinese character is part of a word.
PATTERNS = {
    "email": r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]++@(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}",
    "id_number": r"(?<!\d)[1-9]\d{5} ?(?:18|19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01]) ?\d{3}[\dXx](?!\d)",
    "card": r"(?<!\d)(?=[3-6]|2[2-7])(?:\d{15,19}|\d{4}(?:[ -]\d{4}){3}(?:[ -]\d{3})?|\d{4}[ -]\d{6}[ -]\d{5})(?!\d)",
    "phone": r"(?<!\d)(?:(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}|0\d{2,3}-\d{7,8}|\d{3}-\d{3}-\d{4}"
    r"|\+[1-9](?:[ -]?\d){8,13})(?!\d)",
}
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x3000: 0x20}  # as a Chinese keyboard types
_UNFINISHED = re.compile(r"(?:[A-Za-z0-9._%+@-]| (?=\d))*")  # matched against reversed text


class Scrubber:
    def __init__(self, patterns: Mapping[str, str], mask: bool) -> None:
        self._patterns, self._mask = {kind: re.compile(pattern) for kind, pattern in patterns.items()}, mask
        self._own = any(PATTERNS.get(kind) != pattern for kind, pattern in patterns.items())

    def text(self, text: str) -> str:
        for kind, pattern in self._patterns.items():
            parts, end = [], 0
            for found in pattern.finditer(text.translate(_NARROW)):
                if kind != "card" or _is_card(found[0]):
                    parts += [text[end : found.start()], self._stand_in(kind, found[0])]
                    end = found.end()
            text = "".join([*parts, text[end:]])
        return text

    def _stand_in(self, kind: str, found: str) -> str:
        if not self._mask:
            return f"[{kind.upper()}]"
        if kind == "email":
            return f"{found[0]}***{found[found.index('@') :]}"
        shown = min(4, len(found) // 2)
        return "*" * (len(found) - shown) + found[len(found) - shown :]

    def value(self, value: Any) -> Any:
        """Any JSON. A phone number may come as a number."""
        if isinstance(value, dict):
            return {self.text(key): self.value(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        if isinstance(value, str | int) and (clean := self.text(str(value))) != str(value):
            return clean
        return value

    def arguments(self, arguments: str) -> str:
        try:
            given = json.loads(arguments)
        except ValueError, RecursionError:
            return self.text(arguments)
        clean = self.value(given)
        return arguments if clean == given else json.dumps(clean, ensure_ascii=False)

    def settled(self, text: str) -> int:
        """How much of a stream so far can be scrubbed, whatever comes next. A user's pattern may span a whole line."""
        if self._own:
            return text.rfind("\n") + 1
        unfinished = _UNFINISHED.match(text.translate(_NARROW)[::-1])
        return len(text) - (unfinished.end() if unfinished else 0)


class ScrubbedStream:
    def __init__(self, scrubber: Scrubber, on_text: Callable[[str], None]) -> None:
        self._scrubber, self._on_text, self._held = scrubber, on_text, ""

    def __call__(self, text: str) -> None:
        self._held += text
        if self._scrubber.settled(text):  # else all that is held is still unfinished, and need not be read again
            self._pass(self._scrubber.settled(self._held))

    def flush(self) -> None:
        self._pass(len(self._held))

    def _pass(self, length: int) -> None:
        ready, self._held = self._held[:length], self._held[length:]
        if ready:
            self._on_text(self._scrubber.text(ready))


def _is_card(number: str) -> bool:
    """By Luhn's checksum, so that most order numbers are left alone."""
    return _luhn(number) or (len(number) == len("0000 0000 0000 0000 000") and _luhn(number[:-4]))  # with its code


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(re.findall(r"\d", number))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def pii(
    action: Literal["block", "redact", "mask"] = "redact",
    kinds: Collection[str] = tuple(PATTERNS),
    *,
    patterns: Mapping[str, str] | None = None,
    message: str = "Please leave out personal details, such as ID, card or phone numbers.",
) -> Middleware:
    """Scrub the input, replies, streams, tool arguments and tool results. It goes ahead of other middleware.

    "block" turns an input away with `message`, and redacts the rest. `patterns` adds kinds, as regular expressions.
    """
    if action not in ("block", "redact", "mask") or not set(kinds) <= PATTERNS.keys():
        raise SettingsError(f"pii: the actions are block, redact and mask, and the kinds {', '.join(PATTERNS)}.")
    chosen = {kind: pattern for kind, pattern in PATTERNS.items() if kind in kinds}
    scrubber = Scrubber(chosen | dict(patterns or {}), mask=action == "mask")

    async def before_run(run: Run) -> Jump | None:
        given = run.input
        if isinstance(given, list):
            run.input = [part | {"text": scrubber.text(part["text"])} if is_text(part) else part for part in given]
        elif given:
            run.input = scrubber.text(given)
        if action == "block" and run.input != given:
            run.input = None
            return Jump("end", message)
        return None

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        stream = ScrubbedStream(scrubber, call.on_text) if call.on_text else None
        reply = await proceed(call.replace(on_text=stream))
        if stream:
            stream.flush()
        return reply.edit(scrubber.text, scrubber.arguments)

    async def wrap_tool(call: ToolCall, proceed: RunTool) -> ToolResult:
        try:
            result = await proceed(call)
        except ToolError as error:
            raise ToolError(scrubber.text(str(error))) from None
        return result.replace(text=scrubber.text(result.text))

    return Middleware(before_run=before_run, wrap_model=wrap_model, wrap_tool=wrap_tool, first=True)
