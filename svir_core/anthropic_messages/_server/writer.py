"""Writing an answer as Messages events, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._values.answer import Completion, FinishReason
from ..._values.errors import ErrorKind
from ..._values.jsontext import Object
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.usage import Usage
from ...server._failures import Failure
from ...server._writer import GAP, BaseWriter, around_gap
from .._reader import FINISHES

_WORDS = {reason: word for word, reason in reversed(FINISHES.items())}
_WORDS[FinishReason.CONTENT_FILTER] = "refusal"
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


class Writer(BaseWriter):
    """Writes one answer as Messages: the mirror of the `Decoder`.

    Another protocol's signed reasoning goes into the signature of a thinking block, from which
    `read_request` restores it. All counts of the usage come at the end.
    """

    _protocol = "messages"
    _id_prefix = "msg_"
    _finishes = tuple(FINISHES.values())

    def _write_start(self) -> None:
        self._blocks: list[Object] = []  # those that are closed
        self._event("message_start", message=self._message(_usage(self._input)))

    def _open_block(self, part: Text | Reasoning | None) -> None:
        self._is_redacted = isinstance(part, Reasoning) and self._redacts(part)
        if self._is_redacted:
            return  # it is whole in its start, so it is written when it closes
        kind = "text" if self._open_kind is Text else "thinking"
        self._start_block({"type": kind, kind: ""} | ({} if kind == "text" else {"signature": ""}))
        delta = {"type": f"{kind}_delta", kind: GAP}
        event = {"type": _DELTA, "index": len(self._blocks), "delta": delta}
        self._before, self._after = around_gap(event, _DELTA)

    def _redacts(self, part: Reasoning) -> bool:
        return not part.text and self._own(part.opaque).get("type") != "thinking"

    def _write_delta(self, text: str) -> None:
        self._send_text(self._before, text, self._after)

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        own = self._own(part.opaque)
        if self._is_redacted:
            self._write_own({"type": "redacted_thinking", "data": carrier} if carrier else own)
        elif isinstance(part, Text):
            for citation in own.get("citations") or ():
                self._send_delta(type="citations_delta", citation=citation)
            self._stop_block({**own, "type": "text", "text": part.text})
        else:
            if signature := carrier or own.get("signature") or "":
                self._send_delta(type="signature_delta", signature=signature)
            self._stop_block({"type": "thinking", "thinking": part.text, "signature": signature})

    def _write_own(self, data: Mapping[str, Any]) -> None:
        if "type" in data:  # else it is no block, but names what the server stores
            self._start_block(data)
            self._stop_block(data)

    def _write_image(self, image: Image) -> None:
        """Anthropic's models make none, so this is the block of a request. SDKs pass it on."""
        source: Object = {"type": "url", "url": image.url}
        if inline := self._inline(image):
            source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
        self._write_own({"type": "image", "source": source})

    def _write_calls(self, calls: Sequence[ToolCall], carrier: str | None) -> None:
        inputs = [self._arguments_object(call) for call in calls]  # all are checked before any
        # Without calls no signature is needed, and clients take the last block for the answer.
        if carrier and calls:
            self._write_own({"type": "redacted_thinking", "data": carrier})
        for call, input in zip(calls, inputs, strict=True):
            block = {**self._own(call.opaque), "type": "tool_use", "id": call.id, "name": call.name}
            self._start_block({**block, "input": {}})
            for piece in self._in_pieces(call.arguments):
                self._send_delta(type="input_json_delta", partial_json=piece)
            self._stop_block({**block, "input": input})

    def _write_end(self, completion: Completion) -> None:
        usage = _usage(completion.usage or Usage(0, 0))
        self._event("message_delta", delta=_ending(completion), usage=usage)
        self._event("message_stop")

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure), "error")

    def _write_keep_alive(self) -> None:
        self._event("ping")

    def _whole(self, completion: Completion) -> Object:
        return self._message(_usage(completion.usage or Usage(0, 0))) | _ending(completion)

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        kind = _ERROR_TYPES_BY_KIND.get(failure.kind) or _ERROR_TYPES.get(failure.status)
        kind = kind or ("invalid_request_error" if failure.status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message}}

    def _message(self, usage: Object) -> Object:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }

    def _event(self, name: str, **fields: object) -> None:
        self._send({"type": name, **fields}, name)

    def _start_block(self, block: Mapping[str, Any]) -> None:
        self._event("content_block_start", index=len(self._blocks), content_block=block)

    def _send_delta(self, **delta: object) -> None:
        self._event(_DELTA, index=len(self._blocks), delta=delta)

    def _stop_block(self, whole: Mapping[str, Any]) -> None:
        self._event("content_block_stop", index=len(self._blocks))
        self._blocks.append(dict(whole))


def _ending(completion: Completion) -> Object:
    word = _WORDS[completion.finish]
    if completion.raw_finish and FINISHES.get(completion.raw_finish) is completion.finish:
        word = completion.raw_finish
    ending = {"stop_reason": word, "stop_sequence": completion.extra.get("stop_sequence")}
    if details := completion.extra.get("stop_details"):
        ending["stop_details"] = details
    return ending


def _usage(usage: Usage) -> Object:
    """Here the input leaves out what was read from the cache, and written to it."""
    counts: Object = {
        "input_tokens": max(0, usage.input - (usage.cached or 0) - (usage.cache_write or 0)),
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }
    if usage.reasoning is not None:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    return {key: count for key, count in counts.items() if count is not None}
