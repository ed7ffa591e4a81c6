"""A model for tests: it says what it is told to, and keeps what it was sent."""

from collections import deque
from dataclasses import replace
from typing import Any

from worktop.agent.models import Model, OnText, Reply
from worktop.errors import RunFailed
from worktop.formats import FORMATS, Json

FRAGMENT = 5  # characters in each piece of a stream


class ScriptedModel(Model):
    """Answers each request with the next of `script`, and then with `default`.

    A step is a text, a call such as `("search", {"city": "Oslo"})`, a list of calls, a `Reply`, an exception to
    raise, or a function from the request to one of those.
    """

    assumed_window = 128_000

    def __init__(self, *script: Any, default: Any = None, name: str = "openai:scripted", **options: Any) -> None:
        super().__init__(name, **options)
        self.script, self.default = deque(script), default
        self.requests: list[Json] = []
        """As a provider would have received them."""

    async def complete(self, request: Json, on_text: OnText | None = None) -> Reply:
        self.requests.append(request)
        step = self.script.popleft() if self.script else self.default
        step = step(request) if callable(step) else step
        if step is None:
            raise RunFailed(f"The script has no reply to request {len(self.requests)}. Add a step, or default=.")
        if isinstance(step, BaseException):
            raise step
        if not isinstance(step, Reply):
            step = Reply.of(step) if isinstance(step, str) else Reply.of("", step if isinstance(step, list) else [step])
        if on_text:
            for at in range(0, len(step.text), FRAGMENT):
                on_text(step.text[at : at + FRAGMENT])
        return replace(step, api=self.api, messages=list(self.fmt.translate(step.messages, FORMATS[step.api])))
