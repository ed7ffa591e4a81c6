"""Images, audio and files. They are charged by pixels, seconds and pages, never by the length of their base64."""

import binascii
import io
import math
import re
from dataclasses import dataclass

from worktop.tokens.vocabulary import Count

Size = tuple[int, int]

# What is assumed for media given by address or id, whose bytes we never see.
_UNSEEN_IMAGE: Size = (1024, 1024)
_UNSEEN_PAGES = 2
_UNSEEN_SECONDS = 60

_HEADER_CHARACTERS = 400_000  # a photo's size follows its metadata and thumbnail
_RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")  # the formats that providers take; RIFF is WebP
_BYTES_PER_PAGE = 50_000  # for a document whose pages cannot be counted
_COMPRESSED_BYTES_PER_SECOND = 16_000  # 128 kbit/s


@dataclass(frozen=True, slots=True)
class Tiles:
    """OpenAI's older rule: a base charge, and one for each 512-pixel tile."""

    base: int
    tile: int

    def tokens(self, size: Size, detail: str) -> int:
        if detail == "low":
            return self.base
        scale = min(1, 2048 / max(size), 768 / min(size))
        return self.base + self.tile * _squares(size, scale, 512)


@dataclass(frozen=True, slots=True)
class Patches:
    """A charge for each square patch, once the image is shrunk to the model's limits."""

    side: int
    """Pixels."""
    longest_edge: int
    """Pixels."""
    most: int
    """Patches."""
    each: float = 1.0
    """Tokens."""
    most_by_detail: tuple[tuple[str, int], ...] = ()
    """Other limits on patches, for the values of `detail` that change it."""

    def tokens(self, size: Size, detail: str) -> int:
        patches = _squares(size, min(1, self.longest_edge / max(size)), self.side)
        return math.ceil(self.each * min(patches, dict(self.most_by_detail).get(detail, self.most)))


def _squares(size: Size, scale: float, side: int) -> int:
    return math.prod(math.ceil(max(1, round(edge * scale)) / side) for edge in size)


def is_image(source: str) -> bool:
    return _decode(source[:200]).startswith(_RASTER_SIGNATURES)


def image_size(source: str) -> Size:
    """Width and height from the header of a data URL or of bare base64, or a typical size."""
    if not is_image(source):
        return _UNSEEN_IMAGE
    import imagesize  # type: ignore[import-untyped]

    try:
        width, height = imagesize.get(io.BytesIO(_decode(source[:_HEADER_CHARACTERS])))
    except Exception:  # some versions raise on a damaged header, and others answer -1
        return _UNSEEN_IMAGE
    return (width, height) if width > 0 and height > 0 else _UNSEEN_IMAGE


def audio_seconds(source: str) -> float:
    """The length of a recording: exact for WAV, and by a common bit rate otherwise."""
    header = _decode(source[:1000])
    if not header:
        return _UNSEEN_SECONDS
    byte_rate = int.from_bytes(header[28:32], "little") if header[8:16] == b"WAVEfmt " else 0
    return len(source) * 3 / 4 / (byte_rate or _COMPRESSED_BYTES_PER_SECOND)


def file_tokens(source: str, page: int, count: Count) -> int:
    """Tokens for a text file, or for a document at `page` tokens a page."""
    data = _decode(source)
    if not data:
        return _UNSEEN_PAGES * page
    if not data.startswith(b"%PDF"):
        try:
            return count(data.decode())
        except UnicodeDecodeError:
            pass
    pages = len(re.findall(rb"/Type\s{0,9}/Page\b", data))  # none if the page list is compressed
    return page * (pages or math.ceil(len(data) / _BYTES_PER_PAGE))


def other_tokens(source: str) -> int:
    """A rough figure for any other medium, as if it were video: 300 tokens for each second at 2 Mbit/s."""
    return 300 * math.ceil(len(source) * 3 / 4 / 250_000)


def _decode(source: str) -> bytes:
    """The bytes of a data URL or of bare base64, which may be cut short. An address has none."""
    if source.startswith("data:"):
        source = source.partition(",")[2]
    elif ":" in source[:16]:
        return b""
    digits = "".join(source.split())
    try:
        return binascii.a2b_base64(digits[: len(digits) // 4 * 4])
    except ValueError:
        return b""
