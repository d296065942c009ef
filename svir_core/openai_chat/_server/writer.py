"""Writing an answer as Chat Completions chunks, or whole."""

import os
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii
from typing import Any

from ..._encoding.freeform import freeform_input
from ..._values.answer import Completion, FinishReason
from ..._values.checks import EMPTY
from ..._values.jsontext import Object, only_objects, parse, present, without
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.request import Request
from ..._values.usage import Usage
from ..._values.wire import Provenance
from ...server._carrier import id_with
from ...server._events import DONE, event_text, url_citation, write_logprobs
from ...server._failures import Failure, openai_error
from ...server._writer import BaseWriter
from .._calls import AFTER_INPUT, CUSTOM
from .._choice import REASONING_KEYS
from .._echo import DETAIL_TEXTS
from .._reader import FINISHES
from .._summary import CHOICE_CONTENT, CHUNK_CONTENT, DELTA_CONTENT, TEXT_KEYS, first_choice

# A finish that chat lacks is written as the nearest one that does not look like a whole answer.
_FINISH_REASONS = {finish: raw for raw, finish in FINISHES.items()} | {
    FinishReason.REFUSAL: "content_filter",
    FinishReason.PAUSED: "length",
}
# OpenAI's SDK cannot join annotations, so they go out together at the end.
_SENT_APART = {*DELTA_CONTENT, "annotations"}
# Stands for the text in a template. It is random, so that no field of a backend's can be the same.
_GAP = os.urandom(16).hex()


