"""Where a request came from, if a server read it from a caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .parts import Opaque


class AllowedTools(NamedTuple):
    """A caller's limit on which of the declared tools the model may call."""

    key: str  # where the request's `extra_for` holds it
    mode: str  # the `tool_choice` among those tools
    names: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What `read_request` learned about a request that the request's other fields do not say.

    It travels as `Request.origin`, and so survives `replace`. A client uses it to fit the request
    to its own protocol just before encoding, so each fallback starts from the caller's own form.

    protocol: the name of the protocol that the caller spoke.
    headers: the names of the request's headers that are the caller's, and belong to that protocol.
    default_max_tokens: the limit for a backend that requires one, if the request has none.
    references: the paths in the body that refer to something that a server stores.
    hints: the names of fields that another protocol lacks, and that an answer can do without.
    lost: the names of fields that no backend gets.
    demands: the paths of options that another protocol lacks, and that cannot be left out.
    allowed_tools: the caller's limit on which tools the model may call.
    content_paths: where each `Opaque` part of content stood in the body, for error messages.
    is_large: whether the body was so large that a client should fit and encode it in a thread.
    """

    protocol: str
    headers: Sequence[str] = ()
    default_max_tokens: int | None = None
    is_large: bool = False
    references: Sequence[str] = ()
    hints: Sequence[str] = ()
    lost: Sequence[str] = ()
    demands: Sequence[str] = ()
    allowed_tools: AllowedTools | None = None
    content_paths: Sequence[tuple[Opaque, str]] = ()
