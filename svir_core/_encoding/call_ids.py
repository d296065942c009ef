"""The ids under which a history's tool calls and their results are sent."""

import re

from .._values.parts import ToolCall, ToolResult, make_call_id

_TAKEN_EVERYWHERE = re.compile(r"[a-zA-Z0-9]{9}")


class CallIds:
    """Chooses the id of each tool call and result. Ask it in the order of the history.

    A new id depends only on what came before, so it is the same on every turn, and the server's
    cache of the prompt holds. With `rewrite_all`, every id is unique, and of a form that every
    server accepts.
    """

    def __init__(self, rewrite_all: bool) -> None:
        self._rewrite_all = rewrite_all
        self._used: set[str] = set()
        self._last_made: dict[str, str] = {}
        self._unanswered: dict[str, list[str]] = {}  # by the caller's id, which two may share
        self._of_this_turn: set[str] = set()

    def is_used(self, id: str) -> bool:
        return id in self._used

    def for_call(self, call: ToolCall, is_accepted: bool) -> str:
        """Return the call's id, or another if the protocol does not accept it."""
        id = call.id
        if self._rewrite_all:
            is_accepted = bool(_TAKEN_EVERYWHERE.fullmatch(id)) and id not in self._used
        if not is_accepted:
            id = make_call_id(self._last_made.get(call.id, call.id))
            while id in self._used:
                id = make_call_id(id)
            self._last_made[call.id] = id
        if call.id not in self._of_this_turn:
            self._of_this_turn.add(call.id)
            self._unanswered[call.id] = []
        self._unanswered[call.id].append(id)
        self._used.add(id)
        return id

    def for_result(self, result: ToolResult) -> str:
        self._of_this_turn.clear()
        ids = self._unanswered.get(result.call_id) or [result.call_id]
        return ids.pop(0) if len(ids) > 1 else ids[0]
