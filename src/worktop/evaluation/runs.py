"""A run of a suite: its results, its record, and what got worse since the last."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from hashlib import blake2b
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from worktop.errors import InvalidInput
from worktop.evaluation.files import read_values
from worktop.evaluation.recorded import recordings, run_recorded
from worktop.evaluation.suite import BASELINE, Case, Configuration, Suite, Tolerance, at_field
from worktop.evaluation.trials import Tally, Trial
from worktop.formats import Json
from worktop.formats.message import encode
from worktop.settings import Settings

Z = 1.96  # for 95%
FAILURES_KEPT, LOSSES_KEPT = 3, 10  # of a case
_NOT_RECORDED = ("store", "index", "access", "gateway")  # they have no bearing on a run, and hold secrets
_CREDENTIALS = re.compile(r"(://)(?:[^/@\s]*@)?([^\s?]*)(?:\?\S*)?")  # a URL's login and query


class CaseResult(msgspec.Struct):
    fingerprint: str
    """Of the case and its recording. A case that has changed is not compared."""
    tally: Tally
    failures: list[str]
    lost: list[str] = []


class Outcome(msgspec.Struct):
    """Of one configuration."""

    configuration: Json
    cases: dict[str, CaseResult]

    def figures(self) -> Json:
        """Turns, tokens and cost are means for one trial."""
        total = Tally.sum(result.tally for result in self.cases.values())
        success = sum(result.tally.success for result in self.cases.values()) / len(self.cases)
        return {
            "success": success,
            "interval": interval(success, len(self.cases)),
            "turns": total.turns / total.trials,
            "input_tokens": total.tokens / total.trials,
            "output_tokens": total.output_tokens / total.trials,
            "cached_share": total.cached_tokens / (total.tokens or 1),
            "cost": None if total.unpriced else total.cost / total.trials,
            "hit_rate": total.hit_rate,
            "wasted_share": total.wasted_share,
            "lost_edits": total.lost_edits / total.edits if total.edits else None,
            "lost_needs": total.lost_needs / total.needs if total.needs else None,
        }


class SuiteRun(msgspec.Struct):
    time: str
    version: str
    outcomes: dict[str, Outcome]
    accepted: bool = True
    """False for a run that regressed. Otherwise running it again would pass."""


def interval(success: float, cases: int) -> tuple[float, float]:
    """Wilson's. Repeats of a case are not independent, so they do not narrow it."""
    middle = success + Z**2 / (2 * cases)
    reach = Z * math.sqrt(success * (1 - success) / cases + Z**2 / (4 * cases**2))
    return max((middle - reach) / (1 + Z**2 / cases), 0), min((middle + reach) / (1 + Z**2 / cases), 1)


