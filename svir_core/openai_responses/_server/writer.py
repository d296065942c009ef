"""Writing an answer as Responses events, or whole."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._values.answer import Completion, FinishReason
from ..._values.citations import Citation
from ..._values.jsontext import Object, only_objects, parse, without
from ..._values.parts import AnswerPart, Image, Opaque, Reasoning, Text, ToolCall
from ..._values.repairs import Repair
from ..._values.request import Request
from ..._values.wire import Provenance
from ...server._events import DONE, GAP, around_gap, url_citation, write_logprobs
from ...server._failures import Failure, openai_error
from ...server._pieces import tool_named
from ...server._writer import BaseWriter
from .._encoder import message_text
from .._tools import call_item, fields_of_a_call
from .echo import echo_of, with_required_fields
from .usage import write_usage

MADE_UP = "_svir"  # in the id of an item, which then means nothing to any server

# A finish that Responses lacks is written as the nearest one that leaves the answer incomplete.
_REASONS = {
    FinishReason.LENGTH: "max_output_tokens",
    FinishReason.PAUSED: "max_output_tokens",
    FinishReason.CONTENT_FILTER: "content_filter",
    FinishReason.REFUSAL: "content_filter",
}
# After one of these, the backend's own `output` is not what the caller should get.
_REPAIRS_OF_CALLS = {
    *(Repair.CALL_ID, Repair.REPEATED_CALL, Repair.TOKEN_LIMIT, Repair.CUT_ARGUMENTS),
    *(Repair.OBJECT_ARGUMENTS, Repair.NULL_ARGUMENTS, Repair.REPEATED_ARGUMENTS),
}
# Items that ask the client to act. Like calls, they wait for the end of the answer.
_ACTIONS = (
    *("custom_tool_call", "shell_call", "local_shell_call", "apply_patch_call", "computer_call"),
    "mcp_approval_request",
)


class _Channel(NamedTuple):
    """The names under which one kind of text is streamed."""

    name: str  # of its deltas
    list_key: str  # where its item has the parts
    part_event: str
    part_type: str
    text_key: str = "text"


_TEXT = _Channel("output_text", "content", "content_part", "output_text")
_REFUSAL = _Channel("refusal", "content", "content_part", "refusal", "refusal")
_RAW_REASONING = _Channel("reasoning_text", "content", "content_part", "reasoning_text")
_SUMMARY = _Channel("reasoning_summary_text", "summary", "reasoning_summary_part", "summary_text")


class Writer(BaseWriter):
    """Writes one answer as Responses: the mirror of the `Decoder`.

    Signed reasoning goes into the `encrypted_content` of a reasoning item, from which
    `read_request` restores it. A call of one of the request's freeform tools is written as a
    `custom_tool_call`, and one of a tool in a namespace gets its `namespace` back.
    """

    _protocol = "responses"
    _id_prefix = "resp_"
    _finishes = tuple(finish for finish in FinishReason if finish is not FinishReason.PAUSED)
    _marks_commentary = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._count = 0  # of the events
        self._nonce = os.urandom(8).hex()  # for the ids of items
        self._items: list[Object] = []  # those that are done
        self._item: Object = {}  # the one that is open, if any
        self._arguments: list[str] = []  # of the tool call that is open
        self._has_refusal = False
        self._opening: Mapping[str, Any] = {}  # the backend's response, as it began
        self._added: dict[object, Object] = {}  # its latest item of each type, and each tool call
        self._set_aside: dict[object, int] = {}  # the index of each item that is still to be done
        self._last_type: object = None  # of the backend's latest event
        self._has_new_summary = False  # whether the backend began a summary that has no delta yet

    def _hear(self, event: Object) -> None:
        self._last_type, item = event.get("type"), event.get("item")
        if isinstance(event.get("response"), dict) and not self._opening:
            self._opening = event["response"]
        elif self._last_type == "response.reasoning_summary_part.added":
            self._has_new_summary = True
        elif self._last_type == "response.output_item.added" and isinstance(item, dict):
            is_call = item.get("type") == "function_call"
            self._added[(item.get("call_id"),) if is_call else item.get("type")] = item

    def _write_start(self) -> None:
        own = self._wire or self._opening
        self._fields = with_required_fields({**echo_of(self._request), "store": False, **own})
        self._event("created", response=self._response("in_progress"))
        self._event("in_progress", response=self._response("in_progress"))

    # Text.

    def _open_block(self, part: Text | Reasoning | None) -> None:
        kind = "message" if self._open_kind is Text else "reasoning"
        own = self._own(part.opaque) if part else self._added.pop(kind, {})
        item = without(own, ("content", "summary", "encrypted_content", "stored"))
        if self._open_kind is Text:
            is_refusal = self._finish is FinishReason.REFUSAL
            is_refusal |= self._last_type == "response.refusal.delta"
            self._has_refusal |= is_refusal
            self._channel = channel = _REFUSAL if is_refusal else _TEXT
            self._add_item("msg", item | {"type": kind, "role": "assistant", "content": []})
        else:
            is_raw = self._source == _RAW_REASONING.name
            self._channel = channel = _RAW_REASONING if is_raw else _SUMMARY
            self._add_item("rs", item | {"type": kind, "summary": [], channel.list_key: []})
        self._has_part = part is None or bool(part.text) or isinstance(part, Text)
        self._earlier_texts: list[str] = []  # of the item's parts that are done
        self._has_new_summary = False
        self._open_part()

    def _open_part(self) -> None:
        channel, index = self._channel, len(self._earlier_texts)
        self._place = {**self._place_of_item(), f"{channel.list_key}_index": index}
        if self._has_part:
            self._event(f"{channel.part_event}.added", **self._place, part=self._part(""))
        name = f"response.{channel.name}.delta"
        event = {"type": name, **self._place, **self._no_logprobs(), "delta": GAP}
        self._before, _ = around_gap(event, name)
        self._first_piece = max(0, len(self._pieces) - 1)

    def _write_delta(self, text: str) -> None:
        if self._has_new_summary and self._channel is _SUMMARY:
            self._has_new_summary = False
            done = "".join(self._pieces[self._first_piece : -1])
            self._close_part(done, [])
            self._earlier_texts.append(done)
            self._open_part()
        self._send_text(self._before, text, f',"sequence_number":{self._count}}}\n\n')
        self._count += 1

    def _parts(self, text: str) -> list[Object]:
        """Divide an item's text so far into its parts. Only a relayed summary has several."""
        last = text[sum(map(len, self._earlier_texts)) :]
        return [*map(self._part, [*self._earlier_texts, last])]

    def _is_signed_here(self, part: Reasoning) -> bool:
        """Ciphertext is bound to its item's id, so under another id it needs a carrier."""
        own = self._own(part.opaque)
        return bool(own) and own.get("id") in (None, self._item["id"])

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        channel, own = self._channel, self._own(part.opaque)
        item = {**self._item, channel.list_key: self._parts(part.text) if self._has_part else []}
        if carrier:
            item["encrypted_content"] = carrier
        elif isinstance(part, Reasoning) or message_text(own) == part.text:
            item |= without(own, ("id", "stored"))
        if self._has_part:
            last = self._parts(part.text)[-1][channel.text_key]
            self._close_part(last, only_objects(item[channel.list_key]))
        self._finish_item(item)

    def _close_part(self, text: str, parts: list[Object]) -> None:
        """A message's text is streamed as one part, though the item may end with several."""
        channel = self._channel
        is_same = len(parts) == 1 and parts[0].get("type") == channel.part_type
        whole = self._part(text) | (parts[0] if is_same else {})
        for index, annotation in enumerate(only_objects(whole.get("annotations"))):
            added = {"annotation_index": index, "annotation": annotation}
            self._event("output_text.annotation.added", **self._place, **added)
        fields = {channel.text_key: text, **self._no_logprobs()}
        self._event(f"{channel.name}.done", **self._place, **fields)
        self._event(f"{channel.part_event}.done", **self._place, part=whole)

    def _sets_block_aside(self) -> bool:
        """Leave a backend's own item open, since some finish an item only after the next one."""
        if MADE_UP in self._item["id"] or self._completion:
            return False
        self._close_part("".join(self._pieces[self._first_piece :]), [])
        self._set_aside[self._item["id"]] = len(self._items)
        self._items.append(self._open_item())
        self._item = {}
        return True

    def _closes_late(self, part: Text | Reasoning) -> bool:
        own = self._own(part.opaque)
        if own.get("id") not in self._set_aside:
            return False
        self._finish_set_aside(own["id"], without(own, ("stored",)))
        return True

    def _finish_set_aside(self, id: object, fields: Mapping[str, Any]) -> None:
        index = self._set_aside.pop(id)
        self._items[index] = item = {**self._items[index], "status": "completed", **fields}
        self._event("output_item.done", output_index=index, item=item)

    def _is_action(self, part: AnswerPart) -> bool:
        return isinstance(part, Opaque) and self._own(part).get("type") in _ACTIONS

    def _write_own(self, data: Mapping[str, Any]) -> None:
        if data.get("type") not in _ACTIONS or self._finish not in _REASONS:  # else it may be cut
            self._write_item("item", data)

    def _write_image(self, image: Image) -> None:
        if not (inline := self._inline(image)):
            raise self._cannot_say("an image that is only a URL")
        item = {
            "type": "image_generation_call",
            "output_format": inline[0].partition("/")[2],
            "result": inline[1],
        }
        self._write_item("ig", item)

    def _search_record(self, query: str, sources: Sequence[Citation]) -> list[Object]:
        pages = [{"type": "url", "url": source.url} for source in sources]
        action = {"type": "search", "query": query, "sources": pages}
        return [{"type": "web_search_call", "action": action}]

    # Tool calls.

    def _call_item(self, call: ToolCall) -> Object:
        tool = tool_named(call.name, self._request.tools)
        own = self._own(call.opaque) or without(self._added.get((call.id,), {}), ("status",))
        own = {**fields_of_a_call(self._own(tool.opaque) if tool else {}), **own}
        return {**own, **call_item(call, call.id, call.arguments, own)}

    def _can_stream(self, call: ToolCall) -> bool:
        return "arguments" in self._call_item(call)  # raw input has to be taken out of its JSON

    def _text_of(self, call: ToolCall) -> str:
        item = self._call_item(call)
        return str(item["input"] if item["type"] == "custom_tool_call" else item["arguments"])

    def _open_call(self, call: ToolCall, carrier: str | None) -> None:
        if carrier:
            self._write_carrier(carrier)
        item = self._call_item(call)
        prefix, self._call_key, self._call_channel = "fc", "arguments", "function_call_arguments"
        if item["type"] == "custom_tool_call":
            prefix, self._call_key, self._call_channel = "ctc", "input", "custom_tool_call_input"
        self._arguments = []
        self._add_item(prefix, {**item, self._call_key: ""})

    def _write_arguments(self, text: str) -> None:
        self._arguments.append(text)
        self._event(f"{self._call_channel}.delta", **self._place_of_item(), delta=text)

    def _close_call(self, call: ToolCall, is_cut: bool) -> None:
        item = {**self._item, **self._call_item(call), "id": self._item["id"]}
        if not is_cut:
            done = {"name": item["name"], self._call_key: item[self._call_key]}
            self._event(f"{self._call_channel}.done", **self._place_of_item(), **done)
            self._finish_item(item)
        elif "arguments" in item and call.arguments.strip() and parse(call.arguments) is None:
            self._finish_item(item | {"status": "incomplete"})
        else:  # Codex runs any item that is done, and this one would not fail to parse
            self._items.append(item | {"status": "incomplete"})
            self._item = {}

    def _write_carrier(self, carrier: str) -> None:
        self._write_item("rs", {"type": "reasoning", "summary": [], "encrypted_content": carrier})

    # The end.

    def _write_end(self, completion: Completion) -> None:
        for id in [*self._set_aside]:
            self._finish_set_aside(id, {})
        if self._is_streaming:
            response = self._whole(completion)
            self._event(response["status"], response=response)
            self._output.append(DONE)

    def _write_failure(self, failure: Failure) -> None:
        """Send `error` for OpenAI's Python SDK, and then `response.failed` for Codex."""
        error = openai_error(failure)["error"]
        # Codex retries a failure that has no code.
        usual = "invalid_prompt" if failure.status < 500 else "server_error"
        error["code"] = str(error["code"] or usual)
        self._send({**error, "type": "error", "error": error, **self._number()}, "error")
        cause = without(error, ("type", "param"))
        self._event("failed", response=self._response("failed") | {"error": cause})
        self._output.append(DONE)

    def _write_keep_alive(self, opening: Provenance | None) -> None:
        """A comment would not reset Codex's timer, so this repeats the state.

        OpenAI's JavaScript SDK replaces its own state with it, so it has all that was sent.
        """
        if opening and not self._has_started:
            self._follow(opening)
        self._start()
        output = [*self._items, self._open_item()] if self._item else self._items
        self._event("in_progress", response=self._response("in_progress") | {"output": output})

    def _open_item(self) -> Object:
        if self._open_kind is None:
            return self._item | {self._call_key: "".join(self._arguments)}
        return self._item | {self._channel.list_key: self._parts("".join(self._pieces))}

    def _whole(self, completion: Completion) -> Object:
        reason = None if self._has_refusal else _REASONS.get(completion.finish)
        details = {"reason": reason} if reason else None
        if self._wire.get("status") == "incomplete":
            details = self._wire.get("incomplete_details") or details
        self._fields = with_required_fields(self._fields | dict(self._wire))
        now = self._created if self._is_scripted else int(time.time())
        # Codex fails on a null count, but a test must read back the usage that it scripted.
        unknown = None if self._is_scripted else 0
        return self._response("incomplete" if details else "completed") | {
            "completed_at": self._wire.get("completed_at", None if details else now),
            "incomplete_details": details,
            "output": self._backends_output(completion) or self._output_items(completion, details),
            "usage": write_usage(self._usage_or_estimate(completion), self._raw_usage, unknown),
        }

    def _backends_output(self, completion: Completion) -> list[Object]:
        """Return the backend's final items, unless they disagree with what the caller was sent."""
        output = only_objects(self._wire.get("output"))
        if len(output) < len(self._items) or not _REPAIRS_OF_CALLS.isdisjoint(completion.repairs):
            return []
        if self._is_streaming and any(MADE_UP in item["id"] for item in self._items):
            return []
        # OpenAI's SDK raises if a tool call ends under another id than it began with.
        final, sent = (_calls_in(items, self._is_streaming) for items in (output, self._items))
        return output if completion.cut_calls or final == sent else []

    def _output_items(self, completion: Completion, is_incomplete: object) -> list[Object]:
        items = [*self._items]
        if is_incomplete and items and items[-1].get("type") in ("message", "reasoning"):
            items[-1] = items[-1] | {"status": "incomplete"}
        messages = [n for n, item in enumerate(items) if item.get("type") == "message"]
        parts = [part for n in messages for part in only_objects(items[n].get("content"))]
        if completion.logprobs and parts and not any(part.get("logprobs") for part in parts):
            first, *rest = items[messages[0]]["content"]
            content = [{**first, "logprobs": write_logprobs(completion.logprobs)}, *rest]
            items[messages[0]] = items[messages[0]] | {"content": content}
        return items

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        return openai_error(failure)

    # Items.

    def _add_item(self, prefix: str, item: Mapping[str, Any]) -> None:
        nonce = self._id if self._is_scripted else self._nonce
        id = item.get("id") or f"{prefix}{MADE_UP}{nonce}{len(self._items)}"
        self._item = {**item, "id": id, "status": "in_progress"}
        self._event("output_item.added", output_index=len(self._items), item=self._item)

    def _finish_item(self, item: Object) -> None:
        if item["status"] in ("in_progress", None):
            item["status"] = "completed"
        self._event("output_item.done", output_index=len(self._items), item=item)
        self._items.append(item)
        self._item = {}

    def _write_item(self, prefix: str, item: Mapping[str, Any]) -> None:
        self._add_item(prefix, item)
        self._finish_item({**self._item, "status": item.get("status") or "completed"})

    def _place_of_item(self) -> Object:
        return {"item_id": self._item["id"], "output_index": len(self._items)}

    def _part(self, text: str) -> Object:
        part: Object = {"type": self._channel.part_type, self._channel.text_key: text}
        cited = [{"type": "url_citation", **url_citation(each)} for each in self._citations]
        return part | {"annotations": cited, "logprobs": []} if self._channel is _TEXT else part

    def _no_logprobs(self) -> Object:
        return {"logprobs": []} if self._channel is _TEXT else {}

    # Events.

    def _number(self) -> Object:
        self._count += 1
        return {"sequence_number": self._count - 1}

    def _event(self, kind: str, **fields: object) -> None:
        name = f"response.{kind}"
        self._send({"type": name, **fields, **self._number()}, name)

    def _response(self, status: str) -> Object:
        return {
            "created_at": self._created,
            **self._fields,
            "id": self._id,
            "object": "response",
            "model": self._wire.get("model") or self._model,
            "status": status,
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "completed_at", "usage")),
        }


def _calls_in(items: list[Object], with_ids: bool) -> list[object]:
    return [
        (with_ids and item.get("id"), item.get("name"), parse(str(item.get("arguments") or "{}")))
        for item in items
        if item.get("type") == "function_call"
    ]
