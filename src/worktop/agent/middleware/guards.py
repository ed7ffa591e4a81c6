"""Turning a message away before it is stored or sent."""

import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any

from worktop.agent import bridge
from worktop.agent.calls import Jump, Middleware
from worktop.agent.run import Run


def input_guard(
    check: Callable[[Run], Any] | None = None,
    *,
    phrases: Collection[str] = (),
    longest: int | None = None,
    message: str = "I cannot help with that message.",
) -> Middleware:
    """Answer with `message` if the input is over `longest` characters, has one of `phrases`, or fails `check(run)`.

    Phrases match whatever the case, width and spacing. `check` is plain or async, and returns true to let it pass.
    """
    banned = [_plain(phrase) for phrase in ([phrases] if isinstance(phrases, str) else phrases)]

    async def passes(run: Run) -> bool:
        if longest is not None and len(run.text) > longest:
            return False
        if banned and any(map(_plain(run.text).__contains__, banned)):
            return False
        return check is None or bool(await bridge.invoke(check, run))

    async def before_run(run: Run) -> Jump | None:
        if run.input is None or await passes(run):
            return None
        run.input = None
        return Jump("end", message)

    return Middleware(before_run=before_run)


def _plain(text: str) -> str:
    return re.sub(r"[\s\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())
