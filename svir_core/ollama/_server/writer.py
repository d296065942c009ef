"""Writing an answer as Ollama's lines of JSON, or whole."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..._http.framing import JSON_LINES
from ..._values.answer import Completion, FinishReason
from ..._values.jsontext import Object, parse, present, without
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.request import Request
from ..._values.wire import Provenance
from ...server._carrier import id_with
from ...server._events import GAP, around_gap, write_logprobs
from ...server._failures import Failure, openai_error
from ...server._whole_calls import WholeCallWriter
from .._reader import COUNTS, FINISHES


class Writer(WholeCallWriter):
    """Writes one answer in Ollama's protocol: the mirror of the `Decoder`.

    Tool calls are written whole, on the line before the last. Another protocol's signed reasoning
    goes into the id of the tool call after it, from which `read_request` restores it if the client
    has kept that id.
    """

    framing = JSON_LINES
    _protocol = "ollama"
    _id_prefix = ""
    _finishes = (*FINISHES.values(), FinishReason.TOOL_CALLS)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._texts: dict[str, list[str]] = {}  # for a whole answer, by their key in the message
        self._images: list[str] = []
        self._calls: list[Object] = []
        self._head: Mapping[str, Any] = {}  # an Ollama backend's fields beside its latest message
        self._heard_logprobs: list[Any] = []  # that have not been sent
        self._sent_logprobs = 0

    def _hear(self, event: Object) -> None:
        """The fields of the last event, and those inside a message, come in the answer's wire."""
        if not event.get("done"):
            self._head, self._template = without(event, ("message", "logprobs", *COUNTS)), ()
            self._heard_logprobs += event.get("logprobs") or ()

    def _write_start(self) -> None:
        """No event opens the stream."""

    # The content.

    def _open_block(self, part: Text | Reasoning | None) -> None:
        self._key = "content" if self._open_kind is Text else "thinking"

    def _write_delta(self, text: str) -> None:
        if logprobs := self._heard_logprobs:
            self._heard_logprobs, self._sent_logprobs = [], self._sent_logprobs + len(logprobs)
            self._send(self._event({self._key: text}) | {"logprobs": logprobs})
        else:
            if not self._template:
                self._template = around_gap(self._event({self._key: GAP}), framing=self.framing)
            self._send_text(self._template[0], text, self._template[1])

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        if not self._is_streaming:
            self._texts.setdefault(self._key, []).append(part.text)

    def _needs_carrier(self, part: Reasoning) -> bool:
        return False  # it comes back as the message's `thinking`

    def _write_own(self, data: Mapping[str, Any]) -> None:
        """Ollama's answers have no opaque parts."""

    def _write_image(self, image: Image) -> None:
        if not (inline := self._inline(image)):
            raise self._cannot_say("an image that is only at a URL")
        self._images.append(inline[1])

    def _write_call(self, call: ToolCall, carrier: str | None) -> None:
        index, arguments = len(self._calls), parse(call.arguments or "{}")
        own: Mapping[str, Any] = next(iter(self._wire.get("calls", ())[index:]), {})
        function = {
            "index": index,
            **(own.get("function") or {}),
            "name": call.name,
            # Only a test's scripted call can have arguments that are no object.
            "arguments": arguments if isinstance(arguments, dict) else call.arguments,
        }
        self._calls.append({**own, "id": id_with(call.id, carrier), "function": function})

    # The end.

    def _write_end(self, completion: Completion) -> None:
        if not self._is_streaming:
            return
        if held := self._held_content():
            self._send(self._event(held))
        self._send(self._last_event(completion, {}))

    def _whole(self, completion: Completion) -> Object:
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return self._last_event(completion, texts | self._held_content())

    def _held_content(self) -> Object:
        return present({"images": self._images or None, "tool_calls": self._calls or None})

    def _last_event(self, completion: Completion, message: Object) -> Object:
        self._head = self._wire.get("response") or self._head
        message = {**self._wire.get("message", {}), **message}
        event = self._event(message) | {"done": True, "done_reason": _done_reason(completion)}
        if (usage := completion.usage) and not self._wire:
            event |= self._raw_usage or dict(zip(COUNTS, (usage.input, usage.output), strict=True))
        if logprobs := completion.logprobs[self._sent_logprobs :]:
            event["logprobs"] = write_logprobs(logprobs)
        return event

    def _event(self, message: Object) -> Object:
        """The message comes last, so that no other string follows the text in it."""
        time = datetime.fromtimestamp(self._created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "model": self._model,
            "created_at": time,
            **self._head,
            "message": {"role": "assistant", "content": "", **message},
            "done": False,
        }

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure))

    def _write_keep_alive(self, opening: Provenance | None) -> None:
        """Ollama's SDK fails on a blank line, so this is an event without content."""
        self._send(self._event({}))

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        """Ollama sends only a message. Inside a stream, only a code can tell an error's kind."""
        if failure.body.get("error") and failure.kind != "context_overflow":
            return dict(failure.body)
        code = None if failure.body else openai_error(failure)["error"]["code"]
        return present({**failure.body, "error": failure.message, "code": code})


def _done_reason(completion: Completion) -> str:
    if completion.raw_finish and FINISHES.get(completion.raw_finish) is completion.finish:
        return completion.raw_finish
    nearest = {FinishReason.TOOL_CALLS: "stop", FinishReason.PAUSED: "length"}
    return nearest.get(completion.finish, completion.finish.value)
