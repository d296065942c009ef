"""Writing an answer as Messages events, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._values.answer import Completion, FinishReason
from ..._values.citations import Citation
from ..._values.errors import ErrorKind
from ..._values.jsontext import Object, parse, present, without
from ..._values.parts import Image, Reasoning, Text, ToolCall, make_call_id
from ..._values.request import Request
from ..._values.tokens import estimate_tokens
from ..._values.usage import Usage
from ..._values.wire import Provenance
from ...server._events import GAP, around_gap
from ...server._failures import Failure, error_body
from ...server._writer import BaseWriter
from .._reader import FINISHES

_STOP_REASONS = {finish: raw for raw, finish in reversed(FINISHES.items())}
_STOP_REASONS[FinishReason.CONTENT_FILTER] = "refusal"
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_ERROR_TYPES_BY_KIND = {
    ErrorKind.QUOTA_EXCEEDED: "billing_error",
    ErrorKind.UNAVAILABLE: "overloaded_error",
}
_DELTA = "content_block_delta"
# Anthropic's schema requires these, though they may be null.
_ENDING = dict.fromkeys(("stop_reason", "stop_sequence", "stop_details", "container"))
_USAGE = dict.fromkeys(
    [
        "cache_creation",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
        "inference_geo",
        "output_tokens_details",
        "server_tool_use",
        "service_tier",
    ]
)
MADE_UP_SEARCH = "srvtoolu_svir"  # begins the id of a search that another protocol's server ran
DIRECT_CALLER: Object = {"caller": {"type": "direct"}}
# The fields of a block that its deltas fill.
_CONTENT = ("type", "text", "thinking", "signature", "citations", "input")


class Writer(BaseWriter):
    """Writes one answer as Messages: the mirror of the `Decoder`.

    Another protocol's signed reasoning goes into the signature of a thinking block, from which
    `read_request` restores it. Its usage is known only at the end, so the stream opens with an
    estimate of the input.
    """

    _protocol = "messages"
    _id_prefix = "msg_"
    _finishes = tuple(FINISHES.values())
    _request_id_header = "request-id"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._blocks: list[Object] = []  # those that are closed
        self._opening: Mapping[str, Any] = {}  # the backend's message, as it began
        self._starts: dict[object, Object] = {}  # its latest block of each type, and each tool call
        self._has_calls = False

    def _hear(self, event: Object) -> None:
        kind, block = event.get("type"), event.get("content_block")
        if kind == "message_start" and isinstance(event.get("message"), dict):
            self._opening = event["message"]
        elif kind == "content_block_start" and isinstance(block, dict):
            is_call = block.get("type") == "tool_use"
            self._starts[(block.get("id"),) if is_call else block.get("type")] = block

    def _write_start(self) -> None:
        self._opening = self._wire.get("start") or self._opening
        usage = self._opening.get("usage")
        if self._completion and self._raw_usage:  # SDKs read some of its fields only from here
            usage = {**self._raw_usage, "output_tokens": (usage or {}).get("output_tokens", 0)}
        if not usage and (known := self._completion and self._completion.usage):
            usage = _usage(known) | {"output_tokens": 0, "output_tokens_details": None}
        usage = usage or {"input_tokens": estimate_tokens(self._request)}
        usage = {**_USAGE, "input_tokens": 0, "output_tokens": 0, **usage}
        self._event("message_start", message=self._message(usage) | {"stop_reason": None})

    # Text.

    def _open_block(self, part: Text | Reasoning | None) -> None:
        self._is_redacted = isinstance(part, Reasoning) and self._redacts(part)
        if self._is_redacted:
            return  # it is whole in its start, so it is written when it closes
        kind = "text" if self._open_kind is Text else "thinking"
        own = self._own(part.opaque) if part else self._starts.pop(kind, {})
        start = {**without(own, (*_CONTENT, "incomplete")), "type": kind, kind: ""}
        if kind == "text":
            self._start_block(start | {"citations": None if own.get("citations") is None else []})
        else:
            self._start_block(start | {"signature": ""})
        delta = {"type": f"{kind}_delta", kind: GAP}
        event = {"type": _DELTA, "index": len(self._blocks), "delta": delta}
        self._template = around_gap(event, _DELTA)

    def _redacts(self, part: Reasoning) -> bool:
        return not part.text and self._own(part.opaque).get("type") != "thinking"

    def _write_delta(self, text: str) -> None:
        self._send_text(self._template[0], text, self._template[1])

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        own = self._own(part.opaque)
        if self._is_redacted:
            self._write_own({"type": "redacted_thinking", "data": carrier} if carrier else own)
        elif isinstance(part, Text):
            if self._citations:
                own = {**own, "citations": [*map(_citation, self._citations)]}
            for citation in own.get("citations") or ():
                self._send_delta(type="citations_delta", citation=citation)
            self._stop_block({"citations": None, **own, "type": "text", "text": part.text})
        else:
            if signature := carrier or own.get("signature") or "":
                self._send_delta(type="signature_delta", signature=signature)
            block = {"type": "thinking", "thinking": part.text, "signature": signature}
            self._stop_block(without(own, ("incomplete",)) | block)

    def _write_own(self, data: Mapping[str, Any]) -> None:
        if "type" in data:  # other opaque data is no block, but an id such as the container's
            self._start_block(data)
            self._stop_block(data)

    def _write_image(self, image: Image) -> None:
        """Messages has no block for an image in an answer, but SDKs pass on that of a request."""
        source: Object = {"type": "url", "url": image.url}
        if inline := self._inline(image):
            source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
        self._write_own({"type": "image", "source": source})

    def _search_record(self, query: str, sources: Sequence[Citation]) -> list[Object]:
        id = f"{MADE_UP_SEARCH}{make_call_id(self._id)}"
        blank = {"type": "web_search_result", "encrypted_content": "", "page_age": None}
        pages = [blank | {"url": page.url, "title": page.title or page.url} for page in sources]
        use = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": query}}
        result = {"type": "web_search_tool_result", "tool_use_id": id, "content": pages}
        return [use | DIRECT_CALLER, result | DIRECT_CALLER]

    # Tool calls.

    def _check_call(self, call: ToolCall) -> None:
        self._require_object(call)

    def _open_call(self, call: ToolCall, carrier: str | None) -> None:
        self._has_calls = True
        if carrier:
            self._write_carrier(carrier)
        # A test must read back the tool call that it scripted, without opaque data.
        required = {} if self._is_scripted else DIRECT_CALLER
        own = self._own(call.opaque) or self._starts.get((call.id,), {})
        self._call = {**required, **own, "type": "tool_use", "id": call.id, "name": call.name}
        self._start_block(self._call | {"input": {}})

    def _write_arguments(self, text: str) -> None:
        self._send_delta(type="input_json_delta", partial_json=text)

    def _close_call(self, call: ToolCall, is_cut: bool) -> None:
        input = None if is_cut else parse(call.arguments)
        block = self._call | {"input": input if isinstance(input, dict) else {}}
        if is_cut:  # clients run a tool call at its `content_block_stop`
            self._blocks.append(block)
        else:
            self._stop_block(block)

    def _write_carrier(self, carrier: str) -> None:
        # Without tool calls no signature is needed, and clients take the last block for the answer.
        if self._has_calls:
            self._write_own({"type": "redacted_thinking", "data": carrier})

    # The end.

    def _write_end(self, completion: Completion) -> None:
        if self._is_streaming:
            fields = {"delta": self._ending(completion), "usage": self._usage(completion)}
            self._event("message_delta", **{**self._wire.get("end", {}), **fields})
            self._event("message_stop", **self._wire.get("stop", {}))

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure), "error")

    def _write_keep_alive(self, opening: Provenance | None) -> None:
        """Clients skip a ping anywhere, so `message_start` can wait for the backend's."""
        self._event("ping")

    def _whole(self, completion: Completion) -> Object:
        beside = without(self._wire.get("end", {}), ("delta",))
        ending = present(beside | self._ending(completion))
        return self._message(self._usage(completion)) | ending

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        kind = _ERROR_TYPES_BY_KIND.get(failure.kind) or _ERROR_TYPES.get(failure.status)
        kind = kind or ("invalid_request_error" if failure.status < 500 else "api_error")
        error = {"type": kind, "message": failure.message}
        return error_body(failure, error, request_id=failure.request_id) | {"type": "error"}

    def _ending(self, completion: Completion) -> Object:
        reason = _STOP_REASONS[completion.finish]
        if completion.raw_finish and FINISHES.get(completion.raw_finish) is completion.finish:
            reason = completion.raw_finish
        own = self._wire.get("end", {}).get("delta")
        known = {key: completion.extra.get(key) for key in _ENDING}
        return {**(own if isinstance(own, dict) else {}), **known, "stop_reason": reason}

    def _usage(self, completion: Completion) -> Object:
        return {**_USAGE, **(self._raw_usage or _usage(self._usage_or_estimate(completion)))}

    def _message(self, usage: Object) -> Object:
        return {
            **_ENDING,
            **self._opening,
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": self._blocks,
            "usage": usage,
        }

    def _event(self, name: str, /, **fields: object) -> None:
        self._send({"type": name, **fields}, name)

    def _start_block(self, block: Mapping[str, Any]) -> None:
        self._event("content_block_start", index=len(self._blocks), content_block=block)

    def _send_delta(self, **delta: object) -> None:
        self._event(_DELTA, index=len(self._blocks), delta=delta)

    def _stop_block(self, whole: Mapping[str, Any]) -> None:
        self._event("content_block_stop", index=len(self._blocks))
        self._blocks.append(dict(whole))


def _citation(citation: Citation) -> Object:
    return {
        "type": "web_search_result_location",
        "url": citation.url,
        "title": citation.title,
        "cited_text": citation.quote or "",
        "encrypted_index": "",
    }


def _usage(usage: Usage) -> Object:
    """Write the usage. Anthropic's `input_tokens` leaves out the cache's reads and writes."""
    thinking = None if usage.reasoning is None else {"thinking_tokens": usage.reasoning}
    return {
        "input_tokens": max(0, usage.input - (usage.cached or 0) - (usage.cache_write or 0)),
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "output_tokens_details": thinking,
    }
