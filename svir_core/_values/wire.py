"""What a backend sent beyond svir's own fields, kept for a caller of the same protocol.

A gateway must give its caller the answer that the backend wrote, with fields that svir has never
heard of. The text and the tool calls always come from the events and the parts, where a layer can
change them. Everything around them travels in two values, which a decoder makes only when it is
told that the answer will be relayed:

- A `Provenance` is attached to events. It lets a `Writer` use the backend's ids and fields while
  the answer is still arriving.
- A `Wire` is a field of the `Completion`. It serves an answer that is written all at once, because
  the caller asked for no stream or because it comes from a cache.

Either may repeat the answer's text, so neither outlives a change. An event that is made anew, also
by `dataclasses.replace`, has no provenance, and a completion that is changed loses its wire.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from .checks import EMPTY, assign, check_name, freeze, make_unchecked
from .stored import stored_as

T = TypeVar("T")


class Provenance(NamedTuple):
    """Where an event came from. The events that were made of one backend event share it.

    protocol, id, model: those of the backend's answer.
    events: the JSON of that backend event, after that of any earlier ones which gave no event of
        their own. Events that only repeat the one before with other text are not listed.
    is_commentary: whether the text is the model's remark on its work, and not its answer.
    is_signed_late: whether the answer has a signature that only its completion will show.
    is_whole: whether the whole answer has already arrived, so that `Completed` follows at once.
    """

    protocol: str | None
    id: str | None
    model: str | None
    events: Sequence[dict[str, Any]] = ()
    is_commentary: bool = False
    is_signed_late: bool = False
    is_whole: bool = False


class Traceable:
    """The base of the events that may have a provenance.

    It is a slot and not a field, so that it costs a decoder nothing for each token, and so that
    `==`, `repr`, `asdict` and `replace` do not see it.
    """

    __slots__ = ("_provenance",)


def provenance_of(event: object) -> Provenance | None:
    return getattr(event, "_provenance", None)


def with_provenance(event: T, provenance: Provenance | None) -> T:
    """Set the provenance of an event that nobody else has yet, and return the event."""
    if provenance and isinstance(event, Traceable):
        assign(event, "_provenance", provenance)
    return event


@stored_as("wire")
@dataclass(frozen=True, repr=False)
class Wire:
    """The fields of a backend's answer. `body` has a form that its protocol's writer knows.

    Even with an empty `body`, it says that the completion's `usage.raw` is of this protocol.
    """

    protocol: str
    body: Mapping[str, Any]
    # The backend's last events, which are in no `Provenance`. They matter only to a live stream.
    last_events: Sequence[dict[str, Any]] = field(default=(), compare=False)
    # The content and the usage that it describes. One that was stored learns them when it is read.
    subject: tuple[object, object] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_name("protocol", self.protocol)
        assign(self, "body", freeze("body", self.body))

    def still_true_of(self, content: object, usage: object) -> "Wire | None":
        """Return as much of this as is true of a completion that may have been changed."""
        if self.subject is None:
            return replace(self, subject=(content, usage))
        if self.subject[1] != usage:
            return None
        if self.subject[0] == content:
            return self
        return make_unchecked(
            Wire, protocol=self.protocol, body=EMPTY, last_events=(), subject=(content, usage)
        )
