"""One conversation's log: reading it, pinning and retracting its messages, exporting and deleting it."""

import copy
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from worktop.context.attachments import attachments_of
from worktop.context.history import Entry
from worktop.errors import InvalidInput, NotFound, StoreUnavailable
from worktop.formats import FORMATS, Json, Message, View
from worktop.formats.base import expect
from worktop.log.log import Branch, Log
from worktop.log.logs import UNNAMED, Logs
from worktop.log.records import CallRecord, PinRecord, RequestConfig, RetractionRecord, RunRecord, decode
from worktop.report import Report, report_of, usage_in
from worktop.stores import Cursor, Key
from worktop.text import well_formed

PAGE_SIZE = 8_000  # characters

_HANDLE = re.compile(r"#?(\d{1,9})(?:\.(\d{1,9})|-#?(\d{1,9}))?")


class Page(str):
    """A page of an original's text, which knows its place."""

    number: int
    pages: int
    attachments: list[Json]
    """The message's images, files and audio, as the provider's content parts. A range has none."""


class VisibleHistory(NamedTuple):
    """All that one call presented. Without a name, the history is the caller's only proof, so it sees only this."""

    entries: Sequence[Entry]
    config: RequestConfig
    epoch: str
    """It sees nothing once the log is deleted."""


class Session:
    """Get one from `Engine.session` or `Fitted.session`.

    A message is named by its handle, such as "#12", or given as it stands in the history. "#12.2" is the second result
    of a message that holds several.
    """

    def __init__(self, logs: Logs, key: Key, clock: Callable[[], float], visible: VisibleHistory | None = None) -> None:
        self._logs, self._key, self._clock = logs, key, clock
        self._visible = visible

    @property
    def id(self) -> str:
        return self._key.session

    @property
    def user(self) -> str | None:
        return self._key.user or None

    def __repr__(self) -> str:
        return f"Session({self.id!r}, user={self.user!r})"

    def messages(self) -> list[Json]:
        """The current branch as it was given, after the latest system messages."""
        log = self._log()
        with log.lock:
            branch = self._branch(log)
            system = json.loads(log.blobs[branch.config.system])[0] if branch else []
            return [*system, *copy.deepcopy([entry.original.raw for entry in self._entries(log)])]

    def exists(self) -> bool:
        return self._log().cursor.length > 0

    def views(self) -> list[View]:
        """The current branch in no provider's format: roles, texts, calls and results, less what was retracted."""
        return [entry.view for entry in self._entries(self._log())]

    def state(self) -> Json:
        """What an agent's tools and hooks have stored."""
        state: Json = {}
        for record, _ in list(self._log().records):
            for change in record.state if isinstance(record, RunRecord) else ():
                change.apply(state)
        return state

    def handles(self) -> list[str]:
        """Of the current branch's messages, the leading system messages aside."""
        return [entry.handle() for entry in self._entries(self._log())]

    def report(self, call: int) -> Report:
        """Of an earlier call, by its number from 1."""
        log, unstored = Log(self._key), dict(self._log().usage)
        records = list(map(decode, self._logs.store.read(self._key, Cursor())[1]))
        for record in records:
            log.apply(record)
            if isinstance(record, CallRecord) and log.calls == call and log.head:
                return report_of(self.id, call, record, log.head, (usage_in(records) | unstored).get(call))
        raise NotFound(f"Session {self.id!r} has no call {call}.")

    def read(self, handle: str, page: int = 1, size: int = PAGE_SIZE) -> Page:
        """The original text behind a handle, or behind a range such as "#3-#40", in pages of `size` characters."""
        log = self._log()
        number, result, last = _parse(handle)
        if last is None:
            entry = self._entry(log, number, result)
            text, attachments = _original(entry, result), attachments_of(entry, result)
        else:
            entries, attachments = self._entries(log), []
            start, end = (_place(entries, self._entry(log, one)) for one in (number, last))
            shown = (entry for entry in entries[start : end + 1] if None not in entry.retracted)
            text = "\n\n".join(f"{entry.handle()} {entry.view.role}: {_text(entry)}" for entry in shown)
        page, size = expect(page, int, "page"), expect(size, int, "size")
        pages = max(math.ceil(len(text) / max(size, 1)), 1)
        if size < 1 or not 1 <= page <= pages:
            raise InvalidInput(f"{handle} has pages 1 to {pages} of {size} characters; there is no page {page}.")
        found = Page(text[(page - 1) * size : page * size])
        found.number, found.pages, found.attachments = page, pages, attachments
        return found

    def pin(self, message: str | Mapping[str, Any] | None = None, *, call_id: str | None = None) -> None:
        """Show a message whole in every window from now on, with its exchange."""
        self._append_event(message, call_id, lambda entry, _: PinRecord(self._clock(), entry.number, True))

    def unpin(self, message: str | Mapping[str, Any] | None = None, *, call_id: str | None = None) -> None:
        self._append_event(message, call_id, lambda entry, _: PinRecord(self._clock(), entry.number, False))

    def retract(
        self,
        message: str | Mapping[str, Any] | None = None,
        *,
        call_id: str | None = None,
        correction: str | None = None,
    ) -> None:
        """Keep a message, or the latest result of a call, out of every later window; or show `correction` instead."""
        text = expect(correction or "", str, "correction")

        def record(entry: Entry, result: int | None) -> RetractionRecord:
            view = entry.view
            if not (view.text or view.calls or view.results or view.attachments):
                raise InvalidInput(f"{entry.handle()} has no text, call or result to retract.")
            if result is None and len(view.results) == 1 and not view.text:
                result = 0
            if correction and result is None and not view.text and (view.results or view.calls):
                raise InvalidInput(f"{entry.handle()} has no text of its own to correct. Name one result by call_id=.")
            return RetractionRecord(self._clock(), entry.number, result, well_formed(text) if text else None)

        self._append_event(message, call_id, record)

    def export(self) -> Json:
        """The latest request as it was given, with the rest of the log under "worktop"."""
        log = self._log()
        with log.lock:
            if (head := self._branch(log)) is None:
                raise NotFound(f"There is no session {self.id!r}" + (f" for user {self.user!r}." if self.user else "."))
            config, fmt, current = head.config, FORMATS[head.config.api], self._entries(log)
            fields = {
                fmt.system_field or "system": json.loads(log.blobs[config.system])[1],
                "tools": json.loads(log.blobs[config.tools]),
            }
            others = set(log.entries) - {entry.number for entry in current} if self._visible is None else set()
            return {
                "model": config.model,
                **json.loads(log.blobs[config.options]),
                **{name: value for name, value in fields.items() if value},
                fmt.field: self.messages(),
                "worktop": {
                    "session": self.id,
                    "user": self.user,
                    "api": config.api,
                    "handles": [entry.handle() for entry in current],
                    "other_branches": {f"#{n}": copy.deepcopy(log.entries[n].original.raw) for n in sorted(others)},
                    **({"state": self.state()} if log.conversation else {}),
                    "pins": [f"#{number}" for number in sorted(log.pins)],
                    "retractions": [msgspec.structs.asdict(r) for r in log.events if isinstance(r, RetractionRecord)],
                },
            }

    def delete(self) -> bool:
        """Erase the session with all that derives from it. Returns whether there was one."""
        return self._logs.delete(self._key)

    def _log(self) -> Log:
        return self._logs.open(self._key, fresh=True)

    def _branch(self, log: Log) -> Branch | VisibleHistory | None:
        if self._visible is None:
            return log.head
        return self._visible if self._visible.epoch == log.cursor.epoch else None

    def _entries(self, log: Log) -> list[Entry]:
        with log.lock:
            branch = log.conversation or self._branch(log)
            return list(branch.entries) if branch else []

    def _entry(self, log: Log, number: int, result: int | None = None) -> Entry:
        entry = log.entries.get(number)
        if entry is None or (self._visible and all(one.number != number for one in self._entries(log))):
            raise NotFound(f"There is no message #{number} in this conversation.")
        if result is not None and not 0 <= result < len(entry.view.results):
            raise NotFound(f"Message #{number} has no result {result + 1}.")
        return entry

    def _append_event(
        self,
        message: str | Mapping[str, Any] | None,
        call_id: str | None,
        record: Callable[[Entry, int | None], PinRecord | RetractionRecord],
    ) -> None:
        if self.id.startswith(UNNAMED):
            raise InvalidInput("Pins and retraction need a named session. Pass session= to fit.")
        log = self._log()
        with log.lock:
            while not self._logs.append(log, event := record(*self._named(log, message, call_id))):
                pass
        if isinstance(event, RetractionRecord):
            self._logs.forget(self._key, event.number)
            with suppress(StoreUnavailable):  # the retraction stands, and the log keeps its text anyway
                self._logs.scrub()  # on SQLite this waits for the disk, so a power cut cannot undo it

    def _named(
        self, log: Log, message: str | Mapping[str, Any] | None, call_id: str | None
    ) -> tuple[Entry, int | None]:
        if (message is None) == (call_id is None):
            raise InvalidInput("Give either a handle or message, or call_id=.")
        if isinstance(message, str):
            number, result, last = _parse(message)
            if last is not None:
                raise InvalidInput(f"Name one message, not the range {message}.")
            return self._entry(log, number, result), result
        content_hash = None
        if log.head and message is not None:
            content_hash = Message.copy_of(FORMATS[log.head.config.api], message, "message").hash
        for entry in (*reversed(self._entries(log)), *reversed(log.entries.values())):
            if entry.original.hash == content_hash:
                return entry, None
            for index, answer in enumerate(entry.view.results):
                if answer.call_id == call_id:
                    return entry, index
        wanted = f"result for call {call_id!r}" if call_id else "such message"
        raise NotFound(f"Session {self.id!r} has no {wanted}. A message enters the log when it is first fitted.")


