"""The timeline: one account of the messages that have left the window, in their order and in their own words.

It is always drawn from the log, never from an earlier timeline, so it does not decay.
"""

from collections.abc import Sequence

from worktop.context.compaction import tuning
from worktop.context.compaction.events import Event
from worktop.context.compaction.parts import whole
from worktop.context.compaction.picker import Picker
from worktop.context.compaction.turns import by_claim, turns_of
from worktop.context.compaction.working_set import being_edited, standing
from worktop.context.compaction.worth import Worth
from worktop.context.compaction.writer import TimelineWriter
from worktop.context.inputs import ContextItem, PlanInput, size


def timeline(
    inputs: PlanInput,
    events: Sequence[Event],
    gaps: Sequence[range],
    shown: Sequence[ContextItem],
    limit: int,
    most: int,
) -> list[ContextItem]:
    """An item for each gap among the messages `shown`, which may include earlier items of the timeline.

    Together they take about `limit` tokens, and up to `most` where the user's words or the working set need them.
    """
    writer = TimelineWriter(inputs, events, gaps, shown)
    framing = writer.framing()
    picker = _choose(inputs, events, writer, shown, limit - framing, most - framing)
    while True:
        picked = picker.picked()
        items = writer.items(picked, int(limit * tuning.FILE_LISTS_SHARE) if picked else 0)
        if (over := size(items) - most) <= 0:
            return items
        if not picked:
            return writer.bare()
        picker.give_up(over)


def _choose(
    inputs: PlanInput,
    events: Sequence[Event],
    writer: TimelineWriter,
    shown: Sequence[ContextItem],
    limit: int,
    most: int,
) -> Picker:
    worth, present = Worth(events), {item.at for item in shown if item.whole}
    worth.shown(*(part for event in events if event.at in present for part in event.parts))
    worth.shown(*(whole(item.text) for item in shown if item.text))
    turns = turns_of(events)
    ranked = by_claim(turns)
    picker = Picker(writer.leaving, turns, worth, inputs.counter.text)
    in_view = {at for item in shown for at in (item.quotes if item.text else [item.at])}

    # 1. What the requests in view would mislead without, and the latest of those that leave.
    picker.add_context([turn for turn in turns if turn.request.at in in_view], most)
    picker.add_turns(ranked[: tuning.LATEST_TURNS], int(most * tuning.LATEST_TURNS_SHARE))
    # 2. The working set, and the proposal that the latest request answers.
    proposal = [reply for turn in turns[-2:-1] for reply in turn.replies[-1:]]
    picker.add_whole(proposal, min(picker.tokens + int(most * tuning.PROPOSAL_SHARE), most))
    picker.add_whole(standing(events), min(picker.tokens + int(most * tuning.WORKING_SET_SHARE), most))
    limit = min(max(limit, picker.tokens + limit // 2), most)
    # 3. The other turns. None may be left out of an addition for which there is space.
    appends = any(item.text and not item.refs for item in shown)
    share = int((most if appends else limit) * tuning.TURNS_SHARE)
    picker.add_turns(ranked, min(max(share, picker.tokens + share // 3), limit if share < limit else most))
    limit = min(max(limit, picker.tokens + limit // 3), most)
    # 4. What was done, the new version of what a cached item quotes, and the files that are being edited.
    picker.add_actions(min(picker.tokens + int(limit * tuning.ACTIONS_SHARE), limit))
    picker.add_whole((step for step in writer.outdating if step.output.fields or step.output.kind == "short"), limit)
    picker.add_whole(being_edited(events), min(picker.tokens + int(limit * tuning.EDITED_SHARE), limit))
    # 5. Whatever is worth most for its size, and more turns if that leaves space.
    picker.add_best(limit)
    picker.add_turns(ranked, limit)
    return picker
