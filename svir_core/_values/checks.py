"""What every value does when it is built: check its fields, and copy the JSON it is given."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeAlias, TypeVar, get_args

T = TypeVar("T")

Headers: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]

# Room for the 128 levels that a decoder keeps, inside a part; well below the recursion limit.
_MAX_DEPTH = 160

assign = object.__setattr__  # how a frozen dataclass stores a field that it has normalised


def make_unchecked(cls: type[T], /, **fields: object) -> T:
    """Make a dataclass from all its fields, which are in their final form. It is quicker."""
    value = object.__new__(cls)
    assign(value, "__dict__", fields)
    return value


def copy_unchecked(value: T, changes: Mapping[str, object]) -> T:
    """Copy a dataclass with some fields changed, and check nothing."""
    copy = object.__new__(type(value))
    assign(copy, "__dict__", {**vars(value), **changes})
    return copy


def _immutable(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError("svir's values are immutable: change a copy, such as {**value, key: new}")


class FrozenDict(dict[str, Any]):
    """A dict that cannot be changed. `json.dumps` and `==` take it as a dict."""

    __setitem__ = __delitem__ = __ior__ = _immutable
    clear = pop = popitem = setdefault = update = _immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    """A list that cannot be changed."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _immutable
    append = clear = extend = insert = pop = remove = reverse = sort = _immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


EMPTY = FrozenDict()


def freeze(name: str, value: object) -> FrozenDict:
    """Return an immutable deep copy of a JSON object."""
    if type(value) is FrozenDict:  # as when `replace` checks a value's fields again
        return value
    if not isinstance(value, dict):
        check(name, value, Mapping)
    elif not value:
        return EMPTY
    frozen: FrozenDict = _frozen(name, value, 0)
    return frozen


def _frozen(name: str, value: Any, depth: int) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{name} must be JSON, which has no NaN or infinity")
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"{name} holds itself, or nests deeper than {_MAX_DEPTH} levels")
    if isinstance(value, (list, tuple)):
        return FrozenList([_frozen(name, item, depth + 1) for item in value])
    if not isinstance(value, (dict, Mapping)):
        raise TypeError(f"{name} must be JSON, but holds a {type(value).__name__}")
    copy = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise TypeError(f"{name} must be JSON, whose keys are strings")
        copy[key] = item if type(item) is str else _frozen(name, item, depth + 1)
    return FrozenDict(copy)


def thaw(value: Any) -> Any:
    """Return a deep copy of JSON in plain dicts and lists."""
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    return [thaw(item) for item in value] if isinstance(value, list) else value


def check(name: str, value: object, kind: Any, hint: str = "") -> None:
    """Require an instance of `kind`, a class or a union of classes."""
    if not isinstance(value, kind):
        wanted = " or ".join(option.__name__ for option in get_args(kind) or [kind])
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}{hint}")


def check_name(name: str, value: object) -> None:
    """Require a string that is not empty."""
    if not (isinstance(value, str) and value):
        check(name, value, str)
        raise ValueError(f"{name} must not be empty")


def check_choice(name: str, value: object, literal: Any) -> None:
    """Require one of the strings of a `Literal`."""
    if not isinstance(value, str) or value not in literal.__args__:
        check(name, value, str)
        raise ValueError(f"{name} must be one of {', '.join(map(repr, get_args(literal)))}")


def check_number(
    name: str,
    value: Any,
    kind: Any = int,
    *,
    least: float = 0,
    most: float = math.inf,
) -> None:
    """Require a finite number in a range. `kind` may allow floats and None; a bool is no number."""
    if type(value) is int and least <= value <= most and abs(value) < 2**63:
        return  # the usual case, and every `kind` allows it
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not bool")
    check(name, value, kind)
    largest = sys.float_info.max if isinstance(0.0, kind) else math.inf  # an int can be larger
    if value is not None and not (least <= value <= most and abs(value) <= largest):
        bound = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise ValueError(f"{name} must be finite and {bound}")


def check_duration(name: str, seconds: Any) -> None:
    """Require a number of seconds above 0. Infinity is allowed, and means no limit."""
    if seconds != math.inf:
        check_number(name, seconds, int | float)
    if seconds == 0:
        raise ValueError(f"{name} must be more than 0 seconds")


def each(name: str, values: Iterable[T], kind: Any, hint: str = "") -> tuple[T, ...]:
    """Return `values` as a tuple, every item of which is a `kind`."""
    if not isinstance(values, (tuple, list)) and (
        isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable)
    ):
        raise TypeError(f"{name} must be a list, not {type(values).__name__}")
    items = tuple(values)
    for item in items:
        if not isinstance(item, kind):
            check(f"each of {name}", item, kind, hint)
    return items


class _FrozenHeaders(FrozenDict):
    """Headers that have been through `header_dict`, and need not go through it again."""


def header_dict(headers: Headers) -> dict[str, str]:
    """Read pairs, or anything with `.items()`. A repeated name has its values joined."""
    if type(headers) is _FrozenHeaders:
        return dict(headers)
    joined: dict[str, str] = {}
    pairs = headers.items() if hasattr(headers, "items") else headers
    for pair in each("headers", pairs, tuple | list):
        name, value = pair
        if not (isinstance(name, str) and isinstance(value, str)):
            each("a header's name and value", pair, str)
        name = name.lower()
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return joined


def frozen_headers(headers: Headers) -> FrozenDict:
    if type(headers) is _FrozenHeaders:
        return headers
    return _FrozenHeaders(header_dict(headers)) if headers else EMPTY
