"""Writing an answer as Responses events, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._encoding.context import EncodingContext
from ..._values.answer import Completion, FinishReason
from ..._values.jsontext import Object
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.usage import Usage
from ...server._failures import Failure, openai_error
from ...server._writer import GAP, BaseWriter, around_gap, write_logprobs
from .._encoder import write_tool_choice, write_tools
from .._reader import INCOMPLETE_REASONS
from .._tools import call_item, fields_of_a_call

MADE_UP = "_svir"  # in the id of an item, which then means nothing to any server

# Where Responses has no word for a finish, the nearest that does not pass for a whole answer.
_REASONS = {finish: reason for reason, finish in INCOMPLETE_REASONS.items()} | {
    FinishReason.REFUSAL: "content_filter",
    FinishReason.PAUSED: "max_output_tokens",
}
# Items that ask the client to act. Like calls, they wait for the end of the answer.
_ACTIONS = (
    *("custom_tool_call", "shell_call", "local_shell_call", "apply_patch_call", "computer_call"),
    "mcp_approval_request",
)


class _Channel(NamedTuple):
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

    def _write_start(self) -> None:
        self._count = 0  # of the events
        self._items: list[Object] = []  # those that are done
        self._actions: list[Mapping[str, Any]] = []
        self._has_refusal = False
        context = EncodingContext(self._protocol, frozenset(), {}, include_usage=False)
        hosted = self._request.extra_for.get(self._protocol, {}).get("tools", ())
        self._tools = [*write_tools(self._request, context), *hosted]
        self._tool_choice = write_tool_choice(self._request, context) or "auto"
        self._event("created", response=self._response("in_progress"))
        self._event("in_progress", response=self._response("in_progress"))

    def _open_block(self, part: Text | Reasoning | None) -> None:
        own = self._own(part.opaque) if part else {}
        if self._open_kind is Text:
            is_refusal = self._finish is FinishReason.REFUSAL
            self._has_refusal |= is_refusal
            self._channel = channel = _REFUSAL if is_refusal else _TEXT
            item = {"type": "message", "role": "assistant", "content": []}
            self._item = self._add_item("msg", own, item)
        else:
            is_raw = self._source == _RAW_REASONING.name
            self._channel = channel = _RAW_REASONING if is_raw else _SUMMARY
            item = {"type": "reasoning", "summary": [], channel.list_key: []}
            self._item = self._add_item("rs", own, item)
        self._place = {**self._place_of(self._item), f"{channel.list_key}_index": 0}
        self._has_part = part is None or bool(part.text) or isinstance(part, Text)
        if self._has_part:
            self._event(f"{channel.part_event}.added", **self._place, part=self._part(""))
        name = f"response.{channel.name}.delta"
        event = {"type": name, **self._place, **self._no_logprobs(), "delta": GAP}
        self._before, _ = around_gap(event, name)

    def _write_delta(self, text: str) -> None:
        self._send_text(self._before, text, f',"sequence_number":{self._count}}}\n\n')
        self._count += 1

    def _is_signed_here(self, part: Reasoning) -> bool:
        """The ciphertext is bound to the item's id, which was not known when its deltas began."""
        own = self._own(part.opaque)
        return bool(own) and own.get("id") in (None, self._item["id"])

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        channel, whole = self._channel, self._part(part.text)
        item = {**self._item, channel.list_key: [whole] if self._has_part else []}
        if self._has_part:
            text = {channel.text_key: part.text}
            self._event(f"{channel.name}.done", **self._place, **text, **self._no_logprobs())
            self._event(f"{channel.part_event}.done", **self._place, part=whole)
        own = self._own(part.opaque)
        if carrier:
            item["encrypted_content"] = carrier
        elif isinstance(part, Reasoning) or _text_of(own) == part.text:
            item |= {key: value for key, value in own.items() if key not in ("id", "stored")}
        self._finish_item(item)

    def _write_own(self, data: Mapping[str, Any]) -> None:
        if data.get("type") in _ACTIONS:
            self._actions.append(data)
        else:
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

    def _write_calls(self, calls: Sequence[ToolCall], carrier: str | None) -> None:
        if carrier:
            item = {"type": "reasoning", "summary": [], "encrypted_content": carrier}
            self._write_item("rs", item)
        if self._finish not in _REASONS:  # else they may be cut
            for action in self._actions:
                self._write_item("item", action)
        declarations = {tool.name: self._own(tool.opaque) for tool in self._request.tools}
        for call in calls:
            own = {**fields_of_a_call(declarations.get(call.name, {})), **self._own(call.opaque)}
            self._write_call({**own, **call_item(call, call.id, call.arguments, own)})

    def _write_call(self, whole: Object) -> None:
        prefix, key, channel = "fc", "arguments", "function_call_arguments"
        if whole["type"] == "custom_tool_call":
            prefix, key, channel = "ctc", "input", "custom_tool_call_input"
        item = self._add_item(prefix, whole, {**whole, key: ""})
        for piece in self._in_pieces(whole[key]):
            self._event(f"{channel}.delta", **self._place_of(item), delta=piece)
        done = {"name": whole["name"], key: whole[key]}
        self._event(f"{channel}.done", **self._place_of(item), **done)
        self._finish_item({**item, key: whole[key]})

    def _write_end(self, completion: Completion) -> None:
        if self._is_streaming:
            response = self._whole(completion)
            self._event(response["status"], response=response)

    def _write_failure(self, failure: Failure) -> None:
        """Codex reads the second event. The Python SDK shows the words only of the first."""
        error = openai_error(failure)
        error["code"] = error["code"] or "invalid_prompt"  # Codex retries a code that it lacks
        self._send({**error, "type": "error", "error": error, **self._number()}, "error")
        cause = {"code": error["code"], "message": error["message"]}
        self._event("failed", response=self._response("failed") | {"error": cause})

    def _write_keep_alive(self) -> None:
        """A comment would not reset Codex's timer."""
        self._event("in_progress", response=self._response("in_progress"))

    def _whole(self, completion: Completion) -> Object:
        reason = None if self._has_refusal else _REASONS.get(completion.finish)
        parts = [
            part for item in self._items if item["type"] == "message" for part in item["content"]
        ]
        if completion.logprobs and parts and not any(part.get("logprobs") for part in parts):
            parts[0]["logprobs"] = write_logprobs(completion.logprobs)
        return self._response("incomplete" if reason else "completed") | {
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self._items,
            "usage": self._usage(completion.usage or Usage(0, 0)),
        }

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        return {"error": openai_error(failure)}

    # Items.

    def _add_item(self, prefix: str, own: Mapping[str, Any], item: Mapping[str, Any]) -> Object:
        id = own.get("id") or f"{prefix}{MADE_UP}{self._id[-16:]}{len(self._items)}"
        added = {**item, "id": id, "status": "in_progress"}
        self._event("output_item.added", output_index=len(self._items), item=added)
        return added

    def _finish_item(self, item: Object) -> None:
        if item["status"] == "in_progress":
            item["status"] = "completed"
        self._event("output_item.done", output_index=len(self._items), item=item)
        self._items.append(item)

    def _write_item(self, prefix: str, item: Mapping[str, Any]) -> None:
        added = self._add_item(prefix, item, item)
        self._finish_item({**added, "status": item.get("status") or "completed"})

    def _place_of(self, item: Object) -> Object:
        return {"item_id": item["id"], "output_index": len(self._items)}

    def _part(self, text: str) -> Object:
        part: Object = {"type": self._channel.part_type, self._channel.text_key: text}
        return part | {"annotations": []} if self._channel is _TEXT else part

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
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "tools": self._tools,
            "tool_choice": self._tool_choice,
            "parallel_tool_calls": self._request.parallel_tool_calls is not False,
            "store": False,
            "usage": None,
        }

    def _usage(self, usage: Usage) -> Object:
        # Codex fails on a null count, but a test must read back the usage that it scripted.
        unknown = None if self._is_scripted else 0

        def count(value: int | None) -> int | None:
            return unknown if value is None else value

        return {
            "input_tokens": usage.input,
            "input_tokens_details": {
                "cached_tokens": count(usage.cached),
                "cache_write_tokens": count(usage.cache_write),
            },
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": count(usage.reasoning)},
            "total_tokens": usage.input + usage.output,
        }


def _text_of(item: Mapping[str, Any]) -> str | None:
    parts = item.get("content")
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        return None
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)
