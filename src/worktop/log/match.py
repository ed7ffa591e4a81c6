"""Finding how much of a given history a log already knows."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from worktop.context.history import Entry
from worktop.context.render import messages_of, within_turns
from worktop.errors import LimitExceeded
from worktop.formats import Format, Json, Message
from worktop.formats.message import MAX_MESSAGES, identity, plain_copy
from worktop.log.log import Branch, Log
from worktop.log.memories import HEADING


def differences(first: Sequence[Any], second: Sequence[Any]) -> Iterator[int]:
    """The places where the two have unequal items."""
    return (at for at, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)


def common_prefix(first: Sequence[Any], second: Sequence[Any]) -> int:
    if first == second[: len(first)]:
        return len(first)
    return next(differences(first, second), min(len(first), len(second)))


class GivenHistory(NamedTuple):
    """A caller's history, read once."""

    given: list[Json]
    """As plain dicts that are not the log's own, and so may be handed back."""
    candidate: Branch | None
    """The branch that it most likely follows."""
    shared: int
    """How many messages it shares with `candidate`."""
    rest: list[Message]

    def message(self, at: int) -> Message:
        if self.candidate and at < self.shared:
            return self.candidate.entries[at].original
        return self.rest[at - self.shared]

    def skips_a_call(self) -> bool:
        """Whether the model has replied more than once since `candidate`, most likely through another worker."""
        return sum(reply for reply, _ in groupby(message.view.role == "assistant" for message in self.rest)) > 1

    def hashes(self) -> list[bytes]:
        known = self.candidate.entries[: self.shared] if self.candidate else []
        return [entry.original.hash for entry in known] + [message.hash for message in self.rest]


class Reader:
    """Copies and checks a request's messages, each at most once. `offset` numbers them in errors."""

    def __init__(self, fmt: Format, items: Sequence[Any], offset: int) -> None:
        if len(items) > MAX_MESSAGES:
            raise LimitExceeded(f"{fmt.field}: {len(items):,} messages is over the limit of {MAX_MESSAGES:,}.")
        self.fmt, self.items, self.offset = fmt, items, offset
        self._given = list(items)
        self._copies: dict[int, Message] = {}

    def copy(self, at: int) -> Message:
        if at not in self._copies:
            item = self.items[at]
            self._copies[at] = Message.copy_of(self.fmt, item, f"{self.fmt.field}[{self.offset + at}]")
            if item != self._copies[at].raw:  # it is, or holds, an SDK's object
                self._given[at] = plain_copy(self._copies[at].raw, "")
        return self._copies[at]

    def read(self, candidate: Branch | None) -> GivenHistory:
        """Messages that equal those of `candidate` cost one comparison and no more."""
        if candidate is None or candidate.config.api != self.fmt.api:
            return GivenHistory(self._given, None, 0, self._from(0))
        # Without a session, a rival may be adding to the candidate.
        shared = min(len(candidate.seen), len(self.items))
        for at in differences(self._given[:shared], candidate.seen):
            if self.copy(at).hash != candidate.entries[at].original.hash:
                shared = at
                break
            candidate.seen[at] = self.copy(at).raw
        return _unfitted(self.fmt, GivenHistory(self._given, candidate, shared, self._from(shared)), candidate)

    def _from(self, start: int) -> list[Message]:
        return [self.copy(at) for at in range(start, len(self.items))]


def _unfitted(fmt: Format, history: GivenHistory, branch: Branch) -> GivenHistory:
    """A client that feeds a fitted request back as its history means the conversation that it stood for."""
    items = branch.items
    first = next((at for at, item in enumerate(items) if item.text or item.edit), None)
    if first is None or history.shared > first:
        return history
    entries = list(branch.entries)
    originals, end = [entry.original.raw for entry in entries], 0
    shown = within_turns(fmt, items, [messages_of(fmt, item, entries, originals) for item in items])
    for item, messages in zip(items, shown, strict=True):
        spellings = [messages]
        if item.text is None and entries[item.at].message is not entries[item.at].original:
            raw = originals[item.at]  # it may have been sent before it was retracted
            spellings.append(fmt.apply(raw, item.edit) if item.edit else [raw])
        if item.text == HEADING and end < len(history.given) and history.message(end).view.text.startswith(HEADING):
            spellings.append([history.message(end).raw])  # another worker wrote this note
        sent = next((sent for sent in spellings if _repeats(history, sent, end)), None)
        if sent is None:
            return history
        end += len(sent)
    new = [history.message(at) for at in range(end, len(history.given))]
    return GivenHistory(originals + history.given[end:], branch, len(originals), new)


def _repeats(history: GivenHistory, sent: list[Json], start: int) -> bool:
    return start + len(sent) <= len(history.given) and all(
        identity(message) == history.message(at).hash for at, message in enumerate(sent, start)
    )


class Match(NamedTuple):
    base: Branch | None
    shared: int
    entries: list[Entry]
    """The whole history. Those with a number past the log's last are drafts, not yet in it."""
    time: float


def match(log: Log, history: GivenHistory, fmt: Format, now: float) -> Match:
    """The history as entries of `log`, and the branch that it has most in common with."""
    candidate = history.candidate
    if candidate and log.branches.get(candidate.id) is candidate:
        entries = log.entries_for(candidate.entries[: history.shared], history.rest, now)
    else:
        entries = log.entries_for([], map(history.message, range(len(history.given))), now)

    def overlap(branch: Branch) -> tuple[int, bool]:
        shared = common_prefix(branch.entries, entries)
        return shared, shared == len(branch.entries)

    rivals = [branch for branch in reversed(log.branches.values()) if branch.config.api == fmt.api]
    base = max(rivals, key=overlap, default=None)  # the latest wins a tie
    return Match(base, overlap(base)[0] if base else 0, entries, now)
