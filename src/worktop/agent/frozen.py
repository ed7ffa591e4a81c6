"""Messages that cannot be changed. Every run of an agent is handed the same ones, so none has to copy them."""

from typing import Any, NoReturn


def _refuse(*arguments: Any, **named: Any) -> NoReturn:
    raise TypeError("A stored message cannot be changed. Make a new one: message | {'content': ...}.")


class _List(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Dict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _Dict({key: frozen(child) for key, child in value.items()})
    return _List(map(frozen, value)) if isinstance(value, list) else value
