"""Joining the pieces of tool calls where a server's indices, ids and names cannot be trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._decoding.builder import Call, Draft
from .._values.jsontext import mend
from .._values.repairs import Repair
from ._calls import Piece

_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


@dataclass(slots=True)
class _Open:
    """A call, with what lets each new piece be judged without reading the old ones again."""

    call: Call
    name_length: int = 0
    scanned: int = 0  # how many pieces of the arguments the fields below account for
    depth: int = 0
    has_closed: bool = False
    in_string: bool = False
    in_escape: bool = False

    def is_named(self, name: str) -> bool:
        return len(name) == self.name_length and name == "".join(self.call.names)

    def has_whole_arguments(self) -> bool:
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
    """An index is a label, not a position. Each call is also filed under no label (None)."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._latest: dict[int | None, _Open] = {}
        self._by_id: dict[tuple[int | None, str | None], _Open] = {}

    def check(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if piece.label is None or not 0 <= piece.label < self._draft.max_calls:
                self._draft.repair(Repair.CALL_INDEX)

    def add(self, piece: Piece) -> Call:
        draft = self._draft
        id, name = piece.id and mend(piece.id), piece.name and mend(piece.name)
        state = self._by_id.get((piece.label, id)) or self._latest.get(piece.label)
        if state is None or (name and _starts_another(state, id, name, piece.arguments)):
            state = self._latest[piece.label] = self._latest[None] = _Open(draft.begin_call())
        call = state.call
        if piece.label != call.index:
            draft.repair(Repair.CALL_INDEX)

        if call.id:
            if id and id != call.id:
                draft.repair(Repair.CALL_ID)
            id = None
        elif id:
            self._by_id[piece.label, id] = self._by_id[None, id] = state
        if name and state.is_named(name):
            draft.repair(Repair.REPEATED_NAME)
            name = None
        state.name_length += len(name or "")
        draft.add_to_call(call, piece.arguments, id, name)
        return call

    def end(self) -> None:
        """Nothing is left to judge: positions are given out here, so they have no gap."""


def _starts_another(old: _Open, id: str | None, name: str, arguments: str) -> bool:
    if id and old.call.id and id != old.call.id:
        return True
    is_other = not old.is_named(name) or bool(arguments and not id and not old.call.id)
    return bool(old.name_length) and is_other and old.has_whole_arguments()
