"""Options that several commands share, and the store that they name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from worktop.engine import Engine
from worktop.errors import NotFound, SettingsError
from worktop.settings import load_settings
from worktop.stores import Store, open_store

StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="Such as sqlite:///w.db. Default: the one in ./.worktop/.")
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The settings file. Default: ./worktop.toml.")
]
UserOption = Annotated[str | None, typer.Option("--user", metavar="NAME", help="The user whose data is meant.")]
TenantOption = Annotated[
    str | None,
    typer.Option(
        "--tenant", metavar="HASH", help="The hash of a credential, or its start, as `sessions list` shows it."
    ),
]
WindowOption = Annotated[
    int | None, typer.Option("--window", metavar="TOKENS", min=1, help="The context window. Default: the model's own.")
]
ReserveOption = Annotated[
    int | None,
    typer.Option("--reserve", metavar="TOKENS", min=0, help="Kept for the reply. Default: the request's output limit."),
]
LimitOption = Annotated[int, typer.Option("-k", min=1, help="The most results to show.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def existing_store(url: str | None, config: Path | None) -> Store:
    """The store that the options or the settings name, for commands that must not create one."""
    try:
        return open_store(load_settings({"store": url} if url else {}, config).store, create=False)
    except NotFound as error:
        raise NotFound(f"{error} Name another with --store.") from None


def existing_engine(url: str | None, config: Path | None, **settings: Any) -> Engine:
    existing_store(url, config).close()
    return Engine(store=url or None, config=config, **settings)


@contextmanager
def erasing_engine(url: str | None, config: Path | None) -> Iterator[Engine]:
    """Once a session is gone, nothing leads to the memories that came from it."""
    with existing_engine(url, config) as engine:
        if engine.index is None and engine.settings.index is None:
            raise SettingsError(
                "This store holds no memories, so those of its sessions would be left behind. Set WORKTOP_INDEX to the "
                'workers\' index, or to "" if they have none.'
            )
        yield engine
