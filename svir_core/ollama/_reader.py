"""Reads Ollama's events. Each has a piece of the message, and the last one has `done`."""

from base64 import b64decode
from typing import Any

from .._building.builder import AnswerBuilder
from .._building.counts import is_senseless, make_usage, read_logprobs
from .._building.finish import Ending, FinishTracker
from .._building.merging import joined, latest
from .._decoding.decoder import BaseDecoder
from .._decoding.lines import LineParser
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
    serialise,
    without,
)
from .._values.media import image_type
from .._values.parts import Image
from .._values.repairs import Repair
from ._encoder import SOURCE

FINISHES = {
    "stop": FinishReason.STOP,
    "length": FinishReason.LENGTH,
    # A request without messages only loads or unloads its model.
    "load": FinishReason.STOP,
    "unload": FinishReason.STOP,
    # Ollama has no filter, but a gateway has to say that another server filtered an answer.
    "content_filter": FinishReason.CONTENT_FILTER,
    "refusal": FinishReason.REFUSAL,
}
COUNTS = ("prompt_eval_count", "eval_count")
_USAGE_KEYS = (*COUNTS, "total_duration", "load_duration", "prompt_eval_duration", "eval_duration")
_CONTENT_KEYS = ("content", "thinking", "images", "tool_calls")

_PLAIN_KEYS = frozenset({"model", "created_at", "message", "done"})
_EVENT_KEYS = _PLAIN_KEYS | {"done_reason", "logprobs", *_USAGE_KEYS}
_MESSAGE_KEYS = frozenset({"role", *_CONTENT_KEYS})


class OllamaReader(Reader):
    protocol = "ollama"

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        answer.expects_call_ids = False  # older versions send none
        self._finish = FinishTracker(answer, FINISHES)

    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        answer = self._answer
        if "message" not in event and "done" not in event:
            if answer.model is None and not answer.parts:
                raise no_answer()
            answer.repair(Repair.UNKNOWN_KEY)
        if answer.identify(event):
            answer.repair(Repair.CHANGED_ID)
        # An answer has no id, so its time keeps the ids that svir makes for tool calls unique.
        answer.created = answer.created or field(event, "created_at", str)
        repeat = self._read_message(field(event, "message", dict) or {})
        if has_others := not _PLAIN_KEYS.issuperset(event):
            answer.logprobs += read_logprobs(event, "logprobs")
            answer.extra |= other_fields(event, _EVENT_KEYS)
        if not isinstance(event.get("done"), bool | None):
            raise Error("protocol", "the response's `done` is not true or false")
        if event.get("done"):
            return self._end(event)
        # A relayed event keeps its own time, which the fast path would not read.
        return None if has_others or answer.is_relayed else repeat

    def read_whole(self, body: Any) -> Ending | None:
        if not isinstance(body, dict):
            raise no_answer()
        outcome = self.read(body, "")
        return outcome if isinstance(outcome, Ending) else None

    def summarise(self, events: list[Object]) -> Object:
        """Return the unread fields of the response, of its message and of its tool calls."""
        messages = only_objects([event.get("message") for event in events])
        return {
            "response": latest(without(event, ("message", "logprobs")) for event in events),
            "message": joined(without(message, _CONTENT_KEYS) for message in messages),
            "calls": [call for each in messages for call in only_objects(each.get("tool_calls"))],
        }

    def _read_message(self, message: Object) -> Repeat | None:
        answer = self._answer
        if thinking := field(message, "thinking", str):
            answer.add_reasoning(None, SOURCE, thinking)
        if content := field(message, "content", str):
            answer.add_text(None, content)
        for data in (images := field(message, "images", list) or []):
            answer.add_image(_read_image(data))
        for call in (calls := objects(message, "tool_calls")):
            self._read_call(call)
        if others := other_fields(message, _MESSAGE_KEYS):
            answer.repair(Repair.UNKNOWN_KEY)
            answer.extra |= others
        if calls or images or others or bool(thinking) == bool(content):
            return None
        if thinking:
            return Repeat("thinking", answer.reasoning_appender(None, SOURCE), ("created_at",))
        return Repeat("content", answer.text_appender(None), ("created_at",))

    def _read_call(self, call: Object) -> None:
        """Ollama sends a tool call only once it has parsed all of it."""
        function = field(call, "function", dict) or {}
        arguments = function.get("arguments")
        if not isinstance(arguments, str):  # which some imitations of Ollama send
            arguments = serialise(field(function, "arguments", dict) or {})
        id, name = field(call, "id", str), field(function, "name", str)
        self._answer.add_to_call(self._answer.begin_call(), arguments, id, name)

    def _end(self, event: Object) -> Ending:
        self._read_usage(event)
        if raw := field(event, "done_reason", str):
            self._finish.record(self._finish.read(raw), raw)
        else:
            self._answer.repair(Repair.MISSING_FINISH)
        return self._finish.ending()

    def _read_usage(self, event: Object) -> None:
        """Ollama leaves out a count that is 0."""
        answer = self._answer
        input, output = (count(event, key) for key in COUNTS)
        answer.output_tokens = output
        if any(is_senseless(event, key) for key in COUNTS):
            answer.repair(Repair.INCOMPLETE_USAGE)
        elif input is not None or output is not None:
            raw = {key: event[key] for key in _USAGE_KEYS if key in event}
            answer.usage = make_usage(input or 0, output or 0, None, None, None, None, raw)


def _read_image(text: Any) -> Image:
    try:
        data = b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise Error("protocol", "an item of the response's `images` is not base64") from None
    return Image.from_bytes(data, media_type=image_type(data, "image/png"))


class Decoder(BaseDecoder):
    """Reads one response of Ollama's `/api/chat`, which is lines of JSON."""

    _reader_class = OllamaReader
    _parser_class = LineParser
