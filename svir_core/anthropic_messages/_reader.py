"""Reading a stream of Messages events."""

from .._decoding.builder import AnswerBuilder
from .._decoding.decoder import BaseDecoder
from .._decoding.finish import Ending, FinishTracker, is_graver
from .._decoding.reader import Reader, Repeat
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, other_fields, safe_copy
from .._values.repairs import Repair
from .._values.usage import Usage
from ._blocks import BLOCKS, Block, OpaqueBlock

FINISHES = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "tool_use": FinishReason.TOOL_CALLS,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSAL,
    "pause_turn": FinishReason.PAUSED,
}
_MESSAGE_KEYS = frozenset(
    {"id", "type", "role", "model", "content", "delta", "stop_reason", "usage"}
)
_DELTAS = set(OpaqueBlock.deltas).union(*(block.deltas for block in BLOCKS.values()))
_NEEDS_NO_START = {"text_delta": "text", "thinking_delta": "thinking"}


class MessagesReader(Reader):
    protocol = "messages"

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        self._blocks: list[Block] = []
        # The latest block by its index (or None, for any) and a type of delta (or None, for any).
        self._latest: dict[tuple[int | None, str | None], Block] = {}
        self._usage: Object = {}
        self._finish = FinishTracker(answer, FINISHES)
        self._has_opened = self._usage_is_last = False

    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        kind = self._type_of(event, name)
        if kind == "message_start":
            self._message_start(field(event, "message", dict) or {})
        elif kind in ("content_block_start", "content_block_delta", "content_block_stop"):
            return self._block_event(kind, event)
        elif kind == "message_delta":
            self._require_opening()
            self._read_state(event)
            self._read_state(field(event, "delta", dict) or {})
            self._usage_is_last = count(event, "usage", "output_tokens") is not None
        elif kind == "message_stop":
            return self._message_stop()
        return None

    def _require_opening(self) -> None:
        if not self._has_opened:
            self._answer.repair(Repair.MISSING_OPENING)

    def _message_start(self, message: Object) -> None:
        if self._has_opened and self._blocks:
            raise Error("protocol", "a second answer began inside the first")
        self._has_opened = True
        self._answer.id = self._answer.model = (
            None  # an opening that comes again replaces the first
        )
        self._answer.identify(message)
        self._read_state(message)
        for start in objects(message, "content"):
            self._begin(len(self._blocks), start).stop()

    def _read_state(self, state: Object) -> None:
        """Values that come later replace those before; absent or null ones do not."""
        usage = field(state, "usage", dict) or {}
        self._usage |= {key: value for key, value in safe_copy(usage).items() if value is not None}
        self._answer.extra |= other_fields(state, _MESSAGE_KEYS)
        if raw := field(state, "stop_reason", str):
            self._finish.record(self._finish.read(raw), raw)

    def _block_event(self, kind: str, event: Object) -> Repeat | None:
        self._require_opening()
        index = field(event, "index", int)
        if index is None:
            self._answer.repair(Repair.BLOCK_INDEX)
        if kind == "content_block_stop":
            if block := self._latest.get((index, None)):
                block.stop()
            return None
        self._usage_is_last = False
        if kind == "content_block_start":
            self._begin(index, field(event, "content_block", dict) or {})
            return None
        return self._delta(index, field(event, "delta", dict) or {})

    def _begin(self, index: int | None, start: Object) -> Block:
        kind = field(start, "type", str)
        if kind is None:
            raise Error("protocol", "a content block has no type")
        if (index, None) in self._latest:
            self._answer.repair(Repair.BLOCK_INDEX)
        if self._blocks and self._blocks[-1].is_open:
            self._answer.repair(Repair.OVERLAPPING_BLOCKS)
        self._blocks.append(block := BLOCKS.get(kind, OpaqueBlock)(start, self._answer))
        for takes in (None, *block.deltas):
            self._latest[index, takes] = self._latest[None, takes] = block
        return block

    def _delta(self, index: int | None, delta: Object) -> Repeat | None:
        kind = field(delta, "type", str)
        if kind is None:
            raise Error("protocol", "a block's delta has no type")
        if kind not in _DELTAS:
            return None
        block = self._latest.get((index, kind))
        if block is None:
            if kind not in _NEEDS_NO_START:
                raise Error("protocol", "a delta belongs to no block that has begun")
            self._answer.repair(Repair.MISSING_OPENING)
            block = self._begin(index, {"type": _NEEDS_NO_START[kind]})
        elif not block.is_open:
            self._answer.repair(Repair.OVERLAPPING_BLOCKS)
        return block.read(kind, delta)

    def _message_stop(self) -> Ending:
        answer = self._answer
        self._require_opening()
        if not self._finish.reason:
            if not self._usage_is_last:
                raise Error("truncated_stream", "message_stop came, but no stop reason")
            answer.repair(Repair.MISSING_FINISH)
        ending = self._finish.ending()
        are_whole = [block.end() for block in self._blocks]
        if not all(are_whole) and is_graver(FinishReason.LENGTH, ending.finish):
            answer.repair(Repair.CUT_ARGUMENTS)
            ending.finish = FinishReason.LENGTH
        container = answer.extra.get("container")
        if isinstance(container, dict) and container.get("id"):
            answer.begin_opaque({"container": container["id"]})
        answer.usage = _read_usage(self._usage)
        answer.output_tokens = count(self._usage, "output_tokens")
        return ending


class Decoder(BaseDecoder, reader=MessagesReader):
    """Reads one Messages response."""


def _read_usage(raw: Object) -> Usage | None:
    fresh, output = count(raw, "input_tokens"), count(raw, "output_tokens")
    if fresh is None or output is None:
        return None
    cached = count(raw, "cache_read_input_tokens")
    return Usage(
        fresh + (cached or 0) + (count(raw, "cache_creation_input_tokens") or 0),
        output,
        reasoning=count(raw, "output_tokens_details", "thinking_tokens"),
        cached=cached,
        raw=raw,
    )
