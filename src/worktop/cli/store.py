"""`worktop store`."""

from contextlib import ExitStack, closing
from typing import Annotated

import typer

from worktop.cli.options import ConfigOption, StoreOption, existing_store
from worktop.cli.output import say, warn
from worktop.errors import InvalidInput, StoreError
from worktop.stores import Copyable, index_at, open_index, open_store
from worktop.stores.copy import Copy
from worktop.stores.sqlite.store import SQLiteStore

app = typer.Typer(help="Move data between stores, and rewrite a SQLite file.", rich_markup_mode=None)

CONFLICTS_SHOWN = 10


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The URL of a store.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The URL of another, which may be new.")],
    from_index: Annotated[
        str | None, typer.Option(metavar="URL", help="Where knowledge and memory are. Default: in FROM.")
    ] = None,
    to_index: Annotated[str | None, typer.Option(metavar="URL", help="Where they go. Default: into TO.")] = None,
) -> None:
    """Copy sessions, limit counters, knowledge and memory. Nothing is overwritten, and FROM is left as it is."""
    done = Copy()
    with ExitStack() as stack:
        old = stack.enter_context(closing(open_store(source, create=False)))
        new = stack.enter_context(closing(open_store(target)))
        old_index = stack.enter_context(closing(index_at(from_index, create=False))) if from_index else open_index(old)
        new_index = stack.enter_context(closing(index_at(to_index))) if to_index else open_index(new)
        if old_index is None and to_index:
            raise InvalidInput("Redis holds no knowledge or memory to copy. Say where they are with --from-index.")
        if old_index and new_index is None and any(old_index.contents()):
            raise InvalidInput("Redis cannot hold knowledge and memory. Say where they go with --to-index.")
        if not (isinstance(old, Copyable) and isinstance(new, Copyable)):
            raise InvalidInput("Both stores must have contents() and restore(). See worktop.stores.Copyable.")
        done.sessions(old, new)
        if old_index and new_index:
            done.index(old_index, new_index)
    say("Copied " + (", ".join(f"{kind}: {count:,}" for kind, count in done.counts.items()) or "nothing") + ".")
    if old_index is None:
        warn("Redis holds no knowledge or memory. If you have an index to copy too, name it with --from-index.")
    if done.conflicts:
        shown = "; ".join(done.conflicts[:CONFLICTS_SHOWN])
        raise StoreError(f"Not copied, because TO holds another version ({len(done.conflicts):,} in all): {shown}")


@app.command()
def vacuum(store: StoreOption = None, config: ConfigOption = None) -> None:
    """Write a SQLite store anew, with no trace of what was deleted. Other writers wait meanwhile."""
    with closing(existing_store(store, config)) as opened:
        if not isinstance(opened, SQLiteStore):
            raise InvalidInput("Only a SQLite store can be vacuumed here. For a server, see docs/erasing.md.")
        opened.database.vacuum()
    say("Vacuumed.")
