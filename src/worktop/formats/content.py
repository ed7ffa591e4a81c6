"""The `content` of a message or a result, which in every format is a string or a list of typed parts."""

from collections.abc import Collection
from typing import Any

from worktop.formats.base import Json, expect

TEXT_TYPES = ("text", "input_text", "output_text")
MEDIA_TYPES = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")
MARKERS = ("cache_control", "prompt_cache_breakpoint")
NESTED = ("content", "output")


def is_text(part: Json) -> bool:
    return part.get("type") in TEXT_TYPES


def parts_of(content: Any, text_type: str = "text") -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}] if content else []
    return list(content or [])


def with_parts(text: str, parts: list[Json], text_type: str = "text") -> str | list[Json]:
    return parts_of(text, text_type) + parts if parts else text


def data_url(media_type: str | None, base64: str) -> str:
    return f"data:{media_type or 'application/octet-stream'};base64,{base64}"


def last_marker(content: Any) -> Json | None:
    """The field that makes its last part the end of a cached prefix."""
    last = content[-1] if isinstance(content, list) else {}
    return {name: last[name] for name in MARKERS if name in last} or None


def unmarked(node: Any) -> Any:
    """A message, or its content, without cache markers."""
    if isinstance(node, list):
        return [unmarked(part) for part in node]
    if not isinstance(node, dict):
        return node
    return {name: unmarked(value) if name in NESTED else value for name, value in node.items() if name not in MARKERS}


def media(message: Json) -> list[Json]:
    """The images, files and audio in the content of a message or a result, without cache markers."""
    lists = (parts for name in NESTED if isinstance(parts := message.get(name), list))
    return [unmarked(part) for parts in lists for part in parts if part.get("type") in MEDIA_TYPES]


def read(content: Any, path: str, structure: Collection[str] = ()) -> tuple[str, bool]:
    """The text, and whether there are attachments: parts that are neither text nor of a `structure` type."""
    if content is None or isinstance(content, str):
        return content or "", False
    texts, attachments = [], False
    for at, part in enumerate(expect(content, list, path)):
        if is_text(expect(part, dict, f"{path}[{at}]")):
            texts.append(expect(part.get("text"), str, f"{path}[{at}].text"))
        elif expect(part.get("type", ""), str, f"{path}[{at}].type") not in structure:
            attachments = True
    return "\n".join(texts), attachments


def rewrite(
    content: Any, text: str | None, no_attachments: bool, text_type: str = "text", structure: Collection[str] = ()
) -> Any:
    """`content` with `text` in place of all its text, if given."""
    if not isinstance(content, list):
        return content if text is None else text
    parts = [part for part in content if not no_attachments or is_text(part) or part.get("type") in structure]
    if text is None:
        return parts
    old = [part for part in parts if is_text(part)]
    new = (old[-1] if old else {"type": text_type}) | {"text": text}  # the last part is where a cache marker sits
    new.pop("citations", None)
    at = parts.index(old[0]) if old else len(parts)
    return [*parts[:at], new, *(part for part in parts[at:] if not is_text(part))]
