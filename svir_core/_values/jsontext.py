"""Helpers for reading and reshaping JSON, which may have any shape, size and depth."""

import json
import math
import re
from collections.abc import Container, Mapping
from itertools import filterfalse
from typing import Any, NoReturn, TypeAlias, TypeVar

from .checks import FrozenDict, FrozenList
from .errors import Error

T = TypeVar("T")

Object: TypeAlias = dict[str, Any]

MAX_DEPTH = 128

SURROGATE = re.compile("[\ud800-\udfff]")
_ALWAYS_SAFE = frozenset({int, bool, type(None)})
_TYPE_NAMES = {str: "a string", int: "an integer", list: "a list", dict: "an object"}


def _no_constant(name: str) -> NoReturn:
    raise json.JSONDecodeError("NaN and infinity are not JSON", "", -1)


PARSER = json.JSONDecoder(parse_constant=_no_constant)
compact = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def parse_at(text: str, start: int, parser: json.JSONDecoder = PARSER) -> tuple[Any, int] | None:
    """Return the value at `start` and where it ends, or None if no JSON value is there."""
    try:
        return parser.raw_decode(text, start)
    except json.JSONDecodeError:
        return None
    except (ValueError, RecursionError):
        pass
    raise Error("response_limit", "the JSON has a number too long or nesting too deep to parse")


def parse(text: str, default: Any = None, parser: json.JSONDecoder = PARSER) -> Any:
    """Return the value of a JSON text, or `default` if it has none that the parser can take."""
    try:
        return parser.decode(text)
    except (ValueError, RecursionError):
        return default


def parse_to_send(text: str) -> Any:
    """Like `parse`, for a value that goes into a request's body, and so must have no infinity."""
    return parse(text, parser=_FINITE_PARSER)


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise Error("unsupported", "the request has a number too large for a float", unsent=True)
    return number


_FINITE_PARSER = json.JSONDecoder(parse_constant=_no_constant, parse_float=_finite)


def serialise(value: Any) -> str:
    """Write parsed JSON as `safe_copy` would leave it. Nearly all needs no such copy."""
    try:
        text = compact(value)
    except (ValueError, RecursionError):
        return compact(safe_copy(value))  # which raises the right error
    is_shallow = len(text) < MAX_DEPTH or text.count("{") + text.count("[") < MAX_DEPTH
    return well_formed(text) if is_shallow else compact(safe_copy(value))


def field(source: Object, key: str, kind: type[T]) -> T | None:
    """Return a field of a known type. Null and the empty string mean absent."""
    value = source.get(key)
    if value is None or value == "":
        return None
    if type(value) is kind:
        return value
    raise Error("protocol", f"the response's `{key}` is not {_TYPE_NAMES[kind]}")


def objects(source: Object, key: str) -> list[Object]:
    """Return a field that is a list of objects."""
    items = source.get(key)
    if type(items) is not list:
        if items is not None:
            field(source, key, list)  # which raises unless it is the empty string
        return []
    for item in items:
        if type(item) is not dict:
            raise Error("protocol", f"an item of the response's `{key}` is not an object")
    return items


def as_object(value: object) -> Object:
    """Return the value if it is an object, and an empty object for anything else."""
    return value if isinstance(value, dict) else {}


def only_objects(values: object) -> list[Object]:
    """Return the objects in a list. Unlike `objects`, this passes over anything else."""
    if not isinstance(values, list):
        return []
    return [value for value in values if isinstance(value, dict)]


def without(source: Mapping[str, Any], keys: Container[str]) -> Object:
    return {key: value for key, value in source.items() if key not in keys}


def present(fields: Mapping[str, Any]) -> Object:
    """Leave out the fields that are None."""
    return {key: value for key, value in fields.items() if value is not None}


def get_path(fields: Mapping[str, Any], path: str) -> Any:
    """Return the value at a path that has dots between its keys, or None."""
    value: Any = fields
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_path(fields: Mapping[str, Any], path: str, value: object) -> Object:
    """Return a copy with `value` at `path`. None removes it, and any object that is left empty."""
    key, _, rest = path.partition(".")
    if rest:
        value = with_path(as_object(fields.get(key)), rest, value) or None
    if value is None:
        return without(fields, (key,))
    return {**fields, key: value}


def count(source: object, key: str, inner_key: str | None = None) -> int | None:
    """Return the non-negative integer under a key or two, or None if anything else is there."""
    value = source.get(key) if isinstance(source, dict) else None
    if inner_key:
        return count(value, inner_key)
    return value if type(value) is int and value >= 0 else None


def is_blank(value: object) -> bool:
    return not value and value != 0


def well_formed(text: str) -> str:
    """Make text valid for UTF-8: join surrogate pairs, and replace lone halves with U+FFFD."""
    if text.isascii() or not SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def safe_copy(value: Any, depth: int = 1) -> Any:
    """Return an immutable copy of parsed JSON, which is safe to compare, pickle and encode."""
    kind = type(value)
    if kind is not dict and kind is not list:
        if kind is float and not math.isfinite(value):
            raise Error("response_limit", "a number in the JSON is too large for a float")
        return well_formed(value) if kind is str else value
    if depth > MAX_DEPTH:
        raise Error("response_limit", f"the response nests deeper than {MAX_DEPTH} levels")
    if kind is list:
        return FrozenList([safe_copy(item, depth + 1) for item in value] if value else ())
    copy = dict(value)
    for key, item in value.items():
        # Most items are safe as they are, and recursing for each would double the time.
        kind = type(item)
        if kind in _ALWAYS_SAFE or (kind is str and item.isascii()):
            continue
        if not (kind is float and math.isfinite(item)):
            copy[key] = safe_copy(item, depth + 1)
    if not "".join(copy).isascii():
        copy = {well_formed(key): item for key, item in copy.items()}
    return FrozenDict(copy)


def other_fields(source: Object, known: frozenset[str]) -> Object:
    """Return a safe copy of the fields that are not `known` and not blank."""
    others = {}
    for key in filterfalse(known.__contains__, source):
        value = source[key]
        if type(value) is str and value.isascii() and key.isascii():
            if value:
                others[key] = value
        elif value or value == 0:
            others[well_formed(key)] = safe_copy(value)
    return others
