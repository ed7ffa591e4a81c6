"""Reading a user's file of JSON, within the limits on size and nesting."""

import json
import re
from pathlib import Path
from typing import Any

from worktop.errors import InvalidInput, LimitExceeded
from worktop.formats.message import MAX_DEPTH

MAX_FILE_BYTES = 256 * 2**20

_NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # files joined with `cat` have byte-order marks between them


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to ask for
        if len(data) > MAX_FILE_BYTES:
            raise LimitExceeded(f"{path}: over the limit of {MAX_FILE_BYTES // 2**20} MB. Split the file.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path}: byte {error.start:,} is not {error.encoding}. Save it as UTF-8 text.") from error


def read_values(path: Path) -> list[tuple[int, Any]]:
    """Each JSON value in a file, with the line it starts on. JSON has one value, and JSON Lines has many."""
    text, decoder = read_text(path), json.JSONDecoder()
    values: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidInput(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}).") from error
        except RecursionError:
            raise LimitExceeded(f"{path}, line {line}: nested more than {MAX_DEPTH} levels deep.") from None
        except ValueError as error:  # Python's own limit on the digits of an integer
            raise LimitExceeded(f"{path}, line {line}: a number has too many digits.") from error
        values.append((line, value))
    return values
