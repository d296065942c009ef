"""All that a protocol supplies in the server's role, in one record."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

from .._protocol_table import PACKAGES
from .._values.answer import Model
from .._values.checks import EMPTY
from .._values.errors import Error
from .._values.jsontext import Object
from .._values.origin import Origin
from .._values.parts import Opaque, Part, Reasoning
from .._values.request import Request
from ._embeddings import EmbeddingRole
from ._fields import Fields, read_body

if TYPE_CHECKING:
    from ._writer import BaseWriter

Action: TypeAlias = Literal["answer", "stream", "count", "embed", "compact"]

_PLAIN_HEADER = re.compile(r"[ -~]{1,4096}")


class Route(NamedTuple):
    """What the path of a POST asks for."""

    role: "ServerRole"
    action: Action
    model: str | None  # where the path names it
    prefix: str  # what the path has before the route, such as `/v1`
    query: str = ""

    def writer(self, request: Request) -> "BaseWriter":
        """Make the writer of the answer, in the framing that the URL asks for."""
        return self.role.writer_for(self.query)(request)


class ServerRole(ABC):
    """Each protocol's `_server` package has a subclass, and its one instance as `ROLE`."""

    name: ClassVar[str]
    Writer: ClassVar[type["BaseWriter"]]
    # Patterns for the end of a path, which is unescaped. One may have a group named `model`.
    routes: ClassVar[Mapping[str, Action]]
    # The opaque data that a carrier takes, by the type of its part. See `filter_to_shape`.
    carried: ClassVar[Mapping[type, Mapping[str, Any]]]
    passed_headers: ClassVar[Sequence[str]] = ()  # a caller's, to a backend of this protocol
    key_parameter: ClassVar[str | None] = None  # where a query may hold the key
    embeddings: ClassVar[EmbeddingRole]  # needed only with a route whose action is "embed"
    models_path: ClassVar[str] = "/models"

    @abstractmethod
    def read_fields(self, body: Fields, model: str | None) -> Request:
        """Read a body. `model` is that of the route."""

    def read(
        self,
        body: object,
        model: str | None = None,
        headers: Mapping[str, str] = EMPTY,
        earlier: Origin | None = None,
    ) -> Request:
        """Read a parsed body into a request that has an `origin`, or raise `invalid_request`.

        model: the route's, where the path names it.
        headers: the caller's, with names in lower case. Those that belong to the protocol, such
            as `anthropic-beta`, become the request's `headers`.
        earlier: the origin of an earlier request. Where this body holds the very same objects as
            that one did, and they have not been changed, their values need not be made again.
        """
        request = read_body(partial(self.read_fields, model=model), body, self.name, earlier)
        passed = {name: headers[name] for name in self.passed_headers if headers.get(name)}
        for name, value in passed.items():
            if not _PLAIN_HEADER.fullmatch(value):
                raise Error("invalid_request", f"the {name} header must be printable ASCII")
        if not passed or not request.origin:
            return request
        return request.replace(headers=passed, origin=request.origin.replace(headers=(*passed,)))

    @abstractmethod
    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        """Return what says the same as this protocol's opaque part, for another protocol.

        An empty result means that the model can do without the part. None means that it is content
        which nothing can replace, so that the request must be refused.
        """

    def writer_for(self, query: str) -> type["BaseWriter"]:
        """Return the class that writes the stream for a URL with this query."""
        return self.Writer

    def wants_stream(self, route: Route, body: Mapping[str, Any]) -> bool:
        return route.action == "stream" or body.get("stream") is True

    def wants_usage(self, body: Mapping[str, Any]) -> bool:
        """Say whether the stream for this body, which need not be valid, has the usage."""
        return True

    def for_own_protocol(self, request: Request, as_read: Request) -> Request:
        """Apply a layer's changes to any opaque part that repeats what was changed."""
        return request

    def for_other_protocol(self, request: Request, dropped: list[str]) -> Request:
        """Take out of a caller's request what would harm a backend of another protocol."""
        return request

    def check_other_protocol(self, request: Request) -> None:  # noqa: B027
        """Raise if another protocol's request would be unsafe for a backend of this one."""

    @abstractmethod
    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        """Return reasoning as a server of this protocol gives it."""

    def write_models(self, models: Sequence[Model]) -> Object:
        """Write the list of models, unless this protocol uses another's."""
        return {}

    def write_model(self, model: Model) -> Object:
        """Write one entry of that list."""
        return {}

    def is_own_caller(self, prefix: str, headers: Mapping[str, str]) -> bool:
        """Say whether a request to a path that several protocols share is surely of this one."""
        return False

    def write_count(self, tokens: int) -> Object:
        """Write the answer of a route that counts a request's tokens."""
        return {"input_tokens": tokens}


@cache
def role_named(name: str) -> ServerRole:
    """Return the role of a protocol of the table, which is imported only now."""
    role: ServerRole = import_module(f"svir_core.{PACKAGES[name]}._server").ROLE
    return role


def all_roles() -> Iterable[ServerRole]:
    return map(role_named, PACKAGES)


def find_route(path: str, query: str = "") -> Route | None:
    for role, pattern, action in _routes():
        if found := pattern.search(path):
            return Route(role, action, found.groupdict().get("model"), path[: found.start()], query)
    return None


@cache
def _routes() -> list[tuple[ServerRole, re.Pattern[str], Action]]:
    return [
        (role, re.compile(rf"{pattern}\Z"), action)
        for role in all_roles()
        for pattern, action in role.routes.items()
    ]
