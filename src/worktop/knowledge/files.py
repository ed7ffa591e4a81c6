"""Documents from Markdown, text and JSON Lines files."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from worktop.errors import InvalidInput
from worktop.knowledge.documents import Document

SUFFIXES = (".md", ".markdown", ".txt", ".jsonl", ".ndjson")


class _Row(msgspec.Struct):
    text: str
    id: str | int | None = None
    title: str | None = None
    source: str | None = None
    date: str | None = None
    version: str | int | float | None = None
    valid_from: str | None = None
    valid_until: str | None = None


def read_documents(*paths: str | os.PathLike[str]) -> list[Document]:
    """Every document in these files and folders, or an error that names the first bad file.

    A Markdown or text file is one document, with its path for an id. Empty and hidden files are passed over.
    """
    found: dict[str, Document] = {}
    for file in dict.fromkeys(file for path in paths for file in _files(Path(path))):
        for document in _documents(file):
            if found.setdefault(document.id, document) != document:
                raise InvalidInput(f"{file}: the id {document.id!r} is used twice. Give each document its own.")
    if not found:
        raise InvalidInput(f"No documents in {', '.join(map(str, paths))}. Expected text in {', '.join(SUFFIXES)}.")
    return list(found.values())


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        visible = (file for file in path.rglob("*") if not any(p[0] == "." for p in file.relative_to(path).parts))
        return sorted(file for file in visible if file.suffix.lower() in SUFFIXES and not file.is_dir())
    if path.exists() and path.suffix.lower() not in SUFFIXES:
        raise InvalidInput(f"Cannot read {path}: expected one of {', '.join(SUFFIXES)}. Convert it to text first.")
    return [path]


def _documents(file: Path) -> Iterator[Document]:
    try:
        data = file.read_bytes()
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))  # honours a byte order mark
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InvalidInput(f"Cannot read {file}: {error}. Save it as UTF-8.") from error
    if "\0" in text:
        raise InvalidInput(f"Cannot read {file}: it is not text. Save it as UTF-8.")
    name = file.as_posix()
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        lines = enumerate(text.split("\n"), 1)
        yield from (_from_line(line, name, number) for number, line in lines if line.strip())
    elif text.strip():
        heading = re.match(r"\s*#[ \t]+(\S.*)", text)
        yield Document(name, text, title=heading[1].strip() if heading else file.stem, source=name)


def _from_line(line: str, name: str, number: int) -> Document:
    try:
        row = msgspec.json.decode(line, type=_Row)
        given = {field: str(value) for field, value in msgspec.structs.asdict(row).items() if value is not None}
        return Document(**{"id": f"{name}:{number}", "source": name} | given)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f'{name}, line {number}: {error}. Each line is a JSON object with a "text".') from error
    except InvalidInput as error:
        raise InvalidInput(f"{name}, line {number}: {error}") from error
