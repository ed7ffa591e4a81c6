"""From a caller's credential, user and session to the key of a log."""

import re
from hashlib import sha256

from worktop.errors import InvalidInput
from worktop.formats.base import expect
from worktop.log.logs import UNNAMED
from worktop.stores import Key

MAX_NAME = 256
_UNFIT_FOR_A_NAME = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def key_for(credential: str | None, user: str | None, session: str | None) -> Key:
    """Whose a call with these arguments is."""
    if session is not None and expect(session, str, "session").startswith(UNNAMED):
        raise InvalidInput(f"session: names that start with {UNNAMED!r} are kept for conversations without one.")
    return checked_key(credential, user, UNNAMED if session is None else session)


def checked_key(credential: str | None, user: str | None, session: str) -> Key:
    """Of any session, including one that the engine named."""
    for name, value in (("user", "-" if user is None else user), ("session", session)):
        if not 0 < len(expect(value, str, name)) <= MAX_NAME or _UNFIT_FOR_A_NAME.search(value):
            raise InvalidInput(f"{name}: expected 1 to {MAX_NAME} characters, none of them a control character.")
    credential = expect(credential or "", str, "credential")
    tenant = sha256(credential.encode("utf-8", "surrogatepass")).hexdigest()[:32] if credential else ""
    return Key(tenant, user or "", session)
