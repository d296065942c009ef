"""Where a request came from, if a server read it from a caller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .checks import copy_unchecked
from .parts import Opaque

if TYPE_CHECKING:
    from .request import Message, Request


class AllowedTools(NamedTuple):
    """A caller's limit on which of the declared tools the model may call."""

    key: str  # where the request's `extra_for` holds it
    mode: str  # the `tool_choice` among those tools
    names: Sequence[str]


class Span(NamedTuple):
    """Some items of the caller's history, and the messages that they were read as."""

    messages: tuple["Message", ...]
    # None if they must not be passed on, because they hold something that a gateway made up.
    items: Sequence[Any] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Origin:
    """What `read_request` learned about a request that the request's other fields do not say.

    It travels as `Request.origin`, and so survives `replace`. A client uses it to fit the request
    to its own protocol just before encoding, so each fallback starts from the caller's own form.

    protocol: the name of the protocol that the caller spoke.
    body: the caller's own JSON. Do not change it. A backend of the same protocol gets this, apart
        from what has been changed since it was read.
    as_read: the request before any layer changed it.
    history: the caller's history, in the pieces that can be passed on one by one.
    headers: the names of the request's headers that are the caller's, and belong to that protocol.
    default_max_tokens: the limit for a backend that requires one, if the request has none.
    fixed: which of `model` and `max_tokens` the operator has set, with `Request.replace`.
    references: the paths of fields that refer to what a server stores, or to another server.
    model_choices: the paths of fields, other than `model`, that choose a model.
    hints: the names of fields in the messages and tools that only this protocol has.
    demands: the paths of options that only this protocol has, and that cannot be left out.
    allowed_tools: the caller's limit on which tools the model may call.
    is_large: whether the body was so large that a client should work on it in a thread.
    is_rewritten: whether a `Rewrite` will see the answer, which must then be read in full.
    to_json: a quicker function from the values of a backend's body to its bytes, such as
        `orjson.dumps`. It raises `TypeError` for what it cannot write exactly.
    content_paths: where each `Opaque` part of content stood in the body, for error messages.
    usual: the messages and tools that had a simple form, by the `id()` of their JSON. Each entry is
        that JSON and what it was read as. `ServerRole.read` uses this for its `earlier`.
    """

    protocol: str
    body: Mapping[str, Any]
    as_read: "Request"
    history: Sequence[Span] = ()
    headers: Sequence[str] = ()
    default_max_tokens: int | None = None
    fixed: frozenset[str] = frozenset()
    references: Sequence[str] = ()
    model_choices: Sequence[str] = ()
    hints: Sequence[str] = ()
    demands: Sequence[str] = ()
    allowed_tools: AllowedTools | None = None
    is_large: bool = False
    is_rewritten: bool = False
    to_json: Callable[[Any], bytes] | None = None
    content_paths: Sequence[tuple[Opaque, str]] = ()
    usual: Mapping[int, tuple[object, Any]] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"<Origin {self.protocol}>"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        if unknown := changes.keys() - vars(self):
            raise TypeError(f"an Origin has no field {min(unknown)}")
        return copy_unchecked(self, changes)

    def is_fixed(self, request: "Request", name: str) -> bool:
        """Say whether the request's `model` or `max_tokens` is the operator's decision."""
        return name in self.fixed or getattr(request, name) != getattr(self.as_read, name)
