"""Reads a stream of Responses events.

A response is a list of output items, such as messages, reasoning and tool calls. The stream
describes an item up to four times: when it is added, in deltas, when it is done, and in the
`output` of the final event. Servers may omit any of these, so the reader uses them all. It must
then recognise which descriptions belong to the same item, or content would be delivered twice.

In the protocol, an item's `output_index` and its id each identify it. In practice, some servers
omit or reuse indices, and others change ids between events. `_find` matches an event to its item
during the stream, and `_pair_up` matches the items of the final event.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._building.builder import AnswerBuilder
from .._building.calls import read_arguments
from .._building.counts import read_logprobs, read_usage
from .._building.finish import Ending, FinishTracker, claims_whole
from .._decoding.decoder import BaseDecoder
from .._decoding.reader import Reader, Repeat, no_answer
from .._http.error_body import is_filled
from .._http.status import error_in_stream
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, safe_copy, without
from .._values.repairs import Repair
from .._values.request import Request
from ._changes import changed_fields, without_echo_of
from ._items import CHANNELS, Item, ids_of

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_FINAL_STATUSES = tuple(kind.removeprefix("response.") for kind in _ENDINGS)
_DELTAS = {f"response.{channel}.delta": channel for channel in CHANNELS}
_RESTATEMENTS = {  # the events that repeat a channel's text, and the key that has it
    "response.output_text.done": ("output_text", "text"),
    "response.refusal.done": ("refusal", "refusal"),
    "response.function_call_arguments.done": ("function_call_arguments", "arguments"),
}
_STATUSES = {"completed": FinishReason.STOP}
_INCOMPLETE_REASONS = {
    "max_output_tokens": FinishReason.LENGTH,
    "max_messages": FinishReason.LENGTH,
    "reasoning_deadline_exceeded": FinishReason.LENGTH,
    "steered": FinishReason.LENGTH,
    "content_filter": FinishReason.CONTENT_FILTER,
}
_IGNORED = ("sequence_number", "obfuscation")


class ResponsesReader(Reader):
    protocol = "responses"

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        self._items: list[Item] = []
        # Items by type, index and id. An index or id of None finds the latest item with any.
        self._by_key: dict[tuple[str, int | None, str | None], Item] = {}
        self._indices: set[int | None] = set()
        self._has_opened = self._is_stored = False

    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        kind = self._type_of(event, name)
        if kind in _DELTAS:
            return self._delta(_DELTAS[kind], event)
        if kind in _RESTATEMENTS:
            channel, key = _RESTATEMENTS[kind]
            if item := self._find(CHANNELS[channel], event):
                is_call = key == "arguments"
                text = read_arguments(event, self._answer) if is_call else field(event, key, str)
                item.read_restatement(channel, text or "")
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._item_event(event, is_done=kind.endswith("done"))
        elif kind in _OPENINGS:
            self._has_opened = True
            response = field(event, "response", dict) or {}
            self._answer.identify(response)
            self._is_stored = response.get("store") is True
        elif _is_whole_answer(event) and not self._answer.strict:
            self._answer.repair(Repair.WHOLE_ANSWER)
            return self.read_whole(event)
        elif kind in _ENDINGS:
            return self._end(kind.removeprefix("response."), field(event, "response", dict) or {})
        elif not self._answer.strict and _has_final_status(event.get("response")):
            self._answer.repair(Repair.MISSING_DONE)  # the last event goes by another name
            return self._end(event["response"]["status"], event["response"])
        return None

    def read_whole(self, body: Any) -> Ending | None:
        if not (isinstance(body, dict) and isinstance(body.get("output"), list)):
            raise no_answer()
        self._has_opened, self._is_stored = True, body.get("store") is True
        if _has_final_status(body):
            return self._end(body["status"], body)
        if body.get("status") or not body.get("usage"):
            return None
        self._answer.repair(Repair.MISSING_FINISH)
        return self._end("completed", body)

    def summarise(self, events: list[Object]) -> Object:
        """The last event has the whole response. A few servers leave out what the first had."""
        first, last = (event.get("response", event) for event in (events[0], events[-1]))
        first = first if isinstance(first, dict) and first.get("id") else {}
        return {**without(first, ("output", "usage")), **(last if isinstance(last, dict) else {})}

    def salvage(self, event: Object) -> None:
        for item in self._items:
            item.release()

    def _index(self, event: Object) -> int | None:
        if not self._has_opened:
            self._answer.repair(Repair.MISSING_OPENING)
        index = field(event, "output_index", int)
        if index is None:
            self._answer.repair(Repair.BLOCK_INDEX)
        return index

    def _find(self, kind: str, event: Object, ids: Sequence[str] = ()) -> Item | None:
        """Among the items with the event's index, find the one with its id, else the latest."""
        index, names = self._index(event), (*ids, field(event, "item_id", str), None)
        for id in names:
            if item := self._by_key.get((kind, index, id)):
                return item
        # No item began under this index, but it may have begun under another, or without one.
        for id in names:
            item = self._by_key.get((kind, None, id))
            if item and not item.is_done and (id or item.index is None):
                self._answer.repair(Repair.BLOCK_INDEX)
                return item
        return None

    def _begin(self, kind: str, index: int | None, ids: Sequence[str]) -> Item:
        if index in self._indices:
            self._answer.repair(Repair.BLOCK_INDEX)
        self._indices.add(index)
        if self._items:
            self._items[-1].release()
        self._items.append(item := Item(kind, self._answer, self._is_stored))
        item.index, item.ids = index, set(ids)
        for id in (None, *ids):
            self._by_key[kind, index, id] = self._by_key[kind, None, id] = item
        return item

    def _item_event(self, event: Object, is_done: bool) -> None:
        raw = field(event, "item", dict) or {}
        kind, ids = _kind_of(raw), ids_of(raw)
        item = self._find(kind, event, ids) if is_done else None
        if item and item.is_done and item.ids.isdisjoint(ids[:1]):
            item = None  # another one, which shares its index
        if item is None:
            if is_done:
                self._answer.repair(Repair.MISSING_OPENING)
            item = self._begin(kind, self._index(event), ids)
        item.ids.update(ids)
        if not is_done:
            item.open(raw)
        elif not item.is_done:
            item.finish(raw)
            self._answer.close(item.part)

    def _delta(self, channel: str, event: Object) -> Repeat | None:
        text, logprobs = field(event, "delta", str), read_logprobs(event, "logprobs")
        item = self._find(CHANNELS[channel], event)
        if item is None:
            self._answer.repair(Repair.MISSING_OPENING)
            id = field(event, "item_id", str)
            item = self._begin(CHANNELS[channel], self._index(event), [id] if id else [])
        if text and item.is_done:
            raise Error("protocol", "a delta came for an item that was finished")
        is_delivered = text and item.add(channel, text, field(event, "summary_index", int))
        if logprobs:
            item.has_logprobs = True
            self._answer.logprobs += logprobs
        if logprobs or not is_delivered:
            return None
        # Copilot changes the id in every event. If every item has its own index, the id is not
        # needed, so the fast path may ignore it.
        is_id_ignored = event.get("item_id") not in item.ids
        is_id_ignored &= Repair.BLOCK_INDEX not in self._answer.repairs
        ignored = (*_IGNORED, "item_id") if is_id_ignored else _IGNORED
        return Repeat("delta", item.appender(channel), ignored)

    def _end(self, status: str, response: Object) -> Ending:
        answer = self._answer
        if status == "completed":
            status = field(response, "status", str) or status
        usage = field(response, "usage", dict)
        if status == "failed" or is_filled(response.get("error")):
            with suppress(Error):  # the failure is the fault to report
                answer.usage = read_usage(usage, "input_tokens", "output_tokens", answer)
            raise error_in_stream({"error": response.get("error")})
        if not self._has_opened:
            answer.repair(Repair.MISSING_OPENING)
        finish = self._read_finish(status, response)
        self._answer.identify(response)
        self._read_output(objects(response, "output"))
        has_refusal = is_cut = False
        for item in self._items:
            if not item.is_done:
                item.end()
            has_refusal |= item.has_refusal
            is_cut |= item.is_cut
        answer.usage = read_usage(usage, "input_tokens", "output_tokens", answer)
        if tier := response.get("service_tier"):
            answer.extra["service_tier"] = safe_copy(tier)

        if has_refusal:
            finish.record(FinishReason.REFUSAL)
        elif is_cut and finish.reason is FinishReason.STOP:
            answer.repair(Repair.CUT_ARGUMENTS)
            finish.record(FinishReason.LENGTH)
        # llama.cpp and Ollama report an answer as completed when the limit cut it.
        return finish.ending(may_hide_limit=True)

    def _read_finish(self, status: str, response: Object) -> FinishTracker:
        raw, known = status, _STATUSES
        if status == "incomplete":
            details = field(response, "incomplete_details", dict) or {}
            raw, known = field(details, "reason", str) or status, _INCOMPLETE_REASONS
        finish = FinishTracker(self._answer, known)
        finish.record(finish.read(raw), raw)
        finish.read_other_fields(response, "")
        if status == "incomplete" and claims_whole(finish.reason):
            detail = "the answer is incomplete, but its reason says that it finished"
            raise Error("protocol", detail)
        return finish

    def _read_output(self, output: list[Object]) -> None:
        """Read the final event's `output`, which may have items or content that never streamed."""
        position = -1, 0  # before all parts
        for raw, found in zip(output, self._pair_up(output), strict=True):
            if found is None:  # it goes right after the item that is listed before it
                self._items.append(found := Item(_kind_of(raw), self._answer, self._is_stored))
                found.part.position = position[0], position[1] + 1
            position = found.part.position
            if found.is_done:
                found.read_in_last_event(raw)
            else:
                found.finish(raw)

    def _pair_up(self, output: list[Object]) -> list[Item | None]:
        """Return the streamed item for each entry of `output`, or None if the entry is new.

        Positions cannot be compared, because the final list may have more or fewer items than the
        stream had. So entries are first matched by type and id. Because some servers change ids,
        each remaining entry then takes the earliest unmatched item of its type. No item is matched
        twice, so two tool calls that share an id stay separate.
        """
        by_id = {(item.kind, id): item for item in self._items for id in item.ids}
        unpaired = dict.fromkeys(self._items)
        found: list[Item | None] = []
        for raw in output:
            kind, item = _kind_of(raw), None
            for id in ids_of(raw):
                if (same := by_id.get((kind, id))) and same in unpaired:
                    item = same
                    del unpaired[same]
                    break
            found.append(item)
        queues: defaultdict[str, deque[Item]] = defaultdict(deque)
        for rest in unpaired:
            queues[rest.kind].append(rest)
        for position, raw in enumerate(output):
            if not found[position] and (queue := queues.get(raw["type"])):
                found[position] = queue.popleft()
        return found


class Decoder(BaseDecoder):
    """Decodes one response of the Responses protocol into events. It does no I/O."""

    _reader_class = ResponsesReader

    def _hide_changes(self, request: Request, client_extra: Mapping[str, object]) -> None:
        if self._recorder and (keys := changed_fields(request, client_extra)):
            self._recorder.redact = partial(without_echo_of, keys)


def _has_final_status(response: object) -> bool:
    return isinstance(response, dict) and response.get("status") in _FINAL_STATUSES


def _is_whole_answer(event: Object) -> bool:
    """A relay that cannot stream may send the finished response itself as an event."""
    is_finished = event.get("object") == "response" and _has_final_status(event)
    return is_finished and isinstance(event.get("output"), list)


def _kind_of(item: Object) -> str:
    kind = field(item, "type", str)
    if kind is None:
        raise Error("protocol", "an item of the output has no type")
    return kind
