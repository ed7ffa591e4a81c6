"""Everything that worktop raises on purpose. Each message names the cause and what to do about it."""


class WorktopError(Exception):
    """The base of all of worktop's errors."""


class InvalidInput(WorktopError, ValueError):
    """A request, file or argument is malformed. Nothing was stored."""


class LimitExceeded(InvalidInput):
    """The input is past a stated limit of size or nesting. Nothing was stored."""


class SettingsError(WorktopError, ValueError):
    """A setting is misspelt, out of range or missing."""


class DoesNotFit(WorktopError):
    """A part of the request that cannot be shrunk is larger than the room for it."""

    def __init__(self, part: str, needed: int, available: int, remedy: str) -> None:
        super().__init__(part, needed, available, remedy)
        self.part, self.needed, self.available, self.remedy = part, needed, available, remedy

    def __str__(self) -> str:
        room = max(self.available, 0)
        return f"No room for {self.part}: {self.needed:,} tokens are needed and {room:,} are left. {self.remedy}"


class NotFound(WorktopError, LookupError):
    """No such session, handle or document is within this caller's reach."""


class StoreError(WorktopError):
    """The store cannot be opened, read or written."""


class StoreUnavailable(StoreError):
    """The store is down, busy or full. The same call can be tried again."""


class SessionBusy(WorktopError):
    """Another run holds the session, or has taken it over from this one."""


class RunFailed(WorktopError):
    """An agent's run ended without an answer. The session's history is valid, and the next run can go on from it."""


class IncompleteReply(RunFailed):
    """The model's reply was cut off, refused or filtered. None of its calls ran, and it was not stored."""

    def __init__(self, message: str, reason: str, text: str) -> None:
        super().__init__(message, reason, text)
        self.reason, self.text = reason, text

    def __str__(self) -> str:
        return str(self.args[0])


class MissingExtra(WorktopError, ImportError):
    """A feature needs a package that the base install leaves out."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra. In a clone of worktop, run: pip install ".[{extra}]"')
