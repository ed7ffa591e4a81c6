"""A file of cases and configurations. All of it is checked before any case is run."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from worktop.errors import InvalidInput, SettingsError
from worktop.evaluation.files import read_text, read_values
from worktop.formats import Json
from worktop.settings import Positive, Share, load_settings

BASELINE = "everything"

Text = Annotated[str, Meta(pattern=r"\S")]
Texts = Text | list[Text]


def listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


class _Table(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class WindowCheck(_Table):
    call: Positive | None = None
    from_call: Positive | None = None
    """With neither, the check is on the last call."""
    has: Texts = []
    lacks: Texts = []
    max_tokens: Positive | None = None

    def __post_init__(self) -> None:
        if self.call and self.from_call:
            raise ValueError("Give `call` or `from_call`, not both")
        if not (self.has or self.lacks or self.max_tokens):
            raise ValueError("A check needs `has`, `lacks` or `max_tokens`")


class Need(_Table):
    """Something that whoever took over the work would have to know."""

    name: Text
    quotes: list[Texts]
    """Any one of them tells it. One that is a list needs all of its parts."""
    from_call: Positive | None = None
    to_call: Positive | None = None

    def __post_init__(self) -> None:
        parts = [part for quote in self.quotes or [""] for part in listed(quote) or [""]]
        if not all(any(map(str.isalnum, part)) for part in parts):
            raise ValueError("Each of the `quotes` needs a word, and there must be one")
        if self.from_call and self.to_call and self.to_call < self.from_call:
            raise ValueError("`to_call` is before `from_call`")


class ExpectedCall(_Table):
    name: Text
    arguments: Json = {}
    """The call may have others too."""


class CaseTurn(_Table):
    say: Text
    has: Texts = []
    lacks: Texts = []
    matches: Text | None = None
    calls: list[Text | ExpectedCall] = []
    never_calls: Texts = []
    judge: Text | None = None
    approval: Literal["approve", "reject"] | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.matches or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"`matches` is not a regular expression ({error})") from None


class Case(_Table):
    name: Text
    recording: Text | None = None
    checks: list[WindowCheck] = []
    needs: list[Need] = []
    turns: list[CaseTurn] = []
    user: Text = "eval"
    context: Json = {}

    def __post_init__(self) -> None:
        if bool(self.recording) == bool(self.turns):
            raise ValueError("A case needs either `recording` or `turns`")
        if self.turns and self.checks:
            raise ValueError("`checks` go with a `recording`. A turn holds its own")
        if self.turns and self.needs:
            raise ValueError("`needs` go with a `recording`")
        if self.turns and not any(
            t.has or t.lacks or t.matches or t.calls or t.never_calls or t.judge for t in self.turns
        ):
            raise ValueError("None of the `turns` has a check")


class Actor(_Table):
    """Who answers. A configuration's fields override those at the top of the file."""

    agent: Text | None = None
    model: Text | None = None
    base_url: Text | None = None
    system: str | None = None


class Judge(_Table):
    model: Text
    base_url: Text | None = None


class Tolerance(_Table):
    cost: Annotated[float, Meta(ge=0)] = 0.1
    """A share of the last run's."""
    hit_rate: Share = 0.05
    wasted_share: Share = 0.05
    lost_edits: Share = 0.02
    lost_needs: Share = 0.02


class _File(Actor):
    cases: Annotated[list[Any], Meta(min_length=1)] = msgspec.field(default_factory=list)
    configurations: dict[str, Any] = {}
    judge: Judge | None = None
    repeat: Annotated[int, Meta(ge=1, le=1000)] = 1
    tolerance: Tolerance = msgspec.field(default_factory=Tolerance)


@dataclass(frozen=True)
class Configuration:
    name: str
    actor: Actor
    settings: Json
    sends_everything: bool = False


@dataclass(frozen=True)
class Suite:
    path: Path
    cases: list[Case]
    configurations: list[Configuration]
    """The baseline is last."""
    judge: Judge | None
    repeat: int
    tolerance: Tolerance

    def place(self, case: Case) -> str:
        return f"{self.path}, case {case.name!r}"


def read_suite(path: Path) -> Suite:
    file = _convert(_parse(path), _File, str(path))
    if not file.cases:
        raise InvalidInput(f"{path}: there are no `cases`.")
    cases = [_convert(case, Case, f"{path}, case {_name(case, at)}") for at, case in enumerate(file.cases, 1)]
    configurations = [_configuration(path, file, *named) for named in (file.configurations or {"default": {}}).items()]
    baseline = Configuration(BASELINE, configurations[0].actor, configurations[0].settings, sends_everything=True)
    suite = Suite(path, cases, [*configurations, baseline], file.judge, file.repeat, file.tolerance)

    names: set[str] = set()
    for case in cases:
        if case.name in names:
            raise InvalidInput(f"{suite.place(case)}: name: an earlier case has it too.")
        names.add(case.name)
        if case.turns and (mute := [one.name for one in configurations if not (one.actor.agent or one.actor.model)]):
            raise InvalidInput(f"{suite.place(case)}: turns: configuration {mute[0]!r} has no `agent` or `model`.")
        if not file.judge and (judged := [at for at, turn in enumerate(case.turns) if turn.judge]):
            raise InvalidInput(f"{suite.place(case)}: turns[{judged[0]}].judge: the file names no `judge` model.")
    return suite


@contextmanager
def at_field(place: str, field: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, SettingsError) as error:
        raise InvalidInput(f"{place}: {field}: {error}") from error


def _parse(path: Path) -> Any:
    if path.suffix.lower() in (".json", ".jsonl"):
        values = [value for _, value in read_values(path)]
        only = values[0] if len(values) == 1 else values
        is_case = isinstance(only, dict) and "name" in only and "cases" not in only
        return {"cases": [only] if is_case else only} if is_case or isinstance(only, list) else only
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: not TOML. {error}.") from error


def _name(case: Any, number: int) -> str:
    return repr(case["name"]) if isinstance(case, dict) and isinstance(case.get("name"), str) else str(number)


def _configuration(path: Path, file: _File, name: str, table: Any) -> Configuration:
    place = f"{path}, configuration {name!r}"
    if name == BASELINE:
        raise InvalidInput(f"{place}: that is the name of the built-in baseline. Choose another.")
    settings = dict(_convert(table, Json, place))
    actor = {field: settings.pop(field, getattr(file, field)) for field in Actor.__struct_fields__}
    if stores := settings.keys() & {"store", "index"}:
        raise InvalidInput(f"{place}: {min(stores)}: each case runs in an empty store in memory. Leave it out.")
    try:
        load_settings(settings)
    except SettingsError as error:
        raise InvalidInput(f"{place}: {str(error).replace(' in the arguments', '')}") from error
    return Configuration(name, _convert(actor, Actor, place), settings)


def _convert[T](value: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$")
        problem = re.sub(r"Expected `str` matching regex .*", "It is blank", problem) + "."
        if unknown := re.search(r"unknown field `(.*)`", problem):
            tables: list[type[_Table]] = [*_Table.__subclasses__(), _File]
            known = {name for table in tables for name in table.__struct_fields__}
            close = get_close_matches(unknown[1], sorted(known - {unknown[1]}), n=1)
            problem = f"Unknown field `{unknown[1]}`." + "".join(f" Did you mean `{name}`?" for name in close)
        raise InvalidInput(": ".join(filter(None, [place, field.strip(".`"), problem]))) from None
