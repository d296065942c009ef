"""The parts of an answer while they arrive, and the announcement of those that have ended."""

from heapq import heappop, heappush
from operator import attrgetter
from typing import TypeAlias

from .._values.answer import PartCompleted
from .._values.checks import make_unchecked
from .._values.errors import CutCall
from .._values.jsontext import Object, safe_copy
from .._values.parts import Image, Opaque, Reasoning, Text

# The sort key of a part. The first number counts parts in the order in which they begin. The second
# is normally 0. A part that is inserted later borrows its neighbour's first number, with -1 to go
# before it or 1, 2, ... to go after it.
Position: TypeAlias = tuple[int, int]

Finished: TypeAlias = Text | Reasoning | Image | Opaque


class PendingPart:
    """A part that is still arriving. One of this plain kind becomes an `Opaque` part."""

    opaque: Object | None = None  # data that must be sent back with it in the next request
    is_closed = False
    part_id = 0  # the builder numbers the parts as they begin

    def __init__(self, position: Position) -> None:
        self.position = position

    def opaque_for(self, protocol: str) -> Opaque | None:
        if not self.opaque:
            return None
        return make_unchecked(Opaque, protocol=protocol, data=safe_copy(self.opaque))

    def to_part(self, protocol: str) -> Finished | None:
        """Return the finished part, or None if it has nothing."""
        return self.opaque_for(protocol)


class PendingText(PendingPart):
    """Text, or reasoning if it has a `source`."""

    def __init__(self, position: Position, source: str | None) -> None:
        self.position = position
        self.source = source
        self.pieces: list[str] = []

    def to_part(self, protocol: str, start: int = 0) -> Finished | None:
        text, opaque = "".join(self.pieces[start:]), self.opaque_for(protocol)
        if not text and not opaque:
            return None
        if self.source:
            return make_unchecked(Reasoning, text=text, source=self.source, opaque=opaque)
        return make_unchecked(Text, text=text, opaque=opaque)


class PendingImage(PendingPart):
    """An image, which comes whole."""

    def __init__(self, position: Position, image: Image) -> None:
        self.position = position
        self.image = image

    def to_part(self, protocol: str) -> Finished | None:
        return self.image


class PendingCall(PendingPart):
    """A tool call. Whether it is whole is known only at the end of the answer."""

    def __init__(self, position: Position, index: int) -> None:
        self.position = position
        self.index = index
        self.id: str | None = None
        self.names: list[str] = []  # a name can come in pieces too
        self.pieces: list[str] = []
        self.half = ""  # the first half of a surrogate pair, held until the second arrives
        self.is_abandoned = False  # the server gave it up, and went on with the answer

    def as_cut(self) -> CutCall:
        return CutCall(self.id, "".join(self.names) or None, "".join(self.pieces))


class Announcer:
    """Makes a `PartCompleted` for each part except tool calls, in the order of the answer.

    Parts can close out of order, so they wait in a heap that is sorted by position. The first is
    announced once it has closed. Tool calls are left out because only the end of the answer shows
    whether they are complete.
    """

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._waiting: list[tuple[Position, int, PendingPart]] = []  # a heap
        self._announced: dict[PendingText, int] = {}  # with the number of pieces that it had

    def watch(self, part: PendingPart) -> None:
        if not isinstance(part, PendingCall):
            heappush(self._waiting, (part.position, part.part_id, part))

    def take_closed(self, unfinished: PendingPart | None) -> list[PartCompleted]:
        """Announce the closed parts up to the first open one. `unfinished` counts as open."""
        closed = []
        while self._waiting and (part := self._waiting[0][2]).is_closed and part is not unfinished:
            closed.append(heappop(self._waiting)[2])
            if isinstance(part, PendingText):
                self._announced[part] = len(part.pieces)
        return [event for part in closed for event in _announce(part, part.to_part(self._protocol))]

    def take_all(self) -> list[PartCompleted]:
        # Text that a server sent after its part's end is announced as a part of its own.
        events = []
        for text, start in self._announced.items():
            if len(text.pieces) > start:
                events += _announce(text, text.to_part(self._protocol, start))
        for part in sorted((entry[2] for entry in self._waiting), key=attrgetter("position")):
            events += _announce(part, part.to_part(self._protocol))
        return events


def _announce(pending: PendingPart, part: Finished | None) -> list[PartCompleted]:
    if not part:
        return []
    event = object.__new__(PartCompleted)  # the constructor's checks are for values that users make
    object.__setattr__(event, "part", part)
    object.__setattr__(event, "part_id", pending.part_id)
    return [event]
