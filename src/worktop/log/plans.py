"""From a log and a request to the record of the call: the plan, written as a change to the last one."""

from collections.abc import Sequence

from worktop.context.extend import PreviousPlan
from worktop.context.inputs import ContextItem
from worktop.context.plan import Plan
from worktop.log.log import Branch, Log
from worktop.log.match import Match, common_prefix
from worktop.log.records import CallRecord, RequestConfig, RetractionRecord


def previous_plan(log: Log, match: Match, config: RequestConfig) -> PreviousPlan:
    base = match.base
    if base is None:
        # Reasoning in a history that we have not seen is taken to be sound, but our own retractions edit it.
        return PreviousPlan(outdated="a message was retracted" if retracted_since(log, 0) else None)
    outdated = None
    if base.config.counted_by != config.counted_by:
        outdated = "the model changed"
    elif retracted_since(log, base.events) or any(e.message is not e.original for e in match.entries[match.shared :]):
        outdated = "a message was retracted"
    elif _pin_is_missing(log, base):
        outdated = "a message was pinned"
    return PreviousPlan(
        base.items, base.entries, match.shared, base.rewritten_at, outdated, _prefix_changed(base.config, config)
    )


def retracted_since(log: Log, since: int) -> set[int]:
    """The numbers of the messages retracted after the log's first `since` events."""
    return {record.number for record in log.events[since:] if isinstance(record, RetractionRecord)}


def _pin_is_missing(log: Log, base: Branch) -> bool:
    pinned = log.pins.intersection(record.number for record in log.events[base.events :])
    if not pinned:
        return False
    return bool(pinned.difference(base.entries[item.at].number for item in base.items if item.whole))


def _prefix_changed(before: RequestConfig, after: RequestConfig) -> str | None:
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


def record_of(source: Log, target: Log, match: Match, config: RequestConfig, plan: Plan) -> CallRecord:
    """The history was matched in `source`. If it is to be stored in another log, it is stored whole."""
    base = match.base if target is source else None
    shared = match.shared if base else 0
    reused = common_prefix(base.items, plan.items) if base else 0
    return CallRecord(
        match.time,
        base.id if base else None,
        shared,
        list(map(target.stored, match.entries[shared:])),
        reused,
        plan.items[reused:],
        _cached(source, match, config, plan.items),
        None if base and base.config == config else config,
        rewrite=plan.rewrite,
    )


def _cached(log: Log, match: Match, config: RequestConfig, items: Sequence[ContextItem]) -> int | None:
    if match.base is None or _prefix_changed(match.base.config, config):
        return None
    edited, count = retracted_since(log, match.base.events), 0
    for old, new in zip(match.base.items, items, strict=False):
        if old is not new and (old.text, old.edit) != (new.text, new.edit):
            break
        if new.text is None and (old.at != new.at or new.at >= match.shared or match.entries[new.at].number in edited):
            break
        count += 1
    return count
