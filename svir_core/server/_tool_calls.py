"""The part of a writer that lays the tool calls of a completed answer among its blocks.

Tool calls are held until the answer is complete, and so is everything after the first. This module
writes what was held. The order is the answer's own, except where signatures need another: a client
sends a carrier back only with the tool call after it, so whatever travels in one must come first.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from .._values.answer import Completion, FinishReason
from .._values.errors import Error
from .._values.jsontext import parse
from .._values.parts import AnswerPart, Reasoning, ToolCall, make_call_id
from ._blocks import BlockWriter
from ._carrier import EARLIER_CALL, outline


class ToolCallWriter(BlockWriter):
    """A method's `cut` is the tool call in which `max_tokens` cut the answer off, if any."""

    # What a protocol's subclass implements.

    @abstractmethod
    def _open_call(self, call: ToolCall, carrier: str | None) -> None:
        """The carrier must come back after all earlier text, and before this tool call."""

    @abstractmethod
    def _write_arguments(self, text: str) -> None: ...

    @abstractmethod
    def _close_call(self, call: ToolCall, is_cut: bool) -> None: ...

    @abstractmethod
    def _write_carrier(self, carrier: str) -> None:
        """Write a carrier that no tool call follows."""

    def _can_stream(self, call: ToolCall) -> bool:
        """Say whether this tool call can be sent before it is complete."""
        return True

    def _check_call(self, call: ToolCall) -> None:
        """Raise if the protocol cannot say this tool call. All are checked before any is closed."""

    def _text_of(self, call: ToolCall) -> str:
        """Return what the deltas of a tool call add up to."""
        return call.arguments

    # Writing what was held.

    def _close_first_call(
        self,
        opened: ToolCall,
        sent: str,
        parts: list[AnswerPart],
        cut: ToolCall | None,
        finish: FinishReason,
    ) -> None:
        """Send the rest of the long tool call, and take it out of `parts`."""
        call = next((p for p in parts if isinstance(p, ToolCall) and p.id == opened.id), None)
        if call is None and finish not in (FinishReason.STOP, FinishReason.TOOL_CALLS):
            self._close_call(replace(opened, arguments=sent), is_cut=True)
            return
        if call is None or call.name != opened.name or not call.arguments.startswith(sent):
            detail = "the backend changed a tool call after a part of it had been passed on"
            raise Error("protocol", detail, retryable=True)
        parts.remove(call)
        if not self._own(call.opaque) and "data" in (entry := outline(call)):
            if not self._signs_blocks:
                raise self._cannot_say("a signature that came after its tool call")
            self._outline.append(entry | {"kind": EARLIER_CALL})
        self._write_arguments(call.arguments[len(sent) :])
        self._close_call(call, call is cut)

    def _in_writing_order(self, parts: list[AnswerPart]) -> list[AnswerPart]:
        """Keep the answer's order, except that what must travel with a tool call precedes it."""
        calls = [n for n, part in enumerate(parts) if isinstance(part, ToolCall)]
        if not calls:
            return parts
        moves_reasoning = not self._signs_blocks and any(
            isinstance(part, Reasoning) and part.opaque and not self._own(part.opaque)
            for part in parts[calls[-1] :]
        )

        def stays(part: AnswerPart) -> bool:
            is_moved = moves_reasoning and isinstance(part, Reasoning)
            return not (is_moved or self._is_only_carried(part))

        return [*parts[: calls[0]], *sorted(parts[calls[0] :], key=stays)]

    def _write_parts(self, parts: Sequence[AnswerPart], cut: ToolCall | None) -> None:
        for _, group in groupby(parts, key=lambda part: isinstance(part, ToolCall)):
            calls = []
            for part in group:
                if isinstance(part, ToolCall):
                    calls.append(part)
                else:
                    self._end_part(part)
            if calls:
                self._write_calls(calls, cut)
        self._close_early()
        if (carrier := self._take_carrier()) and not cut:
            self._write_carrier(carrier)

    def _write_calls(self, calls: Sequence[ToolCall], cut: ToolCall | None) -> None:
        """Write tool calls that stand in a row. One carrier serves them all."""
        self._close_early()
        for call in calls:
            self._add_to_carrier(call)
        for call in calls:
            self._open_call(call, self._take_carrier())
            for piece in self._in_pieces(self._text_of(call)):
                self._write_arguments(piece)
            self._close_call(call, call is cut)


def cut_calls_of(completion: Completion) -> list[ToolCall]:
    """Return the tool calls of an answer that `max_tokens` cut. The cut fell in the last.

    Vendors send these, and agents tell the model that its call was too long. An earlier call that
    is incomplete too is left out, since it would be closed.
    """
    if completion.finish is not FinishReason.LENGTH:
        return []
    last = len(completion.cut_calls) - 1
    return [
        ToolCall(call.id or make_call_id(completion.id, n), call.name, call.arguments)
        for n, call in enumerate(completion.cut_calls)
        if call.name and (n == last or isinstance(parse(call.arguments), dict))
    ]
