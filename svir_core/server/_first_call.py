"""Decides how much of an answer's first tool call can be passed on while it is being written."""

from .._building.calls import is_cut
from .._values.answer import ToolCallDelta
from .._values.parts import ToolCall

_LONG = 512  # characters of arguments


class FirstCall:
    """Collects the deltas of the first tool call.

    A model may take minutes to write a file as a tool call, and the caller should see progress. But
    some clients run a call as soon as its arguments parse, and the answer may yet fail. So the last
    character is always kept back. Arguments that will need a repair are kept back too, because
    repairs are made only at the end of the answer.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.opened: ToolCall | None = None  # its id and name, once the writer has sent them
        self._id = self._name = ""
        self._unsent: list[str] = []
        self._sent: list[str] = []
        self._size = 0
        self._is_long = self._is_held = False

    @property
    def sent(self) -> str:
        return "".join(self._sent)

    def add(self, delta: ToolCallDelta) -> ToolCall | None:
        """Add a delta. If it makes the call a long one, return the call, without arguments."""
        self._id, self._name = delta.id or self._id, self._name + (delta.name or "")
        if self._is_held or not (text := delta.arguments):
            return None
        # Some servers send the whole object again. Inside a string, this quote would be escaped.
        if text.startswith('{"') and self._unsent and self._unsent[-1].rstrip().endswith("}"):
            self._is_held = True
            return None
        self._unsent.append(text)
        self._size += len(text)
        # A call that came in one piece is complete, so there is nothing to gain.
        if self._is_long or self._size <= _LONG or len(self._unsent) == 1:
            return None
        self._is_long = True
        so_far = "".join(self._unsent).lstrip()
        if self._id and self._name and so_far.startswith("{") and is_cut(so_far):
            return ToolCall(self._id, self._name, "")
        return None

    def take(self) -> str:
        """Return the arguments that may be sent now: all but their last character."""
        if self._is_held or not self._unsent[-1].strip():
            return ""
        text = "".join(self._unsent)
        trimmed = text.rstrip()  # white space may follow the brace that closes them
        end = len(trimmed if trimmed.endswith("}") else text) - 1
        self._unsent = [text[end:]]
        self._sent.append(text[:end])
        return text[:end]
