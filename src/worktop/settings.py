"""Every setting, in one validated model. Arguments override the environment, which overrides `worktop.toml`."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from worktop.errors import SettingsError

ENV_PREFIX = "WORKTOP_"
DEFAULT_FILE = "worktop.toml"
# Any other empty variable counts as unset. One of these is a secret that went missing on its way.
_MEANT_WHEN_EMPTY = ("WORKTOP_ACCESS__JWT_SECRET", "WORKTOP_ACCESS__JWKS", "WORKTOP_INDEX")

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Task = Literal["queries", "tools", "memories"]
Duration = Annotated[float, Meta(gt=0)] | Annotated[str, Meta(pattern=r"^\d+(\.\d+)?[smhd]?$")]
"""Seconds, or a text such as "90s", "15m", "24h" or "7d"."""


def seconds(duration: float | str) -> float:
    text = str(duration)
    unit = {"s": 1, "m": 60, "h": 3600, "d": 86400}.get(text[-1])
    return float(text[:-1]) * unit if unit else float(text)


def duration(given: object) -> float:
    """In seconds, from a value that has not been checked."""
    with suppress(msgspec.ValidationError):
        if found := seconds(msgspec.convert(given, Duration)):
            return found
    raise SettingsError(f"Expected a time above 0, such as 90s, 15m, 24h or 7d, got {given!r}.")


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ToolRule(_Section, frozen=True):
    """How one tool's results are treated."""

    shrink: bool = True
    """False: a result is shown word for word or not at all."""
    keep_latest: Positive | None = None
    """All but this many of its results leave the window at the next rewrite."""
    pin_latest: bool = False
    """Its latest result stays whole in every window, as a pinned message does."""
    omit_fields: tuple[str, ...] = ()
    """Fields to leave out of its JSON results, at any depth."""
    shelf_life: Duration | None = None
    """A note marks a result as stale once it is this old."""
    pinned: bool = False
    """The tool is shown whatever else is chosen."""


class Shares(_Section, frozen=True):
    """Caps, as shares of the room beside the system prompt and tools. What a layer leaves flows to history."""

    digest: Share = 0.9
    result: Share = 0.5
    """One tool result, when the model has a tool to read the rest."""
    notes: Share = 0.25
    """The notes that the application gives to one call."""
    memory: Share = 0.1
    evidence: Share = 0.3
    recall: Share = 0.8


class Access(_Section, frozen=True):
    """Who may call the web apps."""

    jwt_secret: str | None = None
    jwks: str | None = None
    """The URL or path of the public keys that sign tokens."""
    jwt_issuer: str | None = None
    jwt_audience: str | None = None
    hosts: tuple[str, ...] = ()
    """Names that a request on loopback may give as its Host, beside loopback's own."""
    origins: tuple[str, ...] = ()
    """Web origins whose pages may call, beside the app's own."""
    max_body_mb: Annotated[float, Meta(gt=0)] = 32

    @property
    def checks_tokens(self) -> bool:
        """An empty secret, or an issuer with no key, asks for checking too. It is refused, and never means "off"."""
        return any(one is not None for one in (self.jwt_secret, self.jwks, self.jwt_issuer, self.jwt_audience))

    def __repr__(self) -> str:
        return "Access(...)"  # it holds a secret


class Gateway(_Section, frozen=True):
    upstream: str | None = None
    """The provider's base URL."""
    upstream_key: str | None = None
    """Sent to the provider in place of the caller's credential."""
    recall: bool = True
    recall_rounds: Positive = 4
    observe: bool = False
    timeout: Duration = 600.0
    """The longest silence from the provider."""
    inspector_token: str | None = None
    """Mounts the inspector, which shows every tenant's conversations to whoever has this."""

    def __repr__(self) -> str:
        return "Gateway(...)"  # it holds a secret


