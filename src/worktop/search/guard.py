"""Calls to models that may be slow or broken, which a search must outlive."""

import contextvars
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from worktop.background import BackgroundRunner
from worktop.errors import WorktopError

TextModel = Callable[[str], str]
"""A language model: a prompt in, its answer out."""

_REST_SECONDS = 30


class Unavailable(WorktopError):
    """An embedder, reranker, retriever or model gave no usable answer in time."""


class Results[T](list[T]):
    """What a search found, best first."""

    def __init__(self, found: Iterable[T] = (), warnings: Iterable[str] = ()) -> None:
        super().__init__(found)
        self.warnings = list(dict.fromkeys(warnings))
        """What the search had to do without, in sentences for the report."""


class Watchdog:
    """Limits the wait for one part. While a call hangs, later ones fail at once rather than each wait in turn."""

    def __init__(self, part: str, timeout: float) -> None:
        self._part, self._timeout, self._runner = part, timeout, BackgroundRunner("model")
        self._overdue: tuple[Future[Any], float] | None = None
        self._given_up: Future[Any] = Future()

    def give_up(self) -> None:
        """End every wait now, and start no more calls."""
        if not self._given_up.done():
            self._given_up.set_result(None)

    def call[T](self, work: Callable[[], T]) -> T:
        late = Unavailable(f"The {self._part} took more than {self._timeout:g} s")
        resting = self._overdue and not self._overdue[0].done() and time.monotonic() < self._overdue[1]
        if resting or self._given_up.done():
            raise late
        future = self._runner.submit(partial(contextvars.copy_context().run, work))
        if future not in wait([future, self._given_up], self._timeout, FIRST_COMPLETED).done:
            self._overdue = future, time.monotonic() + _REST_SECONDS
            raise late
        try:
            return future.result()
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise Unavailable(f"The {self._part} failed ({type(error).__name__}: {cause})") from error


@contextmanager
def falling_back(warnings: list[str], instead: str) -> Iterator[None]:
    """Leave the block if a guarded call fails, and add a warning that says what was done instead."""
    try:
        yield
    except Unavailable as error:
        warnings.append(f"{error}, so {instead}.")


def without_reasoning(reply: str) -> str:
    """Some models put their reasoning before the answer. One that is cut off in it has given none."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()


def listed[T](model: TextModel, prompt: str, item: type[T]) -> list[T]:
    """The JSON array in the model's answer, whatever fence or remark surrounds it."""
    text = without_reasoning(model(prompt))
    return [msgspec.convert(row, item) for row in msgspec.json.decode(text[text.find("[") : text.rfind("]") + 1])]