class Writer(BaseWriter):
    """Writes one answer as Chat Completions: the mirror of the `Decoder`.

    Another protocol's signed reasoning goes into the id of the tool call after it, from which
    `read_request` restores it. The usage is streamed only if the request asks for it.
    """

    # A chat backend may put fields of its own in every chunk, such as the ids of the tokens. So
    # each of its chunks becomes one of the caller's. Its choice waits in `_heard` until it is clear
    # whether a delta brings text for it, and it then serves as the template for the deltas after
    # it. An answer that is written all at once has the same fields in its `Wire`, merged.

    _protocol = "chat"
    _id_prefix = "chatcmpl-"
    _finishes = (*FINISHES.values(), FinishReason.REFUSAL)
    _signs_blocks = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._message: Object = {"role": "assistant", "content": None, "refusal": None}
        self._texts: dict[str, list[str]] = {}  # by their key in the message
        self._own_fields: Object = {}  # of the message, from opaque parts
        self._head: Mapping[str, Any] = {}  # the backend's fields beside the choices
        self._heard: Object | None = None
        self._repeated = ""  # what the backend repeats in each chunk of a tool call
        self._sent_keys: set[str] = set()  # of the backend's own deltas

    # The backend's own chunks.

    def _hear(self, event: Object) -> None:
        self._send_heard()
        if choice := first_choice(event):
            self._head, self._heard = without(event, CHUNK_CONTENT), choice
            self._start()
        elif event.get("choices") == [] and not (self._has_started or event.get("usage")):
            self._send(event)  # such as Azure's report on the prompt

    def _send_heard(self) -> None:
        """Send the choice that is waiting, for which no text came, if it has anything else."""
        if self._heard is None:
            return
        known = len(self._sent_keys)
        fields, delta = self._take_heard(None)
        self._repeated = ""
        if any(delta.values()) or any(fields.values()):
            self._repeated = event_text(self._chunk(delta, fields))
            self._output.append(self._repeated)
        elif len(self._sent_keys) > known:
            self._send(self._chunk(delta, fields))

    def _take_heard(self, text: str | None) -> tuple[Object, Object]:
        """Return the fields and the delta of the choice that is waiting, without its content.

        There is a gap wherever `text` was.
        """
        choice, self._heard = self._heard or {}, None
        sent = choice["delta"] if isinstance(choice.get("delta"), dict) else {}
        delta, had_role = {}, "role" in self._sent_keys
        for key, value in sent.items():
            # Clients tell an empty string from null, so that is passed on.
            if key not in _SENT_APART or (value == "" and key in TEXT_KEYS):
                delta[key] = value
                if value or value == "":
                    self._sent_keys.add(key)
        if not had_role:
            delta["role"] = delta.get("role") or "assistant"
            self._sent_keys.add("role")
        if text is not None:
            delta |= self._gaps(sent, text)
        fields = {} if CHOICE_CONTENT.issuperset(choice) else without(choice, CHOICE_CONTENT)
        if "text" in choice:  # where some servers repeat the delta
            fields["text"] = _GAP if text and choice["text"] == text else ""
        return fields, delta

    def _gaps(self, sent: Object, text: str) -> Object:
        """Return the fields of a delta that hold the text. Servers repeat reasoning in several."""
        if self._open_kind is Text:
            return {self._key: _GAP}
        gaps: Object = {key: _GAP for key in REASONING_KEYS if sent.get(key) == text}
        if details := only_objects(sent.get("reasoning_details")):
            gaps["reasoning_details"] = [
                entry | {key: _GAP for key in DETAIL_TEXTS if entry.get(key) == text}
                for entry in details
            ]
        return gaps or {self._key: _GAP}

    def _pass_held_delta(self) -> None:
        self._template = ()
        if self._heard is not None:
            self._send_heard()
        else:
            self._output.append(self._repeated)

    # Text.

    def _write_start(self) -> None:
        if self._heard is None:  # or else that chunk opens the stream
            self._head = self._wire.get("response", {})
            self._sent_keys.add("role")
            chunk = self._chunk({"role": "assistant"})
            # OpenAI's SDK keeps a choice's other fields only from the first chunk.
            chunk["choices"][0] |= without(self._wire.get("choice", {}), ("logprobs",))
            self._send(chunk)

    def _open_block(self, part: Text | Reasoning | None) -> None:
        if self._open_kind is Reasoning:
            self._key = self._source if self._source in REASONING_KEYS else REASONING_KEYS[0]
            return
        heard = (self._heard or {}).get("delta")
        is_refusal = self._finish is FinishReason.REFUSAL or (heard and heard.get("refusal"))
        self._key = "refusal" if is_refusal and "content" not in self._texts else "content"

    def _write_delta(self, text: str) -> None:
        if self._heard is not None and not self._completion:
            fields, delta = self._take_heard(text)
            self._template = event_text(self._chunk(delta, fields)).split(f'"{_GAP}"')
        elif not self._template:
            self._send_heard()
            if self._source == "reasoning_details" and self._source in self._sent_keys:
                return  # it has gone out with the backend's chunks
            delta = dict.fromkeys(self._keys(self._key), _GAP)
            self._template = event_text(self._chunk(delta)).split(f'"{_GAP}"')
        self._output.append(encode_basestring_ascii(text).join(self._template))

    def _keys(self, key: str) -> tuple[str, ...]:
        is_mirrored = key in REASONING_KEYS and self._wire.get("mirrors_reasoning")
        return REASONING_KEYS if is_mirrored else (key,)

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        for key in self._keys(self._key) if part.text else ():
            self._texts.setdefault(key, []).append(part.text)

    def _needs_carrier(self, part: Reasoning) -> bool:
        return False  # unsigned reasoning comes back under its own key in the message

    def _write_own(self, data: Mapping[str, Any]) -> None:
        self._own_fields |= data

    def _write_image(self, image: Image) -> None:
        self._send_heard()
        if "images" in self._sent_keys:
            return
        inline = self._inline(image)
        url = f"data:{inline[0]};base64,{inline[1]}" if inline else image.url
        entry = {"type": "image_url", "image_url": {"url": url}}
        images = self._message.setdefault("images", [])
        self._send_delta({"images": [{"index": len(images), **entry}]})
        images.append(entry)

    # Tool calls.

    def _is_custom(self, call: ToolCall) -> bool:
        declared = (tool.opaque for tool in self._request.tools if tool.name == call.name)
        return any(self._own(own).get("type") == CUSTOM for own in (call.opaque, *declared))

    def _can_stream(self, call: ToolCall) -> bool:
        return not self._is_custom(call)

    def _text_of(self, call: ToolCall) -> str:
        if not self._is_custom(call):
            return call.arguments
        is_cut = parse(call.arguments) is None and parse(call.arguments + AFTER_INPUT) is not None
        return freeform_input(call.arguments + AFTER_INPUT * is_cut)

    def _open_call(self, call: ToolCall, carrier: str | None) -> None:
        self._send_heard()
        is_custom = self._is_custom(call)
        self._call_keys = kind, key = (CUSTOM, "input") if is_custom else ("function", "arguments")
        self._call_fields = self._other_fields(call)
        inner = {**self._call_fields.get(kind, {}), "name": call.name, key: ""}
        entry = {**self._call_fields, "id": id_with(call.id, carrier), "type": kind, kind: inner}
        self._message.setdefault("tool_calls", []).append(entry)
        self._add_to_last_call(entry)

    def _write_arguments(self, text: str) -> None:
        kind, key = self._call_keys
        self._add_to_last_call({kind: {key: text}})

    def _close_call(self, call: ToolCall, is_cut: bool) -> None:
        kind, key = self._call_keys
        self._message["tool_calls"][-1][kind][key] = self._text_of(call)
        late = without(self._other_fields(call), self._call_fields)  # of a call that was long
        if any(late.values()):
            self._add_to_last_call(late)

    def _other_fields(self, call: ToolCall) -> Object:
        fields = {**self._wire.get("calls", {}).get(call.id, {}), **self._own(call.opaque)}
        return without(fields, ("type",))

    def _add_to_last_call(self, fields: Object) -> None:
        self._send_delta(
            {"tool_calls": [{"index": len(self._message["tool_calls"]) - 1, **fields}]}
        )

    def _write_carrier(self, carrier: str) -> None:
        """Chat has no place for it, and a backend needs signatures only with its tool calls."""

    # The end.

    def _write_end(self, completion: Completion) -> None:
        if not self._is_streaming:
            return
        self._send_heard()
        self._head = self._wire.get("response", self._head)
        unsent = self._message_fields()
        if self._is_relaying:
            unsent = {key: value for key, value in unsent.items() if key == "annotations"}
        if fields := without(unsent | self._own_fields, self._sent_keys):
            self._send_delta(fields)
        last = self._envelope([{"index": 0, "delta": {}, **self._ending(completion)}])
        usage = completion.usage and (self._raw_usage or _usage(completion.usage))
        if usage and self._request.include_usage:
            self._send(last)
            self._send({**self._envelope([]), "usage": usage})
        else:  # some backends send the usage unasked, but never in a chunk without a choice
            self._send(last | {"usage": usage} if self._wire.get("has_usage_in_choice") else last)
        self._output.append(DONE)

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure))

    def _write_keep_alive(self, opening: Provenance | None) -> None:
        self._output.append(": keep-alive\n\n")

    def _whole(self, completion: Completion) -> Object:
        texts = {key: "".join(texts) for key, texts in self._texts.items()}
        message = self._message | self._message_fields() | self._own_fields | texts
        choice = {"index": 0, "message": message, "logprobs": None, **self._ending(completion)}
        whole = {**self._envelope([choice]), "object": "chat.completion"}
        if completion.usage:
            whole["usage"] = self._raw_usage or _usage(completion.usage)
        return whole

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        return openai_error(failure)

    def _message_fields(self) -> Object:
        """Return the fields of the message that no part has: the backend's own, or citations."""
        if not self._wire and self._completion:
            cited = [url_citation(each) for each in self._completion.citations if each.url]
            annotations = [{"type": "url_citation", "url_citation": each} for each in cited]
            return {"annotations": annotations} if annotations else {}
        empty = {key: "" for key in self._wire.get("text_keys", ()) if key not in self._texts}
        return empty | without(self._wire.get("message", {}), self._message.keys())

    def _ending(self, completion: Completion) -> Object:
        ending = dict(self._wire.get("choice", {}))
        if self._is_streaming:  # lists have gone out already, and a client may join them
            ending = {key: value for key, value in ending.items() if not isinstance(value, list)}
        if self._is_relaying:
            # The logprobs have gone out already. The offsets would make this chunk pass for a
            # verdict of Azure's filter, which can have no finish reason but `content_filter`.
            ending = without(ending, ("logprobs", "content_filter_offsets"))
        elif completion.logprobs and not ending.get("logprobs"):
            ending["logprobs"] = {"content": write_logprobs(completion.logprobs), "refusal": None}
        reason = _FINISH_REASONS[completion.finish]
        if "refusal" in self._texts:
            reason = "length" if completion.raw_finish == "length" else "stop"
        elif reason == "stop" and "function_call" in self._wire.get("message", ()):
            reason = completion.raw_finish or reason
        return ending | {"finish_reason": reason}

    def _envelope(self, choices: list[Object]) -> Object:
        return {
            "created": self._created,
            **self._head,
            "id": self._id,
            "object": "chat.completion.chunk",
            "model": self._model,
            "choices": choices,
        }

    def _chunk(self, delta: Object, fields: Mapping[str, Any] = EMPTY) -> Object:
        return self._envelope([{**fields, "index": 0, "delta": delta, "finish_reason": None}])

    def _send_delta(self, delta: Object) -> None:
        self._send(self._chunk(delta))


def _usage(usage: Usage) -> Object:
    counts: Object = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    if read := present({"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write}):
        counts["prompt_tokens_details"] = read
    if usage.reasoning is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return counts