class Settings(_Section, frozen=True):
    window: Positive | None = None
    """Default: the model's own."""
    reserve: Count | None = None
    """Tokens left for the reply. Default: the request's own output limit, else a share of the window."""
    store: str | None = None
    index: str | None = None
    """Where knowledge and memory live. Default: in the store, unless that is Redis."""
    expire_after: Duration | None = None
    """A session is dropped whole once it has been idle this long."""
    tokenizer: str | None = None
    """The path of the model's own `tokenizer.json`."""

    working_size: Count | Literal["auto"] | None = "auto"
    """Past this many tokens of history, a rewrite happens when it pays. None or 0 turns that off.

    "auto" is a size at which nothing is lost from a history of up to 50,000 tokens.
    """
    keep_turns: Positive | None = None
    """The latest user turns that a rewrite keeps whole, room permitting. Default: by size."""
    rewrite_at: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The share of the room that history may fill before a rewrite."""
    rewrite_every: Positive | None = None
    """Rewrite after this many user turns, whatever the size."""
    shares: Shares = Shares()
    tools: dict[str, ToolRule] = {}

    max_tools: Positive | None = None
    """Default: all, unless they cannot fit or the model has `find_tools`."""
    max_passages: Positive = 3
    rules: tuple[str, ...] = ()
    """Texts that stand ahead of every history, such as an organisation's rules or a short FAQ."""
    evidence_first: bool = False
    """Put passages ahead of the history, not beside the request. New ones then cost the cache."""
    embedder: str | None = None
    reranker: str | None = None
    assistant: str | None = None
    assistant_tasks: tuple[Task, ...] = ("queries", "tools", "memories")
    """What the `assistant` model, if there is one, is asked to do."""
    model_timeout: Annotated[float, Meta(gt=0)] = 5.0
    """Seconds that a call waits for an embedder, reranker, retriever or assistant."""

    summarizer: str | None = None
    summarize_after: Positive | None = None
    """Tokens of new messages that call for a summary. Default: 0.6 of what history may grow to."""
    summarize_every: Positive | None = None
    """User turns that call for one, whatever their size."""
    summary_window: Annotated[int, Meta(ge=2_000)] | None = None
    """The summariser's window. Default: its own if known, else the call's; at most 16,000."""
    summary_timeout: Annotated[float, Meta(gt=0)] = 120.0
    """Seconds for one answer of the summariser. No call waits for it."""

    compact_json: bool = True
    label_results: bool = False
    """Head each result with its tool and arguments, and fence it as external data."""
    collapse_floods: bool = False
    """Shorten runs of emoji or of one character in what users type."""
    reminder: str | None = None
    """Closes every request: the place for the output format."""
    cache_markers: bool = True
    alternate_roles: bool | None = None
    """Never send two user messages in a row. Default: for the models whose chat templates refuse that."""
    cache_mb: Positive = 32
    """Megabytes of stored sessions that the process keeps parsed in memory."""
    access: Access = Access()
    gateway: Gateway = Gateway()

    def __post_init__(self) -> None:
        if self.expire_after and not seconds(self.expire_after):
            raise ValueError("expire_after must be above 0. Leave it out to keep sessions for ever.")

    def __repr__(self) -> str:
        shown = msgspec.structs.asdict(self)
        urls = ("store", "index", "embedder", "reranker", "assistant", "summarizer")
        shown |= {name: "..." for name in urls if re.search("@|password|key=", shown[name] or "")}
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def load_settings(arguments: Mapping[str, Any], file: str | os.PathLike[str] | None = None) -> Settings:
    values: dict[str, Any] = {}
    path = Path(file or DEFAULT_FILE)
    sources = {str(path): _from_file(path)} if file or path.is_file() else {}
    sources |= {f"the environment ({ENV_PREFIX}*)": _from_environment(), "the arguments": _plain(arguments)}
    for origin, source in sources.items():  # checked one at a time, so that an error can say where to look
        values = _merged(values, source)
        settings = _validated(values, origin)
    return settings


def _validated(values: dict[str, Any], origin: str) -> Settings:
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        if unknown := re.search(r"unknown field `(.*?)`", str(error)):
            names = [name for section in _Section.__subclasses__() for name in section.__struct_fields__]
            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(unknown[1], names, n=1))
            raise SettingsError(f"Unknown setting {unknown[1]!r} in {origin}.{hint}") from None
        raise SettingsError(f"Bad setting in {origin}: {str(error).replace('`$.', '`')}") from None


def _from_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read the settings in {path}: {error}") from error


def _from_environment() -> dict[str, Any]:
    """WORKTOP_SHARES__DIGEST=0.3 is `shares.digest`."""
    values: dict[str, Any] = {}
    for name, text in os.environ.items():
        setting = name.removeprefix(ENV_PREFIX).lower()
        if name.startswith(ENV_PREFIX) and (text or name in _MEANT_WHEN_EMPTY) and _looks_like_a_setting(setting):
            value: Any = text
            for part in reversed(setting.split("__")):
                value = {part: value}
            values = _merged(values, value)
    return values


def _looks_like_a_setting(name: str) -> bool:
    """Others use the prefix too, as in WORKTOP_VERSION. A near miss is kept, so that it is reported."""
    sections = {"shares": Shares, "access": Access, "gateway": Gateway}
    nested = {f"{section}__{field}": field for section, kind in sections.items() for field in kind.__struct_fields__}
    known, head = [*Settings.__struct_fields__, *nested], name.partition("__")[0]
    return name in nested.values() or bool(get_close_matches(head, known, cutoff=0.8))


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in arguments.items()}


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return base | {
        name: _merged(base[name], value) if isinstance(value, dict) and isinstance(base.get(name), dict) else value
        for name, value in over.items()
    }
