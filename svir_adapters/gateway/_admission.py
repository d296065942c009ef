"""Deciding who may call, before a request's body is read."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from svir_core.server import Route, find_key

from ._asgi import Scope, awaited, http_error

Authenticate: TypeAlias = Callable[[str | None], object]

_log = logging.getLogger("svir.gateway")


class Caller(NamedTuple):
    key_digest: str  # empty if the gateway asks for no key
    context: Mapping[str, Any]


@dataclass(frozen=True)
class Admission:
    """The fields are the `Gateway`'s options of the same names."""

    authenticate: Authenticate | None
    accept_host: Callable[[str], bool] | None

    async def admit(self, headers: dict[str, str], scope: Scope, route: Route | None) -> Caller:
        """Return who is calling, or raise a 401 or a 403."""
        if self.accept_host and not self.accept_host(_host_name(headers)):
            raise http_error(403, "this gateway does not answer to the name in the Host header")
        if self.authenticate is None:
            if "origin" in headers:
                raise http_error(403, "a gateway that asks for no key serves no web page")
            return Caller("", {})
        key = find_key(headers, scope.get("query_string", b""), route.role if route else None)
        context = await awaited(self.authenticate(key))
        if not isinstance(context, Mapping):
            if context:  # it was meant as a yes, and the 401 alone would not say what is wrong
                _log.warning("to admit a caller, authenticate must return a mapping, such as {}")
            raise http_error(401, "the API key is wrong or missing")
        digest = hashlib.sha256((key or "").encode()).hexdigest()
        return Caller(digest, {"cache_scope": digest, **context})


def _host_name(headers: dict[str, str]) -> str:
    without_port = re.sub(r":\d*\Z", "", headers.get("host", ""))
    return without_port.lower().removeprefix("[").removesuffix("]")
