"""`worktop lint`: faults in a request, a system prompt or an agent, each with its fix."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from worktop.cli.options import ConfigOption, JsonOption, WindowOption
from worktop.cli.output import print_json, say
from worktop.engine import Engine
from worktop.evaluation.conversations import located, read_requests
from worktop.evaluation.files import read_text
from worktop.evaluation.targets import agent_from, is_target, load_target
from worktop.settings import load_settings

if TYPE_CHECKING:
    from worktop.lint import Finding


def command(
    targets: Annotated[
        list[str], typer.Argument(help="Files of requests; prompts as .txt or .md; or agents, such as app.py:agent.")
    ],
    ignore: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Leave a rule out.")] = None,
    window: WindowOption = None,
    api: Annotated[str | None, typer.Option(help="The files' format. Default: by their shape.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check prompts, tools and requests for what wastes tokens, breaks the cache or leaks.

    Exits with 1 if there is a warning.
    """
    from worktop.lint import RULES

    if unknown := set(ignore or ()).difference(RULES):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of {', '.join(RULES)}.", param_hint="--ignore")
    found: dict[tuple[str, Finding], list[str]] = {}  # a log repeats its prompt on every line
    for target in targets:
        for source, finding in _findings(target, window, api, config):
            if finding.rule not in (ignore or ()):
                found.setdefault((target, finding), []).append(source)
    levels = Counter(finding.level for _, finding in found)
    if as_json:
        print_json([finding._asdict() | {"sources": sources} for (_, finding), sources in found.items()])
    else:
        for (_, finding), (source, *others) in found.items():
            say(f"{source}{f' (and {len(others):,} more)' if others else ''}: {finding}")
        say(f"Warnings: {levels['warning']:,}. Hints: {levels['hint']:,}." if found else "Nothing to fix.")
    raise typer.Exit(1 if levels["warning"] else 0)


def _findings(target: str, window: int | None, api: str | None, config: Path | None) -> Iterator[tuple[str, Finding]]:
    from worktop.lint import lint, lint_agent

    settings, path = load_settings({"window": window} if window else {}, config), Path(target)
    if is_target(target):
        with Engine(store="memory://", index="memory://", config=config) as engine:
            agent = agent_from(load_target(target, Path()), engine)
            own = vars(agent).get("engine", engine).settings
            findings = lint_agent(agent, settings=replace(own, window=window or own.window))
        yield from ((target, finding) for finding in findings)
        return
    if path.suffix.lower() in (".txt", ".md"):
        prompt = {"role": "system", "content": read_text(path).replace("\r\n", "\n")}
        yield from ((target, one) for one in lint({"messages": [prompt]}, settings=settings) if one.where != "request")
        return
    for source, fmt, body in read_requests(path, api=api):
        with located(source):
            findings = lint(body, api=fmt.api, settings=settings)
        # Messages saved without a model are not a whole request, and would have no output limit anyway.
        yield from ((source, one) for one in findings if one.where != "request" or body.get("model"))
