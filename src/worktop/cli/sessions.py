"""`worktop sessions`: an operator's view of a store."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from worktop.cli.options import (
    ConfigOption,
    JsonOption,
    StoreOption,
    TenantOption,
    UserOption,
    erasing_engine,
    existing_engine,
    existing_store,
)
from worktop.cli.output import print_json, print_table, say, warn
from worktop.errors import InvalidInput, NotFound
from worktop.session import Session
from worktop.settings import duration
from worktop.stores import Key, SessionInfo, Store

app = typer.Typer(help="List, show, export, delete and prune stored sessions.", rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="SESSION", help="The session's name.")]

HASH_SHOWN = 12  # characters
PREVIEW = 2_000


@app.command("list")
def list_sessions(
    user: UserOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List sessions, the latest first: everyone's, unless --user or --tenant is given."""
    try:
        with closing(existing_store(store, config)) as opened:
            found = [info for info in opened.sessions(None, user) if info.key.tenant.startswith(tenant or "")]
    except NotFound as error:
        warn(str(error))
        found = []
    if as_json:
        print_json([info.key._asdict() | {"records": info.records, "updated": _updated(info)} for info in found])
    elif found:
        rows = [[i.key.session, i.key.user, i.key.tenant[:HASH_SHOWN], f"{i.records:,}", _updated(i)] for i in found]
        print_table(["session", "user", "tenant", "records", "updated"], rows, ["session", "user", "tenant", "updated"])
    else:
        say("No sessions.")


@app.command()
def show(
    name: Name,
    handle: Annotated[str | None, typer.Argument(help="Show only this, in full: 12, 12.2 or 3-40.")] = None,
    user: UserOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the messages of a session's current branch, with their handles."""
    with _session(name, user, tenant, store, config) as session:
        if handle:
            say(session.read(handle, size=2**62))
            return
        handles = session.handles()
        messages = session.messages()[-len(handles) :] if handles else []
        for one, message in zip(handles, messages, strict=True):
            say(f"{one} {message.get('role') or message.get('type') or ''}", "bold")
            # Indented, so that a message cannot pass for the heading of another.
            say("  " + _preview(session, one).replace("\n", "\n  "))


@app.command()
def export(
    name: Name,
    user: UserOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Print a session as a JSON request body, which `worktop replay` reads."""
    with _session(name, user, tenant, store, config) as session:
        print_json(session.export())


@app.command()
def delete(
    name: Name,
    user: UserOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Erase a session and all that derives from it. This cannot be undone."""
    with erasing_engine(store, config) as engine:
        try:
            key = _key(engine.store, name, user or "", tenant or "")
        except NotFound:
            engine.logs.scrub()  # the last try may have deleted it, and then failed to scrub
            raise
        engine.logs.delete(key)
    say(f"Deleted session {name!r}.")


@app.command()
def prune(
    idle: Annotated[
        str | None, typer.Option("--idle", metavar="TIME", help="Such as 24h or 30d. Default: expire_after.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    user: UserOption = None,
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Drop the sessions that have been idle too long: everyone's, unless --user or --tenant is given."""
    with erasing_engine(store, config) as engine:
        if (idle_for := idle or engine.settings.expire_after) is None:
            raise InvalidInput("Say how long a session must have been idle, such as --idle 30d.")
        found = [
            i
            for i in engine.store.sessions(None, user, before=time.time() - duration(idle_for))
            if i.key.tenant.startswith(tenant or "")
        ]
        if dry_run:
            say(f"Sessions to drop: {len(found):,}")
        else:
            say(f"Sessions dropped: {engine.logs.expiry.prune(found):,}")


@contextmanager
def _session(
    name: str, user: str | None, tenant: str | None, url: str | None, config: Path | None
) -> Iterator[Session]:
    with existing_engine(url, config) as engine:
        yield Session(engine.logs, _key(engine.store, name, user or "", tenant or ""), engine.clock)


def _key(store: Store, name: str, user: str, tenant: str) -> Key:
    """The owner is never guessed: many users may have a session of one name."""
    named = [info.key for info in store.sessions(None, None) if info.key.session == name]
    meant = [key for key in named if key.user == user and (key.tenant.startswith(tenant) if tenant else not key.tenant)]
    if len(meant) > 1:
        raise InvalidInput(f"More than one tenant starts with {tenant!r}. Give more of the hash.")
    if not meant:
        hint = " Give its --user and --tenant as `worktop sessions list` shows them." if named else ""
        raise NotFound(f"There is no session {name!r}{f' for user {user!r}' if user else ''}.{hint}")
    return meant[0]


def _preview(session: Session, handle: str) -> str:
    try:
        page = session.read(handle, size=PREVIEW)
    except NotFound:
        return "[retracted]"
    return page if page.pages == 1 else f"{page}\n[cut short: add {handle.lstrip('#')} to this command for all of it]"


def _updated(info: SessionInfo) -> str:
    return datetime.fromtimestamp(info.updated, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
