"""Reading a stream of Messages events."""

from typing import Any

from .._building.builder import AnswerBuilder
from .._building.counts import find_cached, is_senseless, make_usage
from .._building.finish import Ending, FinishTracker, claims_whole
from .._building.merging import latest
from .._decoding.decoder import BaseDecoder
from .._decoding.reader import Reader, Repeat, no_answer
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import (
    Object,
    count,
    field,
    objects,
    only_objects,
    other_fields,
    well_formed,
    without,
)
from .._values.repairs import Repair
from ._blocks import BLOCKS, Block, OpaqueBlock

FINISHES = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "tool_use": FinishReason.TOOL_CALLS,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSAL,
    "pause_turn": FinishReason.PAUSED,
    "compaction": FinishReason.PAUSED,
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
        # The latest block for each index and type of delta. None in either place is a wildcard.
        self._latest: dict[tuple[int | None, str | None], Block] = {}
        self._usage: Object = {}
        self._finish = FinishTracker(answer, FINISHES)
        self._has_opened = False
        # Whether the stop reason, and the usage, arrived after the last content. If a stream ends
        # irregularly, these show whether the answer is complete.
        self._finish_is_last = self._usage_is_last = False

    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        kind = self._type_of(event, name)
        if kind == "message_start":
            self._message_start(field(event, "message", dict) or {})
        elif kind in ("content_block_start", "content_block_delta", "content_block_stop"):
            return self._block_event(kind, event)
        elif kind == "message_delta":
            self._require_opening()
            delta = field(event, "delta", dict) or {}
            self._read_state(event)
            self._read_state(delta)
            self._finish_is_last |= bool(delta.get("stop_reason") or event.get("stop_reason"))
            self._usage_is_last = count(event, "usage", "output_tokens") is not None
        elif kind == "message_stop":
            return self._message_stop()
        elif _is_whole_answer(event) and not (self._answer.strict or self._blocks):
            self._answer.repair(Repair.WHOLE_ANSWER)
            return self.read_whole(event)
        return None

    def read_whole(self, body: Any) -> Ending:
        if not isinstance(body, dict) or not isinstance(body.get("content"), list):
            raise no_answer()
        self._message_start(body)
        self._usage_is_last = count(body, "usage", "output_tokens") is not None
        return self._message_stop()

    def summarise(self, events: list[Object]) -> Object:
        """Return the message as it began, and its `message_delta` events as one."""
        starts = [event.get("message") for event in events if event.get("type") == "message_start"]
        starts += [event for event in events if isinstance(event.get("content"), list)]  # if whole
        ends = [event for event in events if event.get("type") == "message_delta"]
        stops = [event for event in events if event.get("type") == "message_stop"]
        return {
            "start": without(latest(only_objects(starts)), ("content",)),
            "end": without(latest(ends), ("type", "usage")),
            "stop": without(latest(stops), ("type",)),
        }

    def read_end_of_input(self) -> Ending | None:
        if not self._finish_is_last:
            return None
        self._answer.repair(Repair.MISSING_DONE)
        return self._message_stop()

    read_done_marker = read_end_of_input

    def _require_opening(self) -> None:
        if not self._has_opened:
            self._answer.repair(Repair.MISSING_OPENING)

    def _message_start(self, message: Object) -> None:
        if self._has_opened and self._blocks:
            raise Error("protocol", "a second answer began inside the first")
        self._has_opened = True
        # An opening that comes again replaces the first.
        self._answer.id = self._answer.model = None
        self._answer.identify(message)
        self._read_state(message)
        for start in objects(message, "content"):
            self._begin(len(self._blocks), start).stop()
        self._finish_is_last = bool(self._blocks and self._finish.reason)

    def _read_state(self, state: Object) -> None:
        """Read usage, the stop reason and other fields. Null never replaces an earlier value."""
        if usage := field(state, "usage", dict):
            self._read_usage(usage)
        if others := other_fields(state, _MESSAGE_KEYS):
            self._answer.extra |= others
            self._finish.read_other_fields(others, "stop_reason")
        if raw := field(state, "stop_reason", str):
            self._finish.record(self._finish.read(raw), raw)

    def _read_usage(self, new: Object) -> None:
        answer, raw = self._answer, self._usage
        for key, value in new.items():
            if count(raw, key) is not None and is_senseless(new, key):
                answer.repair(Repair.SENSELESS_COUNT)  # the earlier count holds
            elif value is not None:
                raw[key] = value
        fresh, output = count(raw, "input_tokens"), count(raw, "output_tokens")
        answer.output_tokens = output
        if fresh is None and output is None:
            return
        if fresh is None or output is None:
            lacking = "input_tokens" if fresh is None else "output_tokens"
            if answer.strict or not is_senseless(raw, lacking):
                return
            answer.repair(Repair.SENSELESS_COUNT)
        read = count(raw, "cache_read_input_tokens")
        written = count(raw, "cache_creation_input_tokens")
        input = (fresh or 0) + (read or 0) + (written or 0)
        cached = find_cached(raw, raw.get("prompt_tokens_details")) if read is None else read
        reasoning = count(raw, "output_tokens_details", "thinking_tokens")
        answer.usage = make_usage(input, output or 0, None, reasoning, cached, written, raw)

    def _block_event(self, kind: str, event: Object) -> Repeat | None:
        self._require_opening()
        index = field(event, "index", int)
        if index is None:
            self._answer.repair(Repair.BLOCK_INDEX)
        if kind == "content_block_stop":
            if block := self._latest.get((index, None)):
                block.is_incomplete |= event.get("incomplete") is True
                block.stop()
            return None
        self._finish_is_last = self._usage_is_last = False
        if kind == "content_block_start":
            self._begin(index, field(event, "content_block", dict) or {})
            return None
        return self._delta(index, field(event, "delta", dict) or {})

    def _begin(self, index: int | None, start: Object) -> Block:
        kind = field(start, "type", str)
        if kind is None:
            raise Error("protocol", "a content block has no type")
        # A block that follows an incomplete one takes its index.
        same = self._latest.get((index, None))
        if (same and not same.is_incomplete) or (index and not self._blocks):
            self._answer.repair(Repair.BLOCK_INDEX)
        if self._blocks:
            if self._blocks[-1].is_open:
                self._answer.repair(Repair.OVERLAPPING_BLOCKS)
            self._blocks[-1].note_next_block()
        if kind == "fallback":
            self._fall_back(field(start, "to", dict) or {})
        self._blocks.append(block := BLOCKS.get(kind, OpaqueBlock)(start, self._answer))
        for delta_type in (None, *block.deltas):
            self._latest[index, delta_type] = self._latest[None, delta_type] = block
        return block

    def _fall_back(self, target: Object) -> None:
        """Another model takes over, and the tool calls of the one that declined must not run."""
        for call in self._answer.calls:
            call.is_abandoned = True
        if model := field(target, "model", str):
            self._answer.model = well_formed(model)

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
                raise Error("truncated_stream", "the answer ended, but has no stop reason")
            answer.repair(Repair.MISSING_FINISH)
        ending = self._finish.ending()
        is_cut = ending.finish in (FinishReason.LENGTH, FinishReason.REFUSAL)
        are_whole = [block.end(is_cut and block is self._blocks[-1]) for block in self._blocks]
        ends_incomplete = bool(self._blocks) and self._blocks[-1].is_incomplete
        if (ends_incomplete or not all(are_whole)) and claims_whole(ending.finish):
            answer.repair(Repair.CUT_ARGUMENTS)
            ending.finish = FinishReason.LENGTH
        container = answer.extra.get("container")
        if isinstance(container, dict) and container.get("id"):
            answer.begin_opaque({"container": container["id"]})
        return ending


class Decoder(BaseDecoder):
    """Decodes one Messages response into events. It does no I/O."""

    _reader_class = MessagesReader


def _is_whole_answer(event: Object) -> bool:
    """A relay that cannot stream may send the finished message itself as an event."""
    is_finished = event.get("type") == "message" and bool(event.get("stop_reason"))
    return is_finished and isinstance(event.get("content"), list)
