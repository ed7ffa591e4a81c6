"""`worktop replay`: what the engine would have sent on each call of a saved conversation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from worktop.cli.options import ConfigOption, JsonOption, ReserveOption, WindowOption
from worktop.cli.output import print_json, print_table, progress, say
from worktop.engine import Engine
from worktop.errors import InvalidInput
from worktop.evaluation.conversations import read_conversations
from worktop.evaluation.replay import Replay, Total, replay, total
from worktop.report import LAYERS, Report
from worktop.stores import Key


def command(
    file: Annotated[Path, typer.Argument(help="A request body, a list of messages, or JSON Lines of either.")],
    window: WindowOption = None,
    reserve: ReserveOption = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Count and price for this model.")] = None,
    api: Annotated[str | None, typer.Option(help="The file's format. Default: by its shape.")] = None,
    find: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Say which calls had this text in the window.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the inspector's pages as one file.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a saved conversation, call by call.

    Shows tokens, cache hits and cost beside sending everything. No model is called and nothing is stored.
    """
    conversations = read_conversations(file, api=api, model=model)
    if html and html.exists() and html.samefile(file):
        raise InvalidInput(f"--html would overwrite {file}. Name another file.")
    offline: dict[str, Any] = dict.fromkeys(("index", "assistant", "summarizer", "embedder", "reranker"), "")
    with (
        Engine(store="memory://", window=window, reserve=reserve, config=config, **offline) as engine,
        progress("Replaying", sum(len(one.calls) for one in conversations)) as advance,
    ):
        replays = [
            replay(engine, one, session=f"replay-{number}", find=find or (), on_call=advance)
            for number, one in enumerate(conversations, 1)
        ]
        if html:
            from worktop.inspector.page import standalone

            titles = {Key("", "", one.session): one.conversation.source for one in replays}
            html.write_bytes(standalone(engine.store, titles, find=find[0] if find else ""))
    overall = total([report for one in replays for report in one.reports])
    if as_json:
        print_json({"conversations": [one.to_json() for one in replays], "total": overall._asdict()})
        return
    for one in replays:
        _print_replay(one)
    if len(replays) > 1:
        say(f"All {len(replays):,} conversations", "bold")
        _print_total(overall)
    if html:
        say(f"See each call in a browser: {html.absolute().as_uri()}")


def _print_replay(replayed: Replay) -> None:
    last, summed = replayed.reports[-1], total(replayed.reports)
    say(replayed.conversation.source, "bold")
    say(f"{last.model} ({last.api}): window {last.window:,}, reserve {last.reserve:,}, margin {last.margin:,}")
    for remark in replayed.conversation.remarks:
        say(remark)
    say()
    _print_calls(replayed.reports, priced=summed.cost is not None)
    say()
    _print_total(summed)
    for text, calls in replayed.found.items():
        say(f"{text} was in the window on {_spans(calls)}.")
    say()


def _print_calls(reports: Sequence[Report], priced: bool) -> None:
    layers = [layer for layer in LAYERS if any(report.layers[layer] for report in reports)]
    rows = [
        [
            str(report.call),
            *(f"{report.layers[layer]:,}" if report.layers[layer] else "-" for layer in layers),
            f"{report.tokens:,}",
            f"{report.cached_tokens / max(report.tokens, 1):.0%}",
            _cost(report.cost if priced else None, report.cost_units),
            f"{report.full_tokens:,}",
            _cost(report.full_cost if priced else None, report.full_cost_units),
            report.rewrite or "",
        ]
        for report in reports
    ]
    print_table(["call", *layers, "sent", "cached", "cost", "everything", "its cost", "rewrite"], rows, ["rewrite"])


def _print_total(summed: Total) -> None:
    cost, full_cost = _cost(summed.cost, summed.cost_units), _cost(summed.full_cost, summed.full_cost_units)
    unit = " uncached tokens" if summed.cost is None else ""
    say(
        f"Calls: {summed.calls:,}. Rewrites: {summed.rewrites:,}. Tokens sent: {summed.tokens:,} "
        f"({summed.cached_tokens / max(summed.tokens, 1):.0%} cached), against {summed.full_tokens:,} for everything."
    )
    say(
        f"Estimated input cost: {cost}{unit}, against {full_cost} for everything "
        f"({summed.cost_units / max(summed.full_cost_units, 1) - 1:+.0%})."
    )
    if summed.overflows:
        say(f"Sending everything would have overflowed the window on {summed.overflows:,} of the calls.")


def _cost(dollars: float | None, units: float) -> str:
    return f"{units:,.0f}" if dollars is None else f"${dollars:.5f}"


def _spans(calls: Sequence[int]) -> str:
    """Such as "calls 2-9, 14"."""
    held = set(calls)
    firsts, lasts = (c for c in calls if c - 1 not in held), (c for c in calls if c + 1 not in held)
    spans = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]
    return f"call{'s' * (len(calls) > 1)} {', '.join(spans)}" if calls else "no call"
