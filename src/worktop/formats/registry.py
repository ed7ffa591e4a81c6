"""The formats that this process knows: the built-in ones, those registered, and those that packages declare."""

from worktop.errors import InvalidInput, SettingsError
from worktop.formats.anthropic import Anthropic
from worktop.formats.chat import ChatCompletions
from worktop.formats.checked import checked
from worktop.formats.format import Format
from worktop.formats.responses import Responses

ENTRY_POINTS = "worktop.formats"

BUILT_IN = CHAT, RESPONSES, ANTHROPIC = ChatCompletions(), Responses(), Anthropic()


class _Registry(dict[str, Format]):
    """For names that were checked once, such as a stored session's."""

    def __missing__(self, api: str) -> Format:
        load_installed()
        if api not in self:
            raise SettingsError(
                f"The session is in the wire format {api!r}, which this process lacks. "
                "Register it first, or install the package that declares it."
            )
        return self[api]


FORMATS = _Registry({fmt.api: fmt for fmt in BUILT_IN})


def register[T: type[Format]](kind: T) -> T:
    """Add a format of your own under its `api`. It also serves as a class decorator."""
    if not (isinstance(kind, type) and issubclass(kind, Format)):
        raise SettingsError(f"register: expected a subclass of Wire, got {kind!r}.")
    api = getattr(kind, "api", None)
    if not api or not isinstance(api, str) or FORMATS.get(api) in BUILT_IN:
        raise SettingsError(f"{kind.__name__}.api: expected a name of its own, got {api!r}.")
    FORMATS[api] = checked(kind)
    return kind


def load_installed() -> None:
    """Searching the installed packages is slow, so it waits until a name is unknown or a gateway starts."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        if entry.name not in FORMATS:
            register(entry.load())


def format_named(api: object) -> Format:
    """For a name that a caller gave."""
    if isinstance(api, str) and api not in FORMATS:
        load_installed()
    if not isinstance(api, str) or api not in FORMATS:
        raise InvalidInput(f"api: expected one of {', '.join(FORMATS)}, got {api!r}.")
    return FORMATS[api]
