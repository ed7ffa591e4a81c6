"""Finding a user's agent by a name such as `app.py:agent` or `shop.desk:build`. This runs the user's code."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from worktop.engine import Engine
from worktop.errors import InvalidInput

if TYPE_CHECKING:
    from worktop.agent import Agent


def is_target(text: str) -> bool:
    return bool(re.fullmatch(r"(.+\.py|[\w.]+):\w+", text)) and not Path(text).exists()


def load_target(target: str, folder: Path) -> object:
    """A file or module is looked for from `folder`."""
    if not is_target(target):
        raise InvalidInput(f"Expected an agent such as app.py:agent or package.module:agent, got {target!r}.")
    module, _, name = target.rpartition(":")
    file = (folder / module).resolve() if module.endswith(".py") else None
    if file and not file.is_file():
        raise InvalidInput(f"{target}: there is no file {folder / module}.")
    if (home := str(file.parent if file else folder.resolve())) not in sys.path:
        sys.path.insert(0, home)  # as for a script, so that it can import its neighbours
    try:
        loaded = importlib.import_module(file.stem if file else module)
    except Exception as error:
        raise InvalidInput(f"{target}: importing it raised {type(error).__name__}: {error}") from error
    if file and Path(loaded.__file__ or "").resolve() != file:
        raise InvalidInput(f"{target}: another module named {file.stem} is loaded already. Rename the file.")
    if not hasattr(loaded, name):
        raise InvalidInput(f"{target}: {module} has no {name}.")
    return getattr(loaded, name)


def agent_from(found: object, engine: Engine) -> Agent:
    """`found` is an agent, or a function that makes one and may have a parameter named `engine`."""
    from worktop.agent import Agent

    if callable(found):
        make = cast(Callable[..., Any], found)
        try:
            found = make(engine=engine) if "engine" in inspect.signature(make).parameters else make()
        except Exception as error:
            raise InvalidInput(f"Making the agent raised {type(error).__name__}: {error}") from error
    if not isinstance(found, Agent):
        raise InvalidInput(f"Expected an Agent, or a function that returns one, got a {type(found).__name__}.")
    return found
