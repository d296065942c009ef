"""Reading the HTTP around a request: the caller's key, and the JSON of the body."""

from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import parse_qs

from .._protocol import protocol_named
from .._values.errors import Error
from .._values.jsontext import parse
from ._role import ServerRole, all_roles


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


def parse_body(data: bytes | bytearray) -> Any:
    """Return the JSON value of a request's body, or raise `invalid_request`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error("invalid_request", "the body is not UTF-8") from None
    if (value := parse(text, default=...)) is ...:
        raise Error("invalid_request", "the body is not JSON, or nests too deeply")
    return value
