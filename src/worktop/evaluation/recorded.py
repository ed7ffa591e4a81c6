"""Recorded cases. No model is asked: the checks are on the windows, and the replies are the recorded ones."""

from collections.abc import Iterator, Sequence

from worktop.errors import InvalidInput, WorktopError
from worktop.evaluation.conversations import Conversation, read_conversations
from worktop.evaluation.losses import Losses, is_stated, losses
from worktop.evaluation.measures import Facts, RecordedStep, unescaped, usefulness
from worktop.evaluation.suite import Case, Configuration, Suite, WindowCheck, at_field, listed
from worktop.evaluation.trials import Trial, TrialEngine
from worktop.formats import Json, View
from worktop.text import clip
from worktop.tokens import model_facts

FACTS_NAMED = 5


def recordings(suite: Suite, case: Case) -> list[Conversation]:
    with at_field(suite.place(case), "recording"):
        conversations = read_conversations(suite.path.parent / (case.recording or ""))
    calls = min(len(conversation.calls) for conversation in conversations)
    for at, check in enumerate(case.checks):
        if (check.call or check.from_call or 0) > calls:
            field = "call" if check.call else "from_call"
            raise InvalidInput(f"{suite.place(case)}: checks[{at}].{field}: the recording has only {calls} calls.")
    for at, need in enumerate(case.needs):
        if (need.from_call or 0) > calls:
            raise InvalidInput(f"{suite.place(case)}: needs[{at}].from_call: the recording has only {calls} calls.")
        if not any(is_stated(conversation, need) for conversation in conversations):
            problem = "the recording has none of them by the last call where the need matters"
            raise InvalidInput(f"{suite.place(case)}: needs[{at}].quotes: {problem}.")
    return conversations


def run_recorded(case: Case, conversation: Conversation, configuration: Configuration) -> Trial:
    fmt, trial, known = conversation.fmt, Trial(), Facts()
    tally, steps, windows = trial.tally, list[RecordedStep](), list[Json]()
    whole = map(fmt.view, fmt.messages(conversation.calls[-1].body))
    model = configuration.actor.model and configuration.actor.model.partition(":")[2]
    with TrialEngine(configuration) as engine:
        trial.settings = engine.settings
        engine.leave_results_of(call.name for view in whole for call in view.calls)
        calls = zip(conversation.requests(), conversation.turns(), strict=True)
        for number, (request, (history, reply)) in enumerate(calls, 1):
            try:
                fitted = engine.fit(request | ({"model": model} if model else {}), session="eval", api=fmt.api)
            except WorktopError as error:
                trial.crash(f"call {number}", error)
                break
            report = fitted.report
            windows.append(fitted.request)
            steps.append(RecordedStep.of(fmt, fitted.request, reply, report.tokens))
            tally.turns += 1
            tally.tokens += report.tokens
            tally.cached_tokens += report.cached_tokens
            tally.cost += report.cost or 0
            tally.unpriced |= report.cost is None

            due = [check for check in case.checks if number in _calls_of(check, len(conversation.calls))]
            failures = [failure for check in due for failure in _unmet(check, steps[-1])]
            if not case.checks:
                failures += _lost(steps[-1], history, known)
            if configuration.sends_everything and report.tokens > (model_facts(report.model).window or report.window):
                failures.append(f"{report.tokens:,} tokens overflow the model's own window")
            trial.failures += [f"call {number}: {failure}" for failure in failures]
    tally.set_usefulness(usefulness(steps, known))
    _add_losses(trial, losses(conversation, windows, case.needs))
    return trial


def _add_losses(trial: Trial, found: Losses) -> None:
    tally = trial.tally
    tally.edits, tally.lost_edits = found.edits, len(found.lost_edits)
    tally.needs, tally.lost_needs = found.needs, len(found.lost_needs)
    first_lost: dict[str, int] = {}
    for call, name in found.lost_needs:
        first_lost.setdefault(name, call)
    trial.lost = [f"call {call}: the need {name!r}" for name, call in first_lost.items()]
    trial.lost += [f"call {call}: the text of an edit, {clip(text.strip(), 60)!r}" for call, text in found.lost_edits]


def _calls_of(check: WindowCheck, last: int) -> range:
    return range(check.from_call or check.call or last, (check.call or last) + 1)


def _unmet(check: WindowCheck, step: RecordedStep) -> Iterator[str]:
    window = unescaped("\n".join(step.texts())).casefold()
    yield from (f"the window lacks {text!r}" for text in listed(check.has) if text.casefold() not in window)
    yield from (f"the window has {text!r}" for text in listed(check.lacks) if text.casefold() in window)
    if check.max_tokens and step.tokens > check.max_tokens:
        yield f"{step.tokens:,} tokens are more than {check.max_tokens:,}"


def _lost(step: RecordedStep, history: Sequence[View], known: Facts) -> Iterator[str]:
    """The facts that the recorded reply took from a user or a tool, and that the window no longer shows."""
    missing = known.absent(known.claimed(step.reply), step.texts())
    given = (view.all_text for view in history if view.role != "assistant")
    if lost := sorted(missing - known.absent(missing, given)):
        yield f"the window lacks {', '.join(lost[:FACTS_NAMED])}, which the recorded reply used"
