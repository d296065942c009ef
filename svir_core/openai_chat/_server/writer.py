"""Writing an answer as Chat Completions chunks, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._values.answer import Completion, FinishReason
from ..._values.jsontext import Object
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.usage import Usage
from ...server._carrier import id_with
from ...server._failures import Failure, openai_error
from ...server._writer import GAP, BaseWriter, around_gap, write_logprobs
from .._reader import FINISHES
from .request import REASONING_KEYS

# Where chat has no word for a finish, the nearest that does not pass for a whole answer.
_WORDS = {reason: word for word, reason in FINISHES.items()} | {
    FinishReason.REFUSAL: "content_filter",
    FinishReason.PAUSED: "length",
}


class Writer(BaseWriter):
    """Writes one answer as Chat Completions: the mirror of the `Decoder`.

    Another protocol's signed reasoning goes into the id of the first call, from which
    `read_request` restores it. The usage is streamed only if the request asks for it.
    """

    _protocol = "chat"
    _id_prefix = "chatcmpl-"
    _finishes = (*FINISHES.values(), FinishReason.REFUSAL)
    _signs_blocks = False

    def _write_start(self) -> None:
        self._message: Object = {"role": "assistant", "content": None, "refusal": None}
        self._texts: dict[str, list[str]] = {}  # by their key in the message
        self._send_delta({"role": "assistant"})

    def _open_block(self, part: Text | Reasoning | None) -> None:
        if self._open_kind is Reasoning:
            self._key = self._source if self._source in REASONING_KEYS else REASONING_KEYS[0]
        elif self._finish is FinishReason.REFUSAL and "content" not in self._texts:
            self._key = "refusal"
        else:
            self._key = "content"
        self._before, self._after = around_gap(self._chunk({self._key: GAP}))

    def _write_delta(self, text: str) -> None:
        self._send_text(self._before, text, self._after)

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        if part.text:
            self._texts.setdefault(self._key, []).append(part.text)

    def _needs_carrier(self, part: Reasoning) -> bool:
        return False  # it is a chat server's, and has its own key

    def _write_own(self, data: Mapping[str, Any]) -> None:
        self._message |= data
        self._send_delta(dict(data))

    def _write_image(self, image: Image) -> None:
        inline = self._inline(image)
        url = f"data:{inline[0]};base64,{inline[1]}" if inline else image.url
        entry = {"type": "image_url", "image_url": {"url": url}}
        images = self._message.setdefault("images", [])
        self._send_delta({"images": [{"index": len(images), **entry}]})
        images.append(entry)

    def _write_calls(self, calls: Sequence[ToolCall], carrier: str | None) -> None:
        for index, call in enumerate(calls):
            id = id_with(call.id, None if index else carrier)
            head = {"id": id, "type": "function", **self._own(call.opaque)}
            function = {"name": call.name, "arguments": call.arguments}
            self._message.setdefault("tool_calls", []).append({**head, "function": function})
            opening = {"index": index, **head, "function": {**function, "arguments": ""}}
            self._send_delta({"tool_calls": [opening]})
            for piece in self._in_pieces(call.arguments):
                more = {"index": index, "function": {"arguments": piece}}
                self._send_delta({"tool_calls": [more]})

    def _write_end(self, completion: Completion) -> None:
        self._send(self._envelope([{"index": 0, "delta": {}, **self._ending(completion)}]))
        if completion.usage and self._request.include_usage:
            self._send({**self._envelope([]), "usage": _usage(completion.usage)})
        self._output.append("data: [DONE]\n\n")

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure))

    def _write_keep_alive(self) -> None:
        self._output.append(": keep-alive\n\n")

    def _whole(self, completion: Completion) -> Object:
        message = self._message | {key: "".join(texts) for key, texts in self._texts.items()}
        choice = {"index": 0, "message": message, "logprobs": None, **self._ending(completion)}
        usage = completion.usage and _usage(completion.usage)
        return {**self._envelope([choice]), "object": "chat.completion", "usage": usage}

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        return {"error": openai_error(failure)}

    def _ending(self, completion: Completion) -> Object:
        is_refusal = "refusal" in self._texts
        ending: Object = {"finish_reason": "stop" if is_refusal else _WORDS[completion.finish]}
        if completion.logprobs:
            ending["logprobs"] = {"content": write_logprobs(completion.logprobs), "refusal": None}
        return ending

    def _envelope(self, choices: list[Object]) -> Object:
        return {
            "id": self._id,
            "object": "chat.completion.chunk",
            "created": self._created,
            "model": self._model,
            "choices": choices,
        }

    def _chunk(self, delta: Object) -> Object:
        return self._envelope([{"index": 0, "delta": delta, "finish_reason": None}])

    def _send_delta(self, delta: Object) -> None:
        self._send(self._chunk(delta))


def _usage(usage: Usage) -> Object:
    read: Object = {"cached_tokens": usage.cached}
    if usage.cache_write is not None:
        read["cache_write_tokens"] = usage.cache_write
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": read,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