def _parse(handle: str) -> tuple[int, int | None, int | None]:
    """The message's number, the result's index, and the last number of a range."""
    if not (parts := _HANDLE.fullmatch(str(handle).strip())):
        raise InvalidInput(f'{str(handle)[:40]!r} is not a handle. Handles look like "#12", "#12.2" or "#3-#40".')
    return int(parts[1]), int(parts[2]) - 1 if parts[2] else None, int(parts[3]) if parts[3] else None


def _place(entries: list[Entry], entry: Entry) -> int:
    places = {one.number: at for at, one in enumerate(entries)}
    if entry.number not in places:
        raise NotFound(f"{entry.handle()} is on another branch. Read it by itself.")
    return places[entry.number]


def _original(entry: Entry, result: int | None) -> str:
    if entry.retracted & {None, result} or (len(entry.view.results) == 1 and entry.retracted):
        raise NotFound(f"{entry.handle(result)} was retracted.")
    return _text(entry, result)


def _text(entry: Entry, result: int | None = None) -> str:
    view, attached = entry.view, attachments_of(entry, result)
    texts = [*(r.text for r in view.results), view.text, *(f"{call.name} {call.arguments}" for call in view.calls)]
    unknown_blocks = view.attachments and not attachments_of(entry) and not entry.retracted
    if unknown_blocks or not (view.results or view.attachments or any(texts)):
        return json.dumps(entry.message.raw, ensure_ascii=False)  # only the provider's JSON holds all of it
    kinds = ("image" if "image" in part["type"] else "file" for part in attached)
    marks = [f"[{kind} attached to {entry.handle(result)}]" for kind in kinds]
    return "\n".join(filter(None, [*(texts if result is None else [texts[result]]), *marks]))
