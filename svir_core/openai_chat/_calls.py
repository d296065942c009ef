"""Joins the streamed fragments of tool calls.

In the protocol, each fragment has an `index` that says which tool call it belongs to. The first
fragment has the id and the name, and the rest have more of the arguments. `StrictCalls` reads that.

Real servers deviate. Some omit the index or give every tool call index 0, some repeat the name in
every fragment, and some send a new id each time. So `LenientCalls` places a fragment like this:

1. It looks for a tool call with the same index and id, and then for the latest one with that index.
   A fragment without an index can match any tool call. If nothing matches, a new one begins.
2. A fragment without a name always continues the tool call that was found, whatever its id.
3. A fragment with a name begins a new tool call if the two have different ids. It also does if the
   old arguments are already complete, and either the name differs or there are more arguments and
   no ids to go by.
4. Otherwise the name is dropped if it is a repeat, or else is the next piece of the name.

Tool calls are numbered in the order in which they begin, whatever indices the server used.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._building.builder import AnswerBuilder
from .._building.pending import PendingCall
from .._values.jsontext import Object, well_formed
from .._values.repairs import Repair

_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


@dataclass(slots=True, eq=False, repr=False)
class Piece:
    """One entry of a delta's `tool_calls`, which is a fragment of a tool call."""

    index: int | None
    id: str | None
    name: str | None
    arguments: str
    has_argument_text: bool  # the arguments came as a non-empty string, not as an object
    extra_content: Object | None
    is_custom: bool = False  # then the `arguments` are more of a custom tool's input, escaped

    @property
    def is_blank(self) -> bool:
        return not (self.id or self.name or self.arguments or self.extra_content)


# A custom tool takes raw text. Its call is read as that of a function with one string parameter.
CUSTOM = "custom"
BEFORE_INPUT, AFTER_INPUT = '{"input":"', '"}'


def _arguments_of(piece: Piece, call: PendingCall) -> str:
    if not piece.is_custom or call.pieces:
        return piece.arguments
    call.opaque = {**(call.opaque or {}), "type": CUSTOM}
    return BEFORE_INPUT + piece.arguments


def close_custom_calls(answer: AnswerBuilder) -> None:
    """Raw text has no end of its own, so only the end of the answer completes these tool calls."""
    for call in answer.calls:
        if call.opaque and call.opaque.get("type") == CUSTOM:
            answer.add_to_call(call, AFTER_INPUT)


class StrictCalls:
    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._calls: dict[int | None, PendingCall] = {}
        self._ids: dict[int | None, str] = {}

    def check(self, pieces: Sequence[Piece]) -> None:
        """Refuse a chunk's pieces before any of the chunk is delivered."""
        for piece in pieces:
            if piece.index is None or piece.index < 0:
                self._answer.repair(Repair.CALL_INDEX)
            self._answer.check_call_index(piece.index or 0)
            id = piece.id and well_formed(piece.id)
            if id and self._ids.setdefault(piece.index, id) != id:
                self._answer.repair(Repair.CALL_ID)

    def add(self, piece: Piece) -> PendingCall:
        if piece.index not in self._calls:
            self._calls[piece.index] = self._answer.begin_call(piece.index)
        call = self._calls[piece.index]
        id = None if call.id else piece.id
        self._answer.add_to_call(call, _arguments_of(piece, call), id, piece.name)
        return call

    def end(self) -> None:
        if self._calls.keys() != set(range(len(self._calls))):
            self._answer.repair(Repair.CALL_INDEX)


@dataclass(slots=True)
class _TrackedCall:
    """A tool call and the state of a scan of its arguments, so each fragment is scanned once."""

    call: PendingCall
    name_length: int = 0
    scanned: int = 0  # how many pieces of the arguments the fields below account for
    depth: int = 0
    has_closed: bool = False
    in_string: bool = False
    in_escape: bool = False

    def is_named(self, name: str) -> bool:
        return len(name) == self.name_length and name == "".join(self.call.names)

    def has_whole_arguments(self) -> bool:
        """Say whether the arguments so far are `null`, or have closed all their brackets.

        Parsing them again for every fragment would take quadratic time. This counts the brackets
        outside strings instead, and resumes where it last stopped.
        """
        for piece in self.call.pieces[self.scanned :]:
            start, self.in_escape = self.in_escape, False
            for token in _STRUCTURE.findall(piece, start):
                self.in_escape = token == "\\"
                if token == '"':
                    self.in_string = not self.in_string
                elif not self.in_string and token in ("{", "[", "}", "]"):
                    self.depth += 1 if token in "{[" else -1
                    self.has_closed = True
        self.scanned = len(self.call.pieces)
        is_null = "".join(piece[:5] for piece in self.call.pieces[:5]) == "null"
        return is_null or (self.has_closed and self.depth == 0)


class LenientCalls:
    """Treats an index as a label, not as a position.

    Every tool call is also filed under the index None, where fragments without an index find it.
    """

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._latest: dict[int | None, _TrackedCall] = {}
        self._by_id: dict[tuple[int | None, str | None], _TrackedCall] = {}

    def check(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if piece.index is None or not 0 <= piece.index < self._answer.max_calls:
                self._answer.repair(Repair.CALL_INDEX)

    def add(self, piece: Piece) -> PendingCall:
        answer = self._answer
        id, name = piece.id and well_formed(piece.id), piece.name and well_formed(piece.name)
        tracked = self._by_id.get((piece.index, id)) or self._latest.get(piece.index)
        if tracked is None or (name and _starts_another(tracked, id, name, piece.arguments)):
            tracked = _TrackedCall(answer.begin_call())
            self._latest[piece.index] = self._latest[None] = tracked
        call = tracked.call
        if piece.index != call.index:
            answer.repair(Repair.CALL_INDEX)

        if call.id:
            if id and id != call.id:
                answer.repair(Repair.CALL_ID)
            id = None
        elif id:
            self._by_id[piece.index, id] = self._by_id[None, id] = tracked
        if name and tracked.is_named(name):
            answer.repair(Repair.REPEATED_NAME)
            name = None
        tracked.name_length += len(name or "")
        answer.add_to_call(call, _arguments_of(piece, call), id, name)
        return call

    def end(self) -> None:
        """Do nothing. This class numbers the tool calls itself, so there can be no gaps."""


def _starts_another(old: _TrackedCall, id: str | None, name: str, arguments: str) -> bool:
    """Say whether a fragment with a name begins a new tool call, though it matched `old`."""
    if id and old.call.id and id != old.call.id:
        return True
    is_other = not old.is_named(name) or bool(arguments and not id and not old.call.id)
    return bool(old.name_length) and is_other and old.has_whole_arguments()
