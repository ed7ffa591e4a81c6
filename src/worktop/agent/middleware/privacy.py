"""Keeping personal data away from the model, the log and the stream."""

from collections.abc import Collection, Mapping
from typing import Literal

from worktop.agent.calls import AskModel, Jump, Middleware, ModelCall, RunTool, ToolCall, ToolResult
from worktop.agent.middleware.personal import PATTERNS, ScrubbedStream, Scrubber
from worktop.agent.models import Reply
from worktop.agent.run import Run
from worktop.agent.tools import ToolError
from worktop.errors import SettingsError
from worktop.wire.content import is_text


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
