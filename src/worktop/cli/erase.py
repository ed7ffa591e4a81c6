"""`worktop erase-user`."""

from typing import Annotated

import typer

from worktop.cli.options import ConfigOption, JsonOption, StoreOption, TenantOption, erasing_engine
from worktop.cli.output import print_json, say, warn
from worktop.erasure import erase_user
from worktop.errors import InvalidInput, NotFound
from worktop.log.keys import key_for

WHOLE_HASH = 32  # characters


def command(
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's name.")],
    tenant: TenantOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a user's sessions, memories and limit counters. This cannot be undone."""
    user = key_for(None, user, None).user
    with erasing_engine(store, config) as engine:
        tenants = {info.key.tenant for info in engine.store.sessions(None, user)}
        tenant = _whole(tenant or "", tenants)
        erased = erase_user(engine.logs, engine.memory if engine.index else None, tenant, user)
    if as_json:
        print_json(erased._asdict())
    else:
        say(f"Erased {', '.join(f'{kind}: {count:,}' for kind, count in erased._asdict().items())}.")
    if tenants - {tenant}:
        warn(f"Another tenant also has a user {user!r}, who was left alone. See `worktop sessions list --user`.")


def _whole(start: str, tenants: set[str]) -> str:
    if len(start) in (0, WHOLE_HASH):
        return start
    meant = [tenant for tenant in tenants if tenant.startswith(start)]
    if len(meant) > 1:
        raise InvalidInput(f"More than one tenant starts with {start!r}. Give more of the hash.")
    if not meant:
        raise NotFound(f"This user has no session in a tenant that starts with {start!r}. Give the whole hash.")
    return meant[0]
