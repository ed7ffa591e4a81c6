"""`worktop memory`."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from worktop.cli.options import ConfigOption, JsonOption, LimitOption, StoreOption
from worktop.cli.output import print_json, say, warn
from worktop.engine import Engine
from worktop.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from worktop.memory import Fact, Memories
    from worktop.memory.facts import Scope

app = typer.Typer(help="List, search, add and erase what is remembered about a user.", rich_markup_mode=None)

User = Annotated[str | None, typer.Option(help="Whose memories.")]
Organisation = Annotated[bool, typer.Option("--organisation", help="The organisation's memories instead.")]
Subject = Annotated[str | None, typer.Option(help="Who or what the fact is about. Default: its owner.")]
Tenant = Annotated[str, typer.Option(help="For a gateway's users: the hash of their credential.")]


@app.command("list")
def list_(
    user: User = None,
    organisation: Organisation = False,
    history: Annotated[bool, typer.Option("--history", help="Include the values that were replaced.")] = False,
    as_json: JsonOption = False,
    tenant: Tenant = "",
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the current facts, oldest first."""
    with _memories(user, organisation, tenant, store, config) as memories:
        _show(memories.list(history=history), as_json)


@app.command()
def search(
    query: str,
    user: User = None,
    organisation: Organisation = False,
    k: LimitOption = 5,
    as_json: JsonOption = False,
    tenant: Tenant = "",
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the facts that bear on a query."""
    with _memories(user, organisation, tenant, store, config) as memories:
        found = memories.search(query, k)
    for warning in found.warnings:
        warn(warning)
    _show(found, as_json)


@app.command()
def add(
    attribute: str,
    value: str,
    user: User = None,
    organisation: Organisation = False,
    subject: Subject = None,
    standing: Annotated[bool, typer.Option("--standing", help="Show it whatever is asked.")] = False,
    tenant: Tenant = "",
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Store a fact in place of the attribute's last value."""
    with _memories(user, organisation, tenant, store, config) as memories:
        fact = memories.remember(
            attribute, value, subject=subject, standing=standing, scope="organisation" if organisation else "user"
        )
    say(f"Remembered: {fact.text}")


@app.command()
def erase(
    attribute: Annotated[str | None, typer.Argument(help="The attribute to erase.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase every attribute.")] = False,
    user: User = None,
    organisation: Organisation = False,
    subject: Subject = None,
    tenant: Tenant = "",
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Erase facts for good, with their history."""
    if bool(attribute) == everything:
        raise InvalidInput("Name one attribute to erase, or pass --all.")
    scope: Scope | None = "organisation" if organisation else None
    with _memories(user, organisation, tenant, store, config) as memories:
        count = memories.forget(attribute, subject=subject, scope=scope) if attribute else memories.erase(scope)
    if attribute and not count:
        raise NotFound(f"No memory has the attribute {attribute!r}. List them to see the attributes and subjects.")
    say(f"Facts erased: {count:,}")


@contextmanager
def _memories(
    user: str | None, organisation: bool, tenant: str, store: str | None, config: Path | None
) -> Iterator[Memories]:
    if bool(user) == organisation:
        raise InvalidInput("Say whose memories: pass either --user NAME or --organisation.")
    with Engine(store=store, config=config) as engine:
        yield engine.memory.of(user, tenant=tenant, admin=organisation)


def _show(facts: Sequence[Fact], as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(list(facts)))
        return
    for fact in facts:
        labels = ", ".join([fact.scope, f"from {fact.source}", *["standing"] * fact.standing])
        say(f"{dt.datetime.fromtimestamp(fact.time):%Y-%m-%d %H:%M}  {fact.text}  ({labels})")
    if not facts:
        say("No memories.")
