"""Recorded cases. No model is asked: the checks are on the windows, and the replies are the recorded ones."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from worktop.errors import InvalidInput, WorktopError
from worktop.evaluation.conversations import Conversation, read_conversations
from worktop.evaluation.measures import Facts, Step, unescaped, usefulness
from worktop.evaluation.suite import Case, Configuration, Suite, WindowCheck, at_field, listed
from worktop.evaluation.trials import Trial, TrialEngine
from worktop.tokens import model_facts
from worktop.wire import View

FACTS_NAMED = 5


def recordings(suite: Suite, case: Case) -> list[Conversation]:
    with at_field(suite.place(case), "recording"):
        conversations = read_conversations(suite.path.parent / (case.recording or ""))
    calls = min(len(conversation.calls) for conversation in conversations)
    for at, check in enumerate(case.checks):
        if (check.call or check.from_call or 0) > calls:
            field = "call" if check.call else "from_call"
            raise InvalidInput(f"{suite.place(case)}: checks[{at}].{field}: the recording has only {calls} calls.")
    return conversations


def run_recorded(case: Case, conversation: Conversation, configuration: Configuration) -> Trial:
    wire, trial, known = conversation.wire, Trial(), Facts()
    tally, steps = trial.tally, list[Step]()
    last = conversation.calls[-1].body
    whole = [wire.view(message) for message in wire.items(last)]  # each call's history is a start of this
    model = configuration.actor.model and configuration.actor.model.partition(":")[2]
    with TrialEngine(configuration) as engine:
        trial.settings = engine.settings
        engine.leave_results_of(call.name for view in whole for call in view.calls)
        for number, request in enumerate(conversation.requests(), 1):
            try:
                fitted = engine.fit(request | ({"model": model} if model else {}), session="eval", api=wire.api)
            except WorktopError as error:
                trial.crash(f"call {number}", error)
                break
            report = fitted.report
            start = len(whole) - len(wire.split(last)[1]) + len(wire.split(request)[1])
            reply = list(takewhile(lambda view: view.role == "assistant", whole[start:]))
            steps.append(Step.of(wire, fitted.request, reply, report.tokens))
            tally.turns += 1
            tally.tokens += report.tokens
            tally.cached_tokens += report.cached_tokens
            tally.cost += report.cost or 0
            tally.unpriced |= report.cost is None

            due = [check for check in case.checks if number in _calls_of(check, len(conversation.calls))]
            failures = [failure for check in due for failure in _unmet(check, steps[-1])]
            if not case.checks:
                failures += _lost(steps[-1], whole[:start], known)
            if configuration.sends_everything and report.tokens > (model_facts(report.model).window or report.window):
                failures.append(f"{report.tokens:,} tokens overflow the model's own window")
            trial.failures += [f"call {number}: {failure}" for failure in failures]
    tally.set_usefulness(usefulness(steps, known))
    return trial


def _calls_of(check: WindowCheck, last: int) -> range:
    return range(check.from_call or check.call or last, (check.call or last) + 1)


def _unmet(check: WindowCheck, step: Step) -> Iterator[str]:
    window = unescaped("\n".join(step.texts())).casefold()
    yield from (f"the window lacks {text!r}" for text in listed(check.has) if text.casefold() not in window)
    yield from (f"the window has {text!r}" for text in listed(check.lacks) if text.casefold() in window)
    if check.max_tokens and step.tokens > check.max_tokens:
        yield f"{step.tokens:,} tokens are more than {check.max_tokens:,}"


def _lost(step: Step, history: Sequence[View], known: Facts) -> Iterator[str]:
    """The facts that the recorded reply took from a user or a tool, and that the window no longer shows."""
    missing = known.absent(known.claimed(step.reply), step.texts())
    given = (view.all_text for view in history if view.role != "assistant")
    if lost := sorted(missing - known.absent(missing, given)):
        yield f"the window lacks {', '.join(lost[:FACTS_NAMED])}, which the recorded reply used"
