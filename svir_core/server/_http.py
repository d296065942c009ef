"""Reading the HTTP around a request: the caller's key, and the JSON of the body."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import parse_qs

from .._protocol import protocol_named
from .._values.errors import Error
from .._values.jsontext import PARSER
from ._role import ServerRole, all_roles

_SLICE = 2**20
# Converting an integer takes quadratic time. Even one of 256 bits has only 78 digits.
_MOST_DIGITS = 100
# Writing a float again is slow, and the encoder lets no other thread run meanwhile.
_MOST_FLOATS = 100_000


def find_key(headers: Mapping[str, str], query: bytes, role: ServerRole | None) -> str | None:
    """Return the caller's API key, or None. `headers` has its names in lower case.

    Each protocol's clients send the key in another header, and any of those is accepted. That of
    the route's `role` counts first.
    """
    own = [role] if role else []
    for name in map(_key_header, [*own, *all_roles()]):
        key = headers.get(name, "")
        if name == "authorization":
            scheme, _, key = key.partition(" ")
            key = key if scheme.lower() == "bearer" else ""
        if key.strip():
            return key.strip()
    parameters = parse_qs(query.decode("latin-1"))
    names = [each.key_parameter for each in own or all_roles()]
    return next((parameters[name][0] for name in names if name and name in parameters), None)


@cache
def _key_header(role: ServerRole) -> str:
    return protocol_named(role.name).api.key_header


def count_values(data: bytes | bytearray, limit: int) -> int:
    """Estimate the number of JSON values in a body, far more cheaply than by parsing it.

    Every value but the outermost follows a comma or an opening bracket, so those are counted, and
    an empty list or object counts twice. The estimate is never too low. It may include the commas
    and brackets inside strings, but never so that they take it over `limit`.
    """
    # Working in slices keeps each step short, so that other threads can run in between.
    starts = range(0, len(data), _SLICE)
    count = 1
    for start in starts:
        if (count := count + _count_marks(data[start : start + _SLICE])) > limit:
            break
    else:
        return count
    count, quotes, is_escaped = 1, 0, False
    for start in starts:
        text = data[start + is_escaped : start + _SLICE].replace(b"\\\\", b"")
        is_escaped = text.endswith(b"\\")
        pieces = text.replace(b'\\"', b"").split(b'"')
        count += _count_marks(b"".join(pieces[quotes % 2 :: 2]))  # those outside strings
        quotes += len(pieces) - 1
        if (count := max(count, quotes // 4)) > limit:  # a value and its key have four at most
            break
    return count


def _count_marks(data: bytes | bytearray) -> int:
    # `replace` finds a rare byte several times as fast as `count` or `translate` does.
    return len(data) - len(data.replace(b",", b"").replace(b"[", b"").replace(b"{", b""))


def parse_body(data: bytes | bytearray) -> Any:
    """Return the JSON value of a request's body, or raise `invalid_request`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error("invalid_request", "the body is not UTF-8") from None
    try:
        return (_parser_for_a_large_body() if len(data) > _SLICE else _PARSER).decode(text)
    except (ValueError, RecursionError):
        pass
    raise Error("invalid_request", "the body is not JSON, or nests too deeply")


def _integer(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise Error("invalid_request", f"the body has a number of more than {_MOST_DIGITS} digits")
    return int(digits)


_PARSER = json.JSONDecoder(parse_constant=PARSER.parse_constant, parse_int=_integer)


def _parser_for_a_large_body() -> json.JSONDecoder:
    floats = 0

    def counted_float(digits: str) -> float:
        nonlocal floats
        if (floats := floats + 1) > _MOST_FLOATS:
            raise Error("invalid_request", f"the body has more than {_MOST_FLOATS} floats")
        return float(digits)

    return json.JSONDecoder(
        parse_constant=PARSER.parse_constant,
        parse_int=_integer,
        parse_float=counted_float,
        # The parser is written in C, and lets another thread run only when it calls into Python.
        object_hook=lambda value: value,
    )
