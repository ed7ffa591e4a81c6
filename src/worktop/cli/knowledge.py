"""`worktop knowledge`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from worktop.cli.selection import AsJson, Limit, StoreUrl, opened, print_json, warn
from worktop.errors import NotFound

app = typer.Typer(help="Add, search and remove the documents that answers draw on.", no_args_is_help=True)


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(help="Markdown, text or JSON Lines files, or folders of them.")],
    date: Annotated[str | None, typer.Option(help="The date to show beside each passage.")] = None,
    version: Annotated[str | None, typer.Option(help="The documents' version.")] = None,
    valid_from: Annotated[str | None, typer.Option(help="Hidden before this ISO 8601 date or time.")] = None,
    valid_until: Annotated[str | None, typer.Option(help="Hidden after this ISO 8601 date or time.")] = None,
    store: StoreUrl = None,
) -> None:
    """Add documents, replacing those with the same ids. If a file cannot be read, nothing is added."""
    from rich.console import Console
    from rich.progress import track

    from worktop.knowledge import Document, read_documents

    options = {"date": date, "version": version, "valid_from": valid_from, "valid_until": valid_until}
    given = {name: value for name, value in options.items() if value}
    documents = [Document(**msgspec.structs.asdict(document) | given) for document in read_documents(*paths)]
    knowledge, _ = opened(store)
    console = Console(stderr=True)
    progress = track(documents, "Adding", console=console, transient=True, disable=not console.is_terminal)
    warn([warning for document in progress for warning in knowledge.put(document)])
    typer.echo(f"Documents added: {len(documents):,}")


@app.command()
def search(query: str, k: Limit = 3, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Show the passages that best answer a query."""
    knowledge, _ = opened(store)
    hits = knowledge.search(query, k)
    warn(hits.warnings)
    if as_json:
        print_json(hits)
        return
    for number, hit in enumerate(hits, 1):
        about = " · ".join(filter(None, [hit.document, hit.section or hit.title, hit.date, f"score {hit.score:.2f}"]))
        typer.secho(f"[{number}] {about}", bold=True)
        typer.echo(hit.text + "\n")
    if not hits:
        typer.echo("No passage matches.")


@app.command()
def remove(
    ids: Annotated[list[str], typer.Argument(help="As search shows them. A file's id is the path it was added by.")],
    store: StoreUrl = None,
) -> None:
    """Remove documents."""
    knowledge, _ = opened(store)
    missing = [id for id in dict.fromkeys(ids) if not knowledge.remove(id)]
    typer.echo(f"Documents removed: {len(set(ids)) - len(missing):,}")
    if missing:
        raise NotFound(f"No document has the id {', '.join(map(repr, missing))}. A search shows each passage's id.")
