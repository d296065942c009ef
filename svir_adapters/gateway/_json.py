"""Parsing a body with orjson, wherever that gives exactly what the standard library would.

orjson is several times quicker, but it differs in three ways:

- It refuses some bodies that the core accepts, such as those with half a surrogate pair, a byte
  order mark or a number too large for a float. The core then parses the body, or names its fault.
- It reads an integer of more than 64 bits as a float, and says nothing. So a body that may have
  such an integer is left to the core.
- It writes infinity as null. But it never reads infinity, and svir's own values cannot hold it, so
  it may write a request whose body it has read. For anything else that it cannot write it raises
  `TypeError`, and the core's encoder takes over.
"""

from typing import Any, NamedTuple

import orjson

to_json = orjson.dumps

# Every digit becomes "0", each byte that can stand before a number ",", and the rest "x". Most long
# runs of digits are inside ids and hashes, and so follow a letter or a quotation mark.
_KINDS = bytes(
    ord("0" if byte in b"0123456789" else "," if byte in b":,[- \t\r\n" else "x")
    for byte in range(256)
)
_LONG_NUMBER = b"," + b"0" * 19


class Parsed(NamedTuple):
    value: dict[str, Any] | list[Any]
    is_compact: bool  # whether `to_json` gives the very bytes that it was parsed from


def parse_quickly(data: bytes | bytearray) -> Parsed | None:
    """Return the body's object or list, or None if the core must parse it."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(value, dict | list):
        return None
    if (is_compact := _writes_back(value, data)) or _LONG_NUMBER not in data.translate(_KINDS):
        return Parsed(value, is_compact)
    return None


def _writes_back(value: object, data: bytes | bytearray) -> bool:
    """Most clients write JSON just as orjson does, and the same bytes prove that nothing was lost.

    This costs less than the search for a long number, because most of it is putting the strings
    into UTF-8. Python keeps that form, and the backend's body needs it anyway.
    """
    try:
        return to_json(value) == data
    except TypeError:  # it nests deeper than orjson writes
        return False
