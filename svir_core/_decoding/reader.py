"""What a protocol supplies in order to be decoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .._building.builder import AnswerBuilder, Append
from .._building.finish import Ending
from .._values.errors import Error
from .._values.jsontext import Object, field
from .._values.repairs import Repair


@dataclass(slots=True, eq=False, repr=False)
class Repeat:
    """A reader's hint to the fast path that an event did nothing but add one string.

    The reader promises that the same event with another non-empty string would have no effect other
    than `append(string)`.

    key: the key whose value was the string.
    ignored: top-level keys whose string or integer values may change without any effect.
    counters: keys at any depth whose integer values may change, such as running token counts.
    catch_up: receives the last event that took the fast path, before the reader is next used, so
        that it can read the counters.
    mirrors: other keys that held the same string, and must do so in later events too.
    """

    key: str
    append: Append
    ignored: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()
    catch_up: Callable[[Object], object] | None = None
    mirrors: tuple[str, ...] = ()


class Reader(ABC):
    """Knows what the events of one protocol mean, and tells the builder. It sees no bytes."""

    protocol: ClassVar[str]
    # If true, an event that has an `event:` line deviates from the protocol.
    has_unnamed_events: ClassVar[bool] = False

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer

    @abstractmethod
    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        """Read an event that is not an error. `name` comes from its `event:` line, or is empty."""

    @abstractmethod
    def read_whole(self, body: Any) -> Ending | None:
        """Read a body that is one JSON object or array, and no error. None means that it was cut.

        Raise `no_answer()` if it is not an answer of this protocol.
        """

    @abstractmethod
    def summarise(self, events: list[Object]) -> Object:
        """Return the `body` of the answer's `Wire`, from the events or the whole body it had."""

    def read_done_marker(self) -> Ending | None:
        """Read `[DONE]`. None means that the answer was cut."""
        return None

    def read_end_of_input(self) -> Ending | None:
        """The body has ended between two events. None means that the answer was cut."""
        return None

    def update_usage(self) -> None:  # noqa: B027
        """Give the builder the usage so far, if the reader has put off reading it."""

    def salvage(self, event: Object) -> None:  # noqa: B027
        """Give the builder any held text, and the usage in `event`, before the answer fails.

        `event` is the server's error event. It is empty if the failure had another cause.
        """

    def _type_of(self, event: Object, name: str) -> str:
        """Return the event's type. That in the data counts first: some servers send no names."""
        kind = event.get("type")
        if kind and type(kind) is str:
            return kind
        field(event, "type", str)  # which raises unless it is absent
        self._answer.repair(Repair.MISSING_TYPE)
        return name


def no_answer() -> Error:
    return Error(
        "unsupported",
        "the response is JSON, but not an answer in this protocol; check the URL and the protocol",
    )
