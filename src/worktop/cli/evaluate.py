"""`worktop eval`: a file's cases under each of its configurations, beside sending everything and the last run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from worktop.cli.options import JsonOption
from worktop.cli.output import print_json, print_table, progress, say
from worktop.errors import InvalidInput
from worktop.formats import Json

if TYPE_CHECKING:
    from worktop.evaluation.runs import SuiteRun

HEADINGS = [
    "configuration",
    "success",
    "95% interval",
    "turns",
    "tokens",
    "cached",
    "cost",
    "hit rate",
    "wasted",
    "edits lost",
    "needs lost",
]


def command(
    file: Annotated[Path, typer.Argument(help="The cases and configurations, in TOML or JSON.")],
    runs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Where runs are recorded. Default: beside the cases."),
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Compare later runs with this one, even if it regressed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run fixed cases under each configuration, and compare with the last run.

    Exits with 1 on a regression.
    """
    from worktop.evaluation.runs import RunPlan, comparable, last_accepted, record, regressions
    from worktop.evaluation.suite import read_suite

    suite, runs = read_suite(file), runs or file.with_suffix(".runs.jsonl")
    plan, last = RunPlan(suite), last_accepted(runs)
    runs.parent.mkdir(parents=True, exist_ok=True)
    with progress("Evaluating", plan.trials) as advance:
        run = plan.run(advance)
    for configuration in suite.configurations[:-1]:
        results = run.outcomes[configuration.name].cases.values()
        if all(result.tally.errors == result.tally.trials for result in results):
            cause = next(iter(results)).failures[-1]
            raise InvalidInput(f"{file}, configuration {configuration.name!r}: no case ran to its end. {cause}")

    pairs = comparable(last, run) if last else {}
    worse = [f"{name}: {one}" for name, pair in pairs.items() for one in regressions(*pair, suite.tolerance)]
    run.accepted = accept or not worse
    record(runs, run)
    if as_json:
        figures = {name: outcome.figures() for name, outcome in run.outcomes.items()}
        print_json(msgspec.to_builtins(run) | {"figures": figures, "compared": list(pairs), "regressions": worse})
    else:
        _print_run(run, {name: old.figures() for name, (old, _) in pairs.items()})
        for regression in worse:
            say(f"Regression in {regression}.", "bold")
        if not (last and pairs):
            say("There is no earlier run of these cases to compare with.")
        elif not worse:
            say(f"Nothing is worse than in the run of {last.time}.")
        say(f"Recorded in {runs}." + ("" if run.accepted else " If the change is meant, run again with --accept."))
    raise typer.Exit(0 if run.accepted else 1)


def _print_run(run: SuiteRun, earlier: dict[str, Json]) -> None:
    rows = []
    for name, outcome in run.outcomes.items():
        rows.append(_row(name, outcome.figures()))
        if name in earlier:
            rows.append(_row("  last run", earlier[name]))
    print_table(HEADINGS, rows, ["configuration"])
    say(f"\nCases: {len(outcome.cases):,}. Turns, input tokens and cost are means for one case.\n")
    for name, outcome in run.outcomes.items():
        for case, result in outcome.cases.items():
            if result.failures:
                tally = result.tally
                times = f" in {tally.trials - tally.passed} of {tally.trials} trials" if tally.trials > 1 else ""
                say(f"{name}: case {case!r} failed{times}:")
                say("".join(f"  {' '.join(failure.split())}\n" for failure in result.failures))
            if result.lost:
                say(f"{name}: case {case!r} lost:")
                say("".join(f"  {one}\n" for one in result.lost))


def _row(name: str, figures: Json) -> list[str]:
    low, high = figures["interval"]
    return [
        name,
        f"{figures['success']:.0%}",
        f"{low:.0%}-{high:.0%}",
        f"{figures['turns']:,.1f}",
        f"{figures['input_tokens']:,.0f}",
        f"{figures['cached_share']:.0%}",
        "-" if figures["cost"] is None else f"${figures['cost']:.5f}",
        *(_share(figures[name]) for name in ("hit_rate", "wasted_share", "lost_edits", "lost_needs")),
    ]


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
