"""The timeline: one account of the messages that have left the window, in their order and in their own words.

It is always drawn from the log, never from an earlier timeline, so it does not decay.
"""

from collections.abc import Sequence

from worktop.window.compaction import tuning
from worktop.window.compaction.choice import Choice
from worktop.window.compaction.events import Event
from worktop.window.compaction.parts import whole
from worktop.window.compaction.turns import turns_of
from worktop.window.compaction.working_set import being_edited, standing
from worktop.window.compaction.worth import Worth
from worktop.window.compaction.writer import Writer
from worktop.window.scene import Piece, Scene, size


def timeline(
    scene: Scene, events: Sequence[Event], gaps: Sequence[range], shown: Sequence[Piece], limit: int, most: int
) -> list[Piece]:
    """A piece for each gap among the messages `shown`, which may include earlier pieces of the timeline.

    Together they take about `limit` tokens, and up to `most` where the user's words or the working set need them.
    """
    writer = Writer(scene, events, gaps, shown)
    framing = writer.framing()
    choice = _choose(scene, events, writer, shown, limit - framing, most - framing)
    while True:
        picked = choice.picked()
        pieces = writer.pieces(picked, int(limit * tuning.FILE_LISTS_SHARE) if picked else 0)
        if (over := size(pieces) - most) <= 0:
            return pieces
        if not picked:
            return writer.bare()
        choice.give_up(over)


def _choose(
    scene: Scene, events: Sequence[Event], writer: Writer, shown: Sequence[Piece], limit: int, most: int
) -> Choice:
    worth, present = Worth(events), {piece.at for piece in shown if piece.whole}
    worth.shown(*(part for event in events if event.at in present for part in event.parts))
    worth.shown(*(whole(piece.text) for piece in shown if piece.text))
    turns = turns_of(events)
    choice = Choice(writer.leaving, turns, worth, scene.counter.text)
    in_view = {at for piece in shown for at in (piece.quotes if piece.text else [piece.at])}

    # 1. What the requests in view would mislead without, and the latest of those that leave.
    choice.add_context([turn for turn in turns if turn.request.at in in_view], most)
    choice.add_turns(turns[-tuning.LATEST_TURNS :], int(most * tuning.LATEST_TURNS_SHARE))
    # 2. The working set, and the proposal that the latest request answers.
    proposal = [reply for turn in turns[-2:-1] for reply in turn.replies[-1:]]
    choice.add_whole(proposal, min(choice.tokens + int(most * tuning.PROPOSAL_SHARE), most))
    choice.add_whole(standing(events), min(choice.tokens + int(most * tuning.WORKING_SET_SHARE), most))
    limit = min(max(limit, choice.tokens + limit // 2), most)
    # 3. The other turns. None may be left out of an addition for which there is space.
    appends = any(piece.text and not piece.refs for piece in shown)
    share = int((most if appends else limit) * tuning.TURNS_SHARE)
    choice.add_turns(turns, min(max(share, choice.tokens + share // 3), limit if share < limit else most))
    limit = min(max(limit, choice.tokens + limit // 3), most)
    # 4. What was done, the new version of what a cached piece quotes, and the files that are being edited.
    choice.add_actions(min(choice.tokens + int(limit * tuning.ACTIONS_SHARE), limit))
    choice.add_whole((step for step in writer.outdating if step.output.fields or step.output.kind == "short"), limit)
    choice.add_whole(being_edited(events), min(choice.tokens + int(limit * tuning.EDITED_SHARE), limit))
    # 5. Whatever is worth most for its size, and more turns if that leaves space.
    choice.add_best(limit)
    choice.add_turns(turns, limit)
    return choice
