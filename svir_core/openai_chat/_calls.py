"""The pieces of tool calls, and how the plain protocol joins them: by their index."""

from collections.abc import Sequence
from typing import NamedTuple

from .._decoding.builder import Call, Draft
from .._values.jsontext import Object, mend
from .._values.repairs import Repair


class Piece(NamedTuple):
    label: int | None  # its `index`
    id: str | None
    name: str | None
    arguments: str
    extra_content: Object | None

    @property
    def is_blank(self) -> bool:
        return not (self.id or self.name or self.arguments or self.extra_content)


class StrictCalls:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: dict[int | None, Call] = {}
        self._ids: dict[int | None, str] = {}

    def check(self, pieces: Sequence[Piece]) -> None:
        """Refuse a chunk's pieces before any of the chunk is delivered."""
        for piece in pieces:
            if piece.label is None or piece.label < 0:
                self._draft.repair(Repair.CALL_INDEX)
            self._draft.check_call_index(piece.label or 0)
            if piece.id and self._ids.setdefault(piece.label, mend(piece.id)) != mend(piece.id):
                self._draft.repair(Repair.CALL_ID)

    def add(self, piece: Piece) -> Call:
        if piece.label not in self._calls:
            self._calls[piece.label] = self._draft.begin_call(piece.label)
        call = self._calls[piece.label]
        self._draft.add_to_call(call, piece.arguments, None if call.id else piece.id, piece.name)
        return call

    def end(self) -> None:
        if self._calls.keys() != set(range(len(self._calls))):
            self._draft.repair(Repair.CALL_INDEX)
