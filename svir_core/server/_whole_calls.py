"""Writing tool calls for a protocol that sends each one whole, with its arguments as an object."""

from abc import abstractmethod

from .._values.parts import ToolCall
from ._writer import BaseWriter


class WholeCallWriter(BaseWriter):
    """The base of Gemini's and Ollama's writers. A carrier can only travel with a tool call."""

    _signs_blocks = False

    @abstractmethod
    def _write_call(self, call: ToolCall, carrier: str | None) -> None: ...

    def _can_stream(self, call: ToolCall) -> bool:
        return False

    def _check_call(self, call: ToolCall) -> None:
        self._require_object(call)

    def _open_call(self, call: ToolCall, carrier: str | None) -> None:
        """Clients run any tool call that they get, so none is sent if one was cut."""
        if not (self._completion and self._completion.cut_calls):
            self._write_call(call, carrier)

    def _write_arguments(self, text: str) -> None:
        """They were written with the tool call."""

    def _close_call(self, call: ToolCall, is_cut: bool) -> None:
        """It was written whole."""

    def _write_carrier(self, carrier: str) -> None:
        """Without a tool call after it, no signature is needed."""