class RunPlan:
    """All the trials of a suite. Making it loads every recording and agent, so that a mistake costs no model call."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._cases = [planned for case in suite.cases for planned in self._planned(case)]
        self.trials = len(suite.configurations) * sum(repeat for *_, repeat in self._cases)
        if any(case.turns for case in suite.cases):
            from worktop.evaluation.live import set_up

            for one in suite.configurations[:-1]:
                with at_field(f"{suite.path}, configuration {one.name!r}", "agent"), ExitStack() as stack:
                    set_up(suite, one, stack)

    def _planned(self, case: Case) -> Iterator[tuple[str, str, Callable[[Configuration], Trial], int]]:
        """Each conversation of a recording counts as a case."""
        if case.turns:
            from worktop.evaluation.live import run_live

            yield case.name, _fingerprint(case), partial(run_live, self._suite, case), self._suite.repeat
            return
        conversations = recordings(self._suite, case)
        for number, one in enumerate(conversations, 1):
            name = case.name if len(conversations) == 1 else f"{case.name} #{number}"
            yield name, _fingerprint([case, one.calls[-1].body]), partial(run_recorded, case, one), 1

    def run(self, on_trial: Callable[[], None] = lambda: None) -> SuiteRun:
        outcomes = {one.name: Outcome({}, {}) for one in self._suite.configurations}
        # Configurations take turns, so that a bad moment at the endpoint hits them alike.
        for name, fingerprint, run, repeat in self._cases:
            for configuration in self._suite.configurations:
                trials = []
                for _ in range(repeat):
                    trials.append(trial := run(configuration))
                    trial.tally.passed = int(not trial.failures)
                    on_trial()
                failures = list(dict.fromkeys(failure for one in trials for failure in one.failures))[:FAILURES_KEPT]
                outcome = outcomes[configuration.name]
                tally = Tally.sum(one.tally for one in trials)
                outcome.cases[name] = CaseResult(fingerprint, tally, failures, trials[0].lost[:LOSSES_KEPT])
                outcome.configuration |= _described(configuration, trials[0].settings)
        return SuiteRun(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), metadata.version("worktop"), outcomes)


def _fingerprint(value: object) -> str:
    return blake2b(encode(msgspec.to_builtins(value)), digest_size=8).hexdigest()


def _described(configuration: Configuration, settings: Settings | None) -> Json:
    """Who answered, and each setting that is not at its default, wherever it came from."""
    defaults = msgspec.to_builtins(Settings())
    changed = {name: value for name, value in msgspec.to_builtins(settings or {}).items() if value != defaults[name]}
    described = msgspec.to_builtins(configuration.actor) | changed
    return {name: _without_credentials(value) for name, value in described.items() if name not in _NOT_RECORDED}


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_credentials(one) for name, one in value.items() if not name.endswith(("key", "secret"))}
    return _CREDENTIALS.sub(r"\1\2", value) if isinstance(value, str) else value


def last_accepted(path: Path) -> SuiteRun | None:
    for line, value in reversed(read_values(path) if path.exists() else []):
        try:
            run = msgspec.convert(value, SuiteRun)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"{path}, line {line}: not a recorded run. {error}.") from None
        if run.accepted:
            return run
    return None


def record(path: Path, run: SuiteRun) -> None:
    """Writes the whole file again: an editor may have saved it in another encoding, or without its last newline."""
    runs = [value for _, value in read_values(path)] if path.exists() else []
    draft = path.with_name(f"{path.name}.new")
    lines = (json.dumps(one, ensure_ascii=False) + "\n" for one in [*runs, msgspec.to_builtins(run)])
    draft.write_text("".join(lines), "utf-8", "backslashreplace")
    draft.replace(path)


def comparable(before: SuiteRun, after: SuiteRun) -> dict[str, tuple[Outcome, Outcome]]:
    """For each configuration in both runs, its outcomes on the cases that have not changed."""
    pairs = {}
    for name, new in after.outcomes.items():
        old = before.outcomes.get(name, Outcome({}, {}))
        same = [
            case
            for case, one in new.cases.items()
            if case in old.cases and old.cases[case].fingerprint == one.fingerprint
        ]
        if same and name != BASELINE:
            pairs[name] = Outcome({}, {c: old.cases[c] for c in same}), Outcome({}, {c: new.cases[c] for c in same})
    return pairs


def regressions(old: Outcome, new: Outcome, tolerance: Tolerance) -> Iterator[str]:
    for name, result in new.cases.items():
        if old.cases[name].tally.success - result.tally.success > 0.5:
            yield f"case {name!r} now fails"
    was, now = old.figures(), new.figures()
    if now["success"] < was["interval"][0] - 1e-9:
        yield f"success fell from {was['success']:.0%} to {now['success']:.0%}"
    spent = "cost" if was["cost"] and now["cost"] else "input_tokens"
    if was[spent] and now[spent] > was[spent] * (1 + tolerance.cost) + 1e-12:
        yield f"{spent.replace('_', ' ')} rose by {now[spent] / was[spent] - 1:.0%}"
    if None not in (was["hit_rate"], now["hit_rate"]) and now["hit_rate"] < was["hit_rate"] - tolerance.hit_rate:
        yield f"the hit rate fell from {was['hit_rate']:.0%} to {now['hit_rate']:.0%}"
    if now["wasted_share"] > was["wasted_share"] + tolerance.wasted_share:
        yield f"the wasted share rose from {was['wasted_share']:.0%} to {now['wasted_share']:.0%}"
    for lost, allowed in (("lost_edits", tolerance.lost_edits), ("lost_needs", tolerance.lost_needs)):
        if None not in (was[lost], now[lost]) and now[lost] > was[lost] + allowed:
            yield f"{lost.replace('_', ' ')} rose from {was[lost]:.0%} to {now[lost]:.0%}"
