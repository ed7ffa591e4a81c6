"""What the knowledge and memory commands share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

if TYPE_CHECKING:
    from worktop.knowledge import Knowledge
    from worktop.memory import Memory

StoreUrl = Annotated[str | None, typer.Option("--store", help="The store's URL. Default: from the settings.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option("-k", min=1, help="The most results to show.")]


def opened(url: str | None) -> tuple[Knowledge, Memory]:
    # Imported here, so that other commands do not wait for numpy.
    from worktop.knowledge import Knowledge
    from worktop.memory import Memory
    from worktop.search.ranker import Ranker
    from worktop.settings import load_settings
    from worktop.stores import open_store
    from worktop.stores.sqlite_index import SQLiteIndex
    from worktop.stores.sqlite_store import SQLiteStore

    store = open_store(url or load_settings({}).store)
    assert isinstance(store, SQLiteStore)
    index = SQLiteIndex(store.database)
    ranker = Ranker(index)
    return Knowledge(index, ranker), Memory(index, ranker)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        typer.echo(warning, err=True)


def print_json(rows: Iterable[Any]) -> None:
    typer.echo(msgspec.json.encode([msgspec.structs.asdict(row) for row in rows]).decode())
