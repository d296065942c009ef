"""One class for each type of content block, which reads the block's start and its deltas."""

from abc import ABC, abstractmethod

from .._building.builder import AnswerBuilder
from .._building.calls import whole_arguments
from .._decoding.reader import Repeat
from .._values.errors import Error
from .._values.jsontext import (
    Object,
    field,
    other_fields,
    parse,
    parse_at,
    safe_copy,
    serialise,
    well_formed,
    without,
)


class Block(ABC):
    deltas: tuple[str, ...]  # the types of delta that this block accepts

    def __init__(self, start: Object, answer: AnswerBuilder) -> None:
        self.is_open = True
        self.is_incomplete = start.get("incomplete") is True  # or its stop may say so
        self._answer = answer
        self._start(start)

    @abstractmethod
    def _start(self, start: Object) -> None: ...

    @abstractmethod
    def read(self, kind: str, delta: Object) -> Repeat | None:
        """Read a delta of one of the types in `deltas`."""

    def stop(self) -> None:
        """Read `content_block_stop`. Some servers send none, and some send deltas after it."""
        self.is_open = False

    def _unread(self, start: Object, known: frozenset[str]) -> Object:
        """Return the block's other fields. A relay passes on even those that are empty."""
        if not self._answer.is_relayed:
            return other_fields(start, known)
        return {**safe_copy({k: v for k, v in start.items() if k not in known and v is not None})}

    def note_next_block(self) -> None:  # noqa: B027
        """Note that the next block begins. An incomplete one is then left out of the answer."""

    def end(self, is_cut: bool) -> bool:
        """Finish the block's part at the end of the answer, and say whether it is whole.

        `is_cut` says that the answer was cut, and that this is its last block.
        """
        self.stop()
        return True


class OpaqueBlock(Block):
    """A block that svir does not interpret, such as a server-side tool's, kept to send back."""

    deltas = ("input_json_delta", "compaction_delta")

    def _start(self, start: Object) -> None:
        self._data: Object = {**safe_copy(start)}
        self._part = self._answer.begin_opaque(self._data)
        self._input: list[str] = []
        self._input_read = 0  # how many of its pieces `_data` has
        self._content: list[str] = []

    def read(self, kind: str, delta: Object) -> Repeat | None:
        if kind == "compaction_delta":
            self._content.append(field(delta, "content", str) or "")
            self._data |= other_fields(delta, frozenset({"type", "content"}))
        elif text := field(delta, "partial_json", str):
            self._input.append(text)
            return Repeat("partial_json", self._input.append)
        return None

    def stop(self) -> None:
        super().stop()
        self._join_content()
        if self.is_incomplete:
            self._part.opaque = None  # an incomplete block cannot be sent back
        elif self._input:
            if not isinstance(input := parse("".join(self._input)), dict):
                return  # `end` decides whether it is truncated or invalid
            self._data["input"] = safe_copy(input)
        self._input_read = len(self._input)
        self._answer.close(self._part)

    def end(self, is_cut: bool) -> bool:
        self._join_content()
        if len(self._input) > self._input_read:
            text = whole_arguments(self._input, self._answer)
            if text is None:
                self._part.opaque = None
                return False
            if not (parsed := parse_at(text.strip(), 0)):
                raise Error("protocol", "the input of a server-side tool is not JSON")
            self._data["input"] = safe_copy(parsed[0])
        return True

    def _join_content(self) -> None:
        if self._content:
            self._data["content"] = well_formed("".join(self._content)) or None


class TextBlock(Block):
    deltas = ("text_delta", "citations_delta")

    def _start(self, start: Object) -> None:
        text, citations = field(start, "text", str), field(start, "citations", list)
        self._data = self._unread(start, frozenset({"type", "text"}))
        if citations is not None and "citations" in self._data:
            self._data["citations"] = [*self._data["citations"]]
        else:
            self._data.pop("citations", None)
        self._part = self._answer.begin_text()
        self._part.opaque = self._data
        self._has_text = bool(text)
        self._answer.add_text(self._part, text or "")

    def read(self, kind: str, delta: Object) -> Repeat | None:
        if kind == "citations_delta":
            if citation := field(delta, "citation", dict):
                self._data.setdefault("citations", []).append(safe_copy(citation))
        elif text := field(delta, "text", str):
            self._has_text = True
            self._answer.add_text(self._part, text)
            return Repeat("text", self._answer.text_appender(self._part))
        return None

    def stop(self) -> None:
        super().stop()
        if self._answer.is_relayed and not (self._has_text or self._data):
            self._data["type"] = "text"  # so that an empty block is still a part
        self._answer.close(self._part)


class ThinkingBlock(Block):
    deltas = ("thinking_delta", "signature_delta")

    def _start(self, start: Object) -> None:
        text = field(start, "thinking", str)
        self._data = {**safe_copy(without(start, ("thinking",)))}
        self._signature: list[str] = []
        self._part = self._answer.begin_text(start["type"])
        self._part.opaque = self._data
        self._answer.add_reasoning(self._part, "thinking", text or "")

    def read(self, kind: str, delta: Object) -> Repeat | None:
        if kind == "signature_delta":
            if piece := field(delta, "signature", str):
                self._signature.append(piece)
        elif text := field(delta, "thinking", str):
            self._answer.add_reasoning(self._part, "thinking", text)
            return Repeat("thinking", self._answer.reasoning_appender(self._part, "thinking"))
        return None

    def stop(self) -> None:
        super().stop()
        if self.is_incomplete:
            self._data["incomplete"] = True  # so that the encoder does not send it back
        self._join_signature()
        if self._is_signed():  # if not, the signature may still come
            self._answer.close(self._part)

    def note_next_block(self) -> None:
        if not self.is_open:
            self._join_signature()
            self._answer.close(self._part)

    def end(self, is_cut: bool) -> bool:
        self._join_signature()
        if is_cut and not self._is_signed():  # only a signature shows that the last block is whole
            self._data["incomplete"] = True
        return True

    def _join_signature(self) -> None:
        if self._signature:
            self._data["signature"] = well_formed("".join(self._signature))

    def _is_signed(self) -> bool:
        return bool(self._data.get("signature") or self._data.get("data"))


class ToolUseBlock(Block):
    deltas = ("input_json_delta",)

    def _start(self, start: Object) -> None:
        id, name = field(start, "id", str), field(start, "name", str)
        whole_input = field(start, "input", dict)
        self._whole_input = serialise(whole_input) if whole_input else ""
        opaque = self._unread(start, frozenset({"type", "id", "name", "input"}))
        self._call = self._answer.begin_call()
        self._call.opaque = opaque
        self._answer.add_to_call(self._call, "", id, name)

    def read(self, kind: str, delta: Object) -> Repeat | None:
        if text := field(delta, "partial_json", str):
            self._answer.add_to_call(self._call, text)
            return Repeat("partial_json", self._answer.call_appender(self._call))
        return None

    def stop(self) -> None:
        super().stop()
        if not self._call.pieces:
            self._answer.add_to_call(self._call, self._whole_input)

    def note_next_block(self) -> None:
        self._call.is_abandoned = self.is_incomplete


BLOCKS: dict[str | None, type[Block]] = {
    "text": TextBlock,
    "thinking": ThinkingBlock,
    "redacted_thinking": ThinkingBlock,
    "tool_use": ToolUseBlock,
}
