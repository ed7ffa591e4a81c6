"""`worktop knowledge`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from worktop.cli.options import ConfigOption, JsonOption, LimitOption, StoreOption
from worktop.cli.output import print_json, progress, say, warn
from worktop.engine import Engine
from worktop.errors import NotFound

app = typer.Typer(help="Add, search and remove the documents that answers draw on.", rich_markup_mode=None)


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(help="Markdown, text or JSON Lines files, or folders of them.")],
    date: Annotated[str | None, typer.Option(help="The date to show beside each passage.")] = None,
    version: Annotated[str | None, typer.Option(help="The documents' version.")] = None,
    valid_from: Annotated[str | None, typer.Option(help="Hidden before this ISO 8601 date or time.")] = None,
    valid_until: Annotated[str | None, typer.Option(help="Hidden after this ISO 8601 date or time.")] = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Add documents, replacing those with the same ids. If a file cannot be read, nothing is added."""
    from worktop.knowledge import Document, read_documents

    options = {"date": date, "version": version, "valid_from": valid_from, "valid_until": valid_until}
    given = {name: value for name, value in options.items() if value}
    documents = [Document(**msgspec.structs.asdict(document) | given) for document in read_documents(*paths)]
    warnings = []
    with Engine(store=store, config=config) as engine, progress("Adding", len(documents)) as advance:
        for document in documents:
            warnings += engine.knowledge.put(document)
            advance()
    for warning in dict.fromkeys(warnings):
        warn(warning)
    say(f"Documents added: {len(documents):,}")


@app.command()
def search(
    query: str, k: LimitOption = 3, as_json: JsonOption = False, store: StoreOption = None, config: ConfigOption = None
) -> None:
    """Show the passages that best answer a query."""
    with Engine(store=store, config=config) as engine:
        hits = engine.knowledge.search(query, k)
    for warning in hits.warnings:
        warn(warning)
    if as_json:
        print_json(msgspec.to_builtins(list(hits)))
        return
    for number, hit in enumerate(hits, 1):
        about = " · ".join(filter(None, [hit.document, hit.section or hit.title, hit.date, f"score {hit.score:.2f}"]))
        say(f"[{number}] {about}", "bold")
        say(hit.text + "\n")
    if not hits:
        say("No passage matches.")


@app.command()
def remove(
    ids: Annotated[list[str], typer.Argument(help="As search shows them. A file's id is the path it was added by.")],
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Remove documents."""
    with Engine(store=store, config=config) as engine:
        missing = [id for id in dict.fromkeys(ids) if not engine.knowledge.remove(id)]
    say(f"Documents removed: {len(set(ids)) - len(missing):,}")
    if missing:
        raise NotFound(f"No document has the id {', '.join(map(repr, missing))}. A search shows each passage's id.")
