"""What wrappers and rules see of a run."""

from typing import Any


class RunView:
    """A `Run` that can be read and not changed."""

    __slots__ = ("_run",)
    _WRITERS = ("update", "spend", "ask", "reply")

    def __init__(self, run: object) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        if name in self._WRITERS or name.startswith("_"):
            raise AttributeError(
                f"A wrapper changes only its call, and has no run.{name}. Use a hook to change the run."
            )
        return getattr(self._run, name)
