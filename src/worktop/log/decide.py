"""From a log and a request to the record of the call: the plan, written as a change to the last one."""

from collections.abc import Sequence

from worktop.log.log import Branch, Log
from worktop.log.match import Match, common_prefix
from worktop.log.records import CallRecord, Frame, RetractionRecord
from worktop.window.extend import Prior
from worktop.window.plan import Plan
from worktop.window.scene import Piece


def prior_of(log: Log, match: Match, frame: Frame) -> Prior:
    base = match.base
    if base is None:
        # Reasoning in a history that we have not seen is taken to be sound, but our own retractions edit it.
        return Prior(outdated="a message was retracted" if retracted_since(log, 0) else None)
    outdated = None
    if base.frame.counted_by != frame.counted_by:
        outdated = "the model changed"
    elif retracted_since(log, base.events) or any(e.message is not e.original for e in match.entries[match.shared :]):
        outdated = "a message was retracted"
    elif _pin_is_missing(log, base):
        outdated = "a message was pinned"
    return Prior(base.pieces, base.entries, match.shared, base.rewritten_at, outdated, _reframed(base.frame, frame))


def retracted_since(log: Log, since: int) -> set[int]:
    """The numbers of the messages retracted after the log's first `since` events."""
    return {record.number for record in log.events[since:] if isinstance(record, RetractionRecord)}


def _pin_is_missing(log: Log, base: Branch) -> bool:
    pinned = log.pins.intersection(record.number for record in log.events[base.events :])
    if not pinned:
        return False
    return bool(pinned.difference(base.entries[piece.at].number for piece in base.pieces if piece.whole))


def _reframed(before: Frame, after: Frame) -> str | None:
    changed = [
        name
        for name, differs in (
            ("model", before.model != after.model),
            ("tools", before.tools != after.tools),
            ("system prompt", before.system != after.system),
        )
        if differs
    ]
    return f"the {' and '.join(changed)} changed" if changed else None


def record_of(source: Log, target: Log, match: Match, frame: Frame, plan: Plan) -> CallRecord:
    """The history was matched in `source`. If it is to be stored in another log, it is stored whole."""
    base = match.base if target is source else None
    shared = match.shared if base else 0
    reused = common_prefix(base.pieces, plan.pieces) if base else 0
    return CallRecord(
        match.time,
        base.id if base else None,
        shared,
        list(map(target.stored, match.entries[shared:])),
        reused,
        plan.pieces[reused:],
        _cached(source, match, frame, plan.pieces),
        None if base and base.frame == frame else frame,
        rewrite=plan.rewrite,
    )


def _cached(log: Log, match: Match, frame: Frame, pieces: Sequence[Piece]) -> int | None:
    if match.base is None or _reframed(match.base.frame, frame):
        return None
    edited, count = retracted_since(log, match.base.events), 0
    for old, new in zip(match.base.pieces, pieces, strict=False):
        if old is not new and (old.text, old.form) != (new.text, new.form):
            break
        if new.text is None and (old.at != new.at or new.at >= match.shared or match.entries[new.at].number in edited):
            break
        count += 1
    return count
