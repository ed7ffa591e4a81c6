"""The `worktop` command. Each command has a file, and imports what is slow only when it runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from worktop.cli import erase, evaluate, inspect, knowledge, lint, memory, replay, serve, sessions, store
from worktop.cli.output import warn
from worktop.errors import WorktopError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("replay")(replay.command)
app.command("serve")(serve.command)
app.command("inspect")(inspect.command)
app.command("eval")(evaluate.command)
app.command("lint")(lint.command)
app.command("erase-user")(erase.command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(memory.app, name="memory")
app.add_typer(store.app, name="store")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """A context engine for LLM agents."""
    if version:
        from importlib import metadata

        typer.echo(f"worktop {metadata.version('worktop')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An error is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show Chinese
    try:
        return int(app(arguments, prog_name="worktop", standalone_mode=False) or 0)
    except typer.TyperException as error:
        warn(f"{error.format_message()} Try --help.")
        return 2
    except typer.Abort:
        return 130
    except (WorktopError, OSError) as error:
        warn(": ".join([*getattr(error, "__notes__", ()), str(error)]))
        return 1
