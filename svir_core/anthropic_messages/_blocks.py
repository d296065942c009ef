"""The kinds of content block: what each takes from its start and its deltas."""

from abc import ABC, abstractmethod
from functools import partial

from .._decoding.builder import Draft
from .._decoding.calls import judge
from .._decoding.fast_path import Add, Lane
from .._values.errors import Error
from .._values.jsontext import Object, field, keep, keep_others, mend, parse_at, serialise


def _add(delta: Object, key: str, add: Add) -> Lane:
    if text := field(delta, key, str):
        add(text)
    return Lane(("delta", key), add, ())


class Block(ABC):
    deltas: tuple[str, ...]  # the types that it takes

    def __init__(self, start: Object, draft: Draft) -> None:
        self.is_open = True
        self._draft = draft
        self._start(start)

    @abstractmethod
    def _start(self, start: Object) -> None: ...

    @abstractmethod
    def read(self, kind: str, delta: Object) -> Lane | None:
        """Read a delta. Return a `Lane` if all it did was add one string."""

    def stop(self) -> None:
        self.is_open = False

    def end(self) -> bool:
        """Finish the block's part, and say whether it is whole."""
        self.stop()
        return True


class OpaqueBlock(Block):
    """A block that svir does not read, such as a server-side tool. It is rebuilt to go back."""

    deltas = ("input_json_delta", "compaction_delta")

    def _start(self, start: Object) -> None:
        self._data: Object = keep(start)
        self._slot = self._draft.begin_opaque(self._data)
        self._pieces: list[str] = []
        self._content: list[str] = []

    def read(self, kind: str, delta: Object) -> Lane | None:
        if kind == "input_json_delta":
            return _add(delta, "partial_json", self._pieces.append)
        self._content.append(field(delta, "content", str) or "")
        self._data |= keep_others(delta, frozenset({"type", "content"}))
        return None

    def end(self) -> bool:
        if self._content:
            self._data["content"] = mend("".join(self._content)) or None
        if self._pieces:
            text = judge(self._pieces, self._draft)
            if text is None:
                self._slot.opaque = None  # like half a call, it cannot go back
                return False
            if not (parsed := parse_at(text.strip(), 0)):
                raise Error("protocol", "the input of a server-side tool is not JSON")
            self._data["input"] = keep(parsed[0])
        return True


class TextBlock(Block):
    deltas = ("text_delta", "citations_delta")

    def _start(self, start: Object) -> None:
        text = field(start, "text", str)
        field(start, "citations", list)
        self._data = keep_others(start, frozenset({"type", "text"}))
        self._run = self._draft.begin_run()
        self._run.opaque = self._data
        self._draft.add_text(self._run, text or "")

    def read(self, kind: str, delta: Object) -> Lane | None:
        if kind == "text_delta":
            return _add(delta, "text", partial(self._draft.add_text, self._run))
        if citation := field(delta, "citation", dict):
            self._data.setdefault("citations", []).append(keep(citation))
        return None


class ThinkingBlock(Block):
    deltas = ("thinking_delta", "signature_delta")

    def _start(self, start: Object) -> None:
        text = field(start, "thinking", str)
        self._data = keep({key: value for key, value in start.items() if key != "thinking"})
        self._pieces: list[str] = []
        self._run = self._draft.begin_run(start["type"])
        self._run.opaque = self._data
        self._draft.add_reasoning(self._run, "thinking", text or "")

    def read(self, kind: str, delta: Object) -> Lane | None:
        if kind == "thinking_delta":
            return _add(
                delta, "thinking", partial(self._draft.add_reasoning, self._run, "thinking")
            )
        return _add(delta, "signature", self._pieces.append)

    def end(self) -> bool:
        if self._pieces:
            self._data["signature"] = mend("".join(self._pieces))
        return True


class ToolUseBlock(Block):
    deltas = ("input_json_delta",)

    def _start(self, start: Object) -> None:
        id, name = field(start, "id", str), field(start, "name", str)
        whole_input = field(start, "input", dict)
        self._whole_input = serialise(whole_input) if whole_input else ""
        opaque = keep_others(start, frozenset({"type", "id", "name", "input"}))
        self._call = self._draft.begin_call()
        self._call.opaque = opaque
        self._draft.add_to_call(self._call, "", id, name)

    def read(self, kind: str, delta: Object) -> Lane | None:
        return _add(delta, "partial_json", partial(self._draft.add_to_call, self._call))

    def stop(self) -> None:
        super().stop()
        if not self._call.pieces:
            self._draft.add_to_call(self._call, self._whole_input)


BLOCKS: dict[str | None, type[Block]] = {
    "text": TextBlock,
    "thinking": ThinkingBlock,
    "redacted_thinking": ThinkingBlock,
    "tool_use": ToolUseBlock,
}
