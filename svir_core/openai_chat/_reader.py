"""Reading a stream of Chat Completions chunks."""

from collections.abc import Sequence
from typing import Any

from .._building.builder import AnswerBuilder
from .._building.counts import read_usage
from .._building.finish import Ending, FinishTracker, claims_whole
from .._building.repeated_reasoning import RepeatedReasoning
from .._decoding.decoder import BaseDecoder
from .._decoding.reader import Reader, Repeat, no_answer
from .._http.error_body import is_filled
from .._http.status import error_in_stream
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, other_fields
from .._values.repairs import Repair
from ._calls import LenientCalls, Piece, StrictCalls, close_custom_calls
from ._choice import CHOICE_KEYS, REASONING_KEYS, Choice, ChoicePicker, is_filtered
from ._echo import Echo, merge
from ._summary import summarise

_PADDING = ("obfuscation", "p")
_CHUNK_KEYS = frozenset({"id", "object", "created", "model", "choices", "usage", *_PADDING})
_RUNNING_COUNTS = ("completion_tokens", "total_tokens", "reasoning_tokens")
FINISHES = {
    reason: FinishReason(reason) for reason in ("stop", "tool_calls", "length", "content_filter")
}


class ChatReader(Reader):
    protocol = "chat"
    has_unnamed_events = True

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        self._picker = ChoicePicker(answer)
        self._calls = StrictCalls(answer) if answer.strict else LenientCalls(answer)
        self._echo = Echo(answer)
        self._finish = FinishTracker(answer, FINISHES)
        self._repeated_reasoning = RepeatedReasoning()
        self._delta_extra: Object = {}
        # The last chunk's id, model and time. A chunk that repeats them needs no `_identify`.
        self._identity: object = None
        self._ignored: tuple[str, ...] = _PADDING  # keys that change from chunk to chunk
        self._has_begun = self._has_content = self._has_refusal = self._is_filtered = False
        # Whether the finish reason, and the usage, arrived after the last content. If a stream ends
        # irregularly, these show whether the answer is complete.
        self._finish_is_last = self._usage_is_last = False

    def read(self, event: Object, name: str) -> Repeat | None:
        answer = self._answer
        choices = objects(event, "choices")
        has_usage = self._read_usage(event, choices)
        if not (choices or self._finish.reason or _is_prompt_report(event)):
            answer.repair(Repair.NO_CHOICES)
            return None
        if (event.get("id"), event.get("model"), event.get("created")) != self._identity:
            self._identify(event)
        answer.extra |= other_fields(event, _CHUNK_KEYS)
        repeat = None
        for choice in self._picker.pick(choices) if choices else ():
            repeat = self._read_choice(choice)
        if event.get("stop_reason"):
            self._finish.read_other_fields(event, "")
        if not repeat or len(choices) > 1:
            return None
        if has_usage:
            # The fast path lets counters change at any depth. The opaque data of a tool call or of
            # reasoning details could have a key of the same name, and `_catch_up` would miss that
            # change.
            is_plain = repeat.key in ("content", *REASONING_KEYS) and not repeat.mirrors
            if not is_plain or Repair.REPEATED_USAGE not in answer.repairs:
                return None
            repeat.counters, repeat.catch_up = _RUNNING_COUNTS, self._catch_up
        return repeat

    def _catch_up(self, chunk: Object) -> None:
        """Read the token counts of a chunk whose text the fast path has already delivered."""
        choices = objects(chunk, "choices")
        self._read_usage(chunk, choices)
        self._usage_is_last = False
        self._answer.extra |= other_fields(chunk, _CHUNK_KEYS)
        self._answer.extra |= other_fields(choices[0], CHOICE_KEYS)

    def read_whole(self, body: Any) -> Ending:
        if not isinstance(body, dict) or not (choices := objects(body, "choices")):
            raise no_answer()
        self.read({**body, "choices": [_as_delta(choice) for choice in choices]}, "")
        self._usage_is_last = True
        return self.read_done_marker()

    def summarise(self, events: list[Object]) -> Object:
        return summarise(events)

    def salvage(self, event: Object) -> None:
        self._release_reasoning()
        self._read_usage(event, [])

    def read_done_marker(self) -> Ending:
        if not self._finish.reason:
            # Proxies add [DONE] even to a stream that crashed, but they do not add usage. So only a
            # final usage shows that the answer is complete.
            usage = self._answer.usage
            is_whole = usage and self._usage_is_last and (self._has_begun or usage.output)
            if not (is_whole or self._has_whole_audio()):
                self._refuse_audio()
                raise Error("truncated_stream", "the answer ended, but has no finish reason")
            self._answer.repair(Repair.MISSING_FINISH)
        return self._end()

    def read_end_of_input(self) -> Ending | None:
        if not self._finish_is_last:
            self._refuse_audio()
            return None
        self._answer.repair(Repair.MISSING_DONE)
        return self._end()

    def _has_whole_audio(self) -> bool:
        """OpenAI ends audio with its `expires_at`. Only a relay has a use for such an answer."""
        pieces = self._delta_extra.get("audio", ()) if self._answer.is_relayed else ()
        return any(isinstance(piece, dict) and piece.get("expires_at") for piece in pieces)

    def _refuse_audio(self) -> None:
        """Raise for audio, which has no finish reason and would look like a retryable cut."""
        is_unreadable = "audio" in self._delta_extra and not self._answer.is_relayed
        if is_unreadable and not self._finish.reason:
            raise Error(
                "unsupported", "the answer is audio, which svir does not read; ask for text"
            )

    def _read_usage(self, chunk: Object, choices: list[Object]) -> bool:
        answer = self._answer
        raw = None if chunk.get("usage") is None else field(chunk, "usage", dict)
        if raw is None and not answer.strict:  # to strict mode, these are just extra keys
            for place in (chunk["x_groq"], *choices) if "x_groq" in chunk else choices:
                if type(place) is dict and type(place.get("usage")) is dict:
                    answer.repair(Repair.MISPLACED_USAGE)
                    raw = place["usage"]
                    break
        if raw is None:
            return False
        if usage := read_usage(raw, "prompt_tokens", "completion_tokens", answer):
            if answer.usage:
                answer.repair(Repair.REPEATED_USAGE)
            answer.usage, self._usage_is_last = usage, True
        return True

    def _identify(self, chunk: Object) -> None:
        answer = self._answer
        if answer.identify(chunk) and "id" not in self._ignored:
            answer.repair(Repair.CHANGED_ID)
            self._ignored += ("id",)
        created = chunk.get("created")
        is_plain = created is None or type(created) is int
        self._identity = (chunk.get("id"), chunk.get("model"), created) if is_plain else None
        if answer.created is None:
            if created and type(created) in (int, float, str):
                answer.created = created
        elif created != answer.created and "created" not in self._ignored:
            self._ignored += ("created",)

    def _read_choice(self, raw: Object) -> Repeat | None:
        if "error" in raw and is_filled(raw["error"]):
            raise error_in_stream({"error": raw["error"]})
        delta = self._picker.delta_of(raw, self._has_begun, self._has_content)
        choice = Choice(raw, delta, self._answer)
        if not delta and raw.get("content_filter_offsets") is not None:
            finish = self._read_annotation(raw, choice)
        else:
            finish = self._read_finish(raw, choice) if choice.finish or choice.extra else None
        repeat = self._deliver(choice)
        if choice.delta_extra:
            self._finish.read_other_fields(delta, "")
        if finish:
            self._finish.record(finish, choice.finish)
            self._finish_is_last = True
        return repeat if not finish and delta is raw.get("delta") else None

    def _read_annotation(self, raw: Object, choice: Choice) -> FinishReason | None:
        """Read a verdict of Azure's filter, which may come before or after the finish."""
        if choice.finish not in (None, "content_filter"):
            raise Error("unsupported", "a filter's annotation has an unknown finish reason")
        self._is_filtered |= is_filtered(raw)
        return FinishReason.CONTENT_FILTER if choice.finish else None

    def _read_finish(self, raw: Object, choice: Choice) -> FinishReason | None:
        try:
            if choice.extra:
                self._finish.read_other_fields(raw, "finish_reason")
            if choice.finish == "function_call" and choice.pieces:
                return self._finish.read("tool_call")
            if choice.finish == "function_call" and self._answer.is_relayed:
                return FinishReason.STOP  # the older form of a call, which is passed on unread
            return self._finish.read(choice.finish) if choice.finish else None
        except Error as error:
            if error.kind != "unsupported":  # the chunk is valid, so what it brings is not lost
                self._deliver(choice)
            raise

    def _deliver(self, choice: Choice) -> Repeat | None:
        answer = self._answer
        if pieces := choice.pieces:
            self._calls.check(pieces)
            pieces = [piece for piece in pieces if not piece.is_blank]
        has_other_content = bool(choice.refusal or choice.images)
        if choice.texts or pieces or has_other_content or choice.details:
            self._note_content(choice, pieces)

        repeat = None
        if not (choice.details and self._restates_reasoning(choice)):
            for source, text in choice.texts:
                repeat = self._add_text(source, text, choice)
        if pieces or has_other_content:
            self._release_reasoning()
            for image in choice.images:
                answer.add_image(image)
            if choice.refusal:
                answer.add_refusal(None, choice.refusal)
            for piece in pieces:
                repeat = self._add_piece(piece)
        if choice.has_extras:
            has_other_content |= self._store_extras(choice)
        # The fast path takes only a chunk that does nothing but add one string.
        if not repeat or has_other_content or len(choice.texts) + len(pieces) > 1:
            return None
        return self._with_echo(repeat, choice) if choice.details else repeat

    def _restates_reasoning(self, choice: Choice) -> bool:
        """Say whether `reasoning_details` only repeats reasoning that was already delivered.

        A proxy, such as svir's gateway, may send the details only once they are complete.
        """
        if self._echo.has_details or len(choice.texts) != 1:
            return False
        return choice.texts[0] == ("reasoning_details", self._answer.partial().reasoning)

    def _note_content(self, choice: Choice, pieces: Sequence[Piece]) -> None:
        if self._finish.reason:
            self._answer.repair(Repair.AFTER_FINISH)
        if choice.refusal:
            self._has_refusal = True
        if not self._has_content:
            self._has_content = bool(pieces) or None in dict(choice.texts)
        if self._has_refusal and self._has_content:
            raise Error("protocol", "the answer has both a refusal and content")
        self._has_begun = True
        self._finish_is_last = self._usage_is_last = False

    def _add_text(self, source: str | None, text: str, choice: Choice) -> Repeat | None:
        answer = self._answer
        if not source:
            self._release_reasoning()
            answer.add_text(None, text)
            append = answer.text_appender(None)
        elif self._repeated_reasoning.holds(source, text, choice.is_summary):
            return None
        else:
            answer.add_reasoning(None, source, text)
            append = answer.reasoning_appender(None, source)
        keys = choice.text_keys
        return Repeat(keys[0], append, self._ignored, mirrors=keys[1:]) if keys else None

    def _with_echo(self, repeat: Repeat, choice: Choice) -> Repeat | None:
        """Make the fast path also add the reasoning to the details that are sent back."""
        entry, *others = choice.details
        if others or choice.pieces or bool(entry.get("text")) == bool(entry.get("summary")):
            return None
        source = choice.texts[0][0] or ""
        repeat.append = self._answer.reasoning_appender(None, source, self._echo.last_text)
        return repeat

    def _release_reasoning(self) -> None:
        if self._repeated_reasoning.held:
            for source, text in self._repeated_reasoning.release(self._answer.last_reasoning()):
                self._answer.add_reasoning(None, source, text)

    def _add_piece(self, piece: Piece) -> Repeat | None:
        call = self._calls.add(piece)
        if piece.extra_content:
            self._answer.is_signed_late = True
            call.opaque = call.opaque or {}
            merge(call.opaque, {"extra_content": piece.extra_content})
        # A fragment with a name may begin a new tool call, so it must not take the fast path.
        if piece.name or not piece.has_argument_text:
            return None
        return Repeat("arguments", self._answer.call_appender(call), self._ignored)

    def _store_extras(self, choice: Choice) -> bool:
        """Store the choice's other fields, and say whether any accumulates across chunks."""
        if choice.extra:
            self._answer.extra |= choice.extra
        if choice.logprobs:
            self._answer.logprobs += choice.logprobs
        if choice.details or choice.extra_content:
            self._answer.is_signed_late = True
        for entry in choice.details:
            self._echo.add_detail(entry)
        if choice.extra_content:
            self._echo.add_extra_content(choice.extra_content)
        accumulates = bool(choice.logprobs or choice.extra_content)
        for key, value in choice.delta_extra.items():
            if isinstance(value, list | dict):  # annotations, audio and the like come in pieces
                pieces = self._delta_extra.setdefault(key, [])
                pieces += value if isinstance(value, list) else [value]
                accumulates = True
        return accumulates

    def _end(self) -> Ending:
        self._calls.end()
        if self._answer.calls and claims_whole(self._finish.reason):
            close_custom_calls(self._answer)
        self._release_reasoning()
        self._answer.release()
        self._echo.end()
        self._answer.extra |= self._delta_extra
        ending = self._finish.ending()
        if self._is_filtered:
            ending.finish = FinishReason.CONTENT_FILTER
        elif self._has_refusal and ending.finish in (FinishReason.STOP, FinishReason.LENGTH):
            ending.finish = FinishReason.REFUSAL
        return ending


class Decoder(BaseDecoder):
    r"""Decodes one Chat Completions response into events. It does no I/O.

    >>> body = [
    ...     b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\n\n',
    ...     b"data: [DONE]\n\n",
    ... ]
    >>> delta, completed = Decoder().decode(body)
    >>> delta
    TextDelta(text='Hi')
    >>> completed.completion.text
    'Hi'
    """

    _reader_class = ChatReader


def _is_prompt_report(chunk: Object) -> bool:
    """Azure's filter reports on the prompt in a chunk without choices."""
    return "prompt_filter_results" in chunk or "prompt_annotations" in chunk


def _as_delta(choice: Object) -> Object:
    """Turn a choice of a whole answer into one of a chunk."""
    if not (message := field(choice, "message", dict)):
        return choice
    calls = [{**call, "index": n} for n, call in enumerate(objects(message, "tool_calls"))]
    return {**choice, "delta": {**message, "tool_calls": calls}}
