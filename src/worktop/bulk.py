"""For the work that a process does once, when it first meets a long session or a huge text."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MANY = 500


@contextmanager
def in_bulk(count: int) -> Iterator[None]:
    """Building many lasting objects makes no garbage, yet sets off collections that take as long as the work itself."""
    if pausing := count > MANY and gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if pausing:
            gc.enable()
