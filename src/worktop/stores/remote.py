"""What the stores on a server share: timeouts, checksums, and addresses that are safe to show."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import accumulate
from urllib.parse import parse_qsl, urlsplit

from worktop.errors import SettingsError

CONNECT_SECONDS = 2
REPLY_SECONDS = 5


class Address:
    """A server's URL. As text, it has no password."""

    def __init__(self, url: str) -> None:
        # A parser's own complaints quote the URL, and it may take part of an unescaped password for the host.
        malformed = SettingsError(
            "The store's URL is malformed. Expected scheme://user:password@host:port/database, with any @ : / ? # or % "
            "in the name or password percent-encoded."
        )
        try:
            parts = urlsplit(url)
            _ = "," in parts.netloc or parts.port  # it must be a number, unless this is a list of hosts
        except ValueError:
            raise malformed from None
        if url.count("@") > min(parts.netloc.count("@"), 1) or "#" in url:
            raise malformed
        self.path, self.malformed = parts.path, malformed
        self.options = dict(parse_qsl(parts.query))
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __repr__(self) -> str:
        return self._shown


def checksum(previous: str, record: bytes) -> str:
    """The `Cursor.checksum` of a session once this record is added."""
    return blake2b(previous.encode() + record, digest_size=8).hexdigest()


def checksums(records: Iterable[bytes]) -> list[str]:
    return list(accumulate(records, checksum, initial=""))[1:]
