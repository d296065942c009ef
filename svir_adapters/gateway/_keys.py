"""Finding a caller's key, which each protocol's clients put in another place."""

from collections.abc import Mapping
from functools import cache
from urllib.parse import parse_qs

from svir_core._protocol import protocol_named
from svir_core.server._role import ServerRole, all_roles


def find_key(headers: Mapping[str, str], query: bytes, role: ServerRole | None) -> str | None:
    """A key may come in any protocol's header. That of the route's `role` counts first."""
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
