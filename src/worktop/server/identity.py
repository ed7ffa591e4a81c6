"""Who is calling, by a verified JWT. PyJWT is loaded only where tokens are checked, since it takes 10 MB."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from worktop.cache import Cache
from worktop.errors import SettingsError
from worktop.server.asgi import HTTPError
from worktop.settings import Access

if TYPE_CHECKING:
    import jwt

SHORTEST_SECRET = 32  # bytes, as RFC 7518 asks of HS256
TRUSTED_SECONDS = 60
"""How long a token is taken as verified, so that a key withdrawn from the JWKS stops working."""

_BY_SECRET = ["HS256", "HS384", "HS512"]
_BY_PUBLIC_KEY = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    """The token's `sub`."""
    role: str | None
    tier: str | None
    claims: Mapping[str, Any]


class Verifier:
    def __init__(self, access: Access) -> None:
        if bool(access.jwt_secret) == bool(access.jwks):
            raise SettingsError("Checking tokens takes access.jwt_secret or access.jwks: one of them, and not empty.")
        if access.jwt_secret and len(access.jwt_secret.encode()) < SHORTEST_SECRET:
            raise SettingsError(f"access.jwt_secret: use at least {SHORTEST_SECRET} bytes; a short one can be guessed.")
        self._access, self._keys = access, _key_set(access.jwks) if access.jwks else None
        self._verified = Cache[bytes, tuple[Identity, float]](10_000)

    async def identify(self, token: str) -> Identity:
        """Raises an `HTTPError`: 401 for a bad token, 503 if the keys cannot be fetched."""
        if not token or not token.isascii():
            raise HTTPError(401, "Send a JWT as the API key, or as a bearer token.", "invalid_api_key")
        token_hash, now = sha256(token.encode()).digest(), time.time()
        if (known := self._verified.get(token_hash)) and now < known[1]:
            return known[0]
        import jwt

        try:
            claims = await to_thread.run_sync(self._claims, token)  # it may fetch keys
        except jwt.PyJWKClientConnectionError as error:
            raise HTTPError(503, "The keys that sign tokens cannot be fetched. Try again.") from error
        except (jwt.PyJWTError, KeyError) as error:
            raise HTTPError(401, f"The token was refused: {error}", "invalid_api_key") from error
        user, role, tier = (claims.get(name) for name in ("sub", "role", "tier"))
        if not user or not all(isinstance(value, str | None) for value in (role, tier)):
            raise HTTPError(401, "The token was refused: sub, role and tier must be text.", "invalid_api_key")
        identity = Identity(user, role, tier, claims)
        self._verified.put(token_hash, (identity, min(float(claims["exp"]), now + TRUSTED_SECONDS)))
        return identity

    def _claims(self, token: str) -> dict[str, Any]:
        import jwt

        access = self._access
        key: Any = access.jwt_secret
        if isinstance(self._keys, jwt.PyJWKClient):
            key = self._keys.get_signing_key_from_jwt(token)
        elif self._keys:
            key = self._keys[jwt.get_unverified_header(token).get("kid", "")]
        return jwt.decode(
            token,
            key,
            algorithms=_BY_PUBLIC_KEY if self._keys else _BY_SECRET,
            issuer=access.jwt_issuer,
            audience=access.jwt_audience,
            options={"require": ["exp", "sub"]},
        )


def _key_set(place: str) -> jwt.PyJWKClient | jwt.PyJWKSet:
    import jwt

    if place.startswith(("https://", "http://")):
        return jwt.PyJWKClient(place, timeout=5)
    try:
        return jwt.PyJWKSet.from_json(Path(place).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, jwt.PyJWTError) as error:
        raise SettingsError(f"access.jwks: cannot read the keys in {place}: {error}") from error
