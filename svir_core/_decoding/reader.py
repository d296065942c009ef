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
    """A reader's hint for the fast path, about an event that did nothing but add one string.

    The string was the value of `key`, and was not empty. The reader promises that the same event
    with another such string would come to no more than `append(string)`, whatever strings or
    integers the keys in `ignored` then have at the top of the event.

    The keys in `mirrors` had the same string, and must have again.

    The keys in `counters` may have other integers too, at any depth, such as those of a running
    usage. Then `catch_up` is given the last such event, before the reader is next called.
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
    has_unnamed_events: ClassVar[bool] = False  # so that a name is a dialect

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer

    @abstractmethod
    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        """Read an event that is no error. `name` is that of its `event:` line, if it had one."""

    @abstractmethod
    def read_whole(self, body: Any) -> Ending | None:
        """Read a body that is one JSON object or array, and no error. None means that it was cut.

        Raise `no_answer()` if it is not an answer of this protocol.
        """

    def read_done_marker(self) -> Ending | None:
        """Read `[DONE]`. None means that the answer was cut."""
        return None

    def read_end_of_input(self) -> Ending | None:
        """The body has ended between two events. None means that the answer was cut."""
        return None

    def update_usage(self) -> None:  # noqa: B027
        """Give the builder the usage so far, if the reader has put off reading it."""

    def salvage(self, event: Object) -> None:  # noqa: B027
        """The answer fails. Give the builder what is held back, and the usage in this last event.

        `event` is empty if the failure is not one that the server reported.
        """

    def _type_of(self, event: Object, name: str) -> str:
        """Go by the `type` in the data, since some servers send no names."""
        kind = event.get("type")
        if kind and type(kind) is str:
            return kind
        field(event, "type", str)  # which raises unless it is absent
        self._answer.repair(Repair.MISSING_TYPE)
        return name


def no_answer() -> Error:
    return Error(
        "unsupported",
        "the response is JSON, but no answer of this protocol; check the URL and the protocol",
    )
