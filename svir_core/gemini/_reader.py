"""Reads a stream of Gemini events. There is no final event: the answer ends with the body."""

from typing import Any

from .._building.builder import AnswerBuilder
from .._building.counts import read_logprobs
from .._building.finish import Ending, FinishTracker
from .._building.merging import joined, latest
from .._decoding.decoder import BaseDecoder
from .._decoding.reader import Reader, Repeat, no_answer
from .._http.error_body import clip, is_failure
from .._http.status import error_in_stream
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, only_objects, other_fields, without
from .._values.repairs import Repair
from ._contents import CONTINUATION
from ._parts import PartReader
from ._usage import RUNNING_COUNTS, UsageReader

_FILTERS = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
    *("ESCALATION", "PUP_LIMITED_DISABLED"),
)
FINISHES = {
    "STOP": FinishReason.STOP,
    "MAX_TOKENS": FinishReason.LENGTH,
    "CONTINUATION": FinishReason.PAUSED,
    **dict.fromkeys(_FILTERS, FinishReason.CONTENT_FILTER),
}
_FAILURES = {
    "MALFORMED_FUNCTION_CALL": "the model wrote a tool call that the server could not read",
    "UNEXPECTED_TOOL_CALL": "the model called a tool that it may not call",
    "TOO_MANY_TOOL_CALLS": "the server stopped a model that called too many of its tools",
    "MISSING_THOUGHT_SIGNATURE": "the history lacks a thought signature",
    "MALFORMED_RESPONSE": "the model wrote an answer that the server could not read",
    "NO_IMAGE": "the model made no image",
    "IMAGE_OTHER": "the server gave up on an image",
    "OTHER": "the server gave up on the answer",
}

_EVENT_KEYS = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"})
_PLAIN_KEYS = frozenset({"content", "index", "finishReason"})
_CANDIDATE_KEYS = _PLAIN_KEYS | {"logprobsResult"}
# Where an answer came from. A later event adds to the lists in these.
METADATA = ("citationMetadata", "groundingMetadata", "urlContextMetadata")
# Making a fast-path template costs as much as reading several events, and most answers have only a
# few.
_EVENTS_BEFORE_REPEATS = 4


class GeminiReader(Reader):
    protocol = "gemini"

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        answer.expects_call_ids = False
        self._parts = PartReader(answer)
        self._usage = UsageReader(answer)
        self._plain_events = 0
        self._finish = FinishTracker(answer, FINISHES)
        # The last reason, unless content came after it: some models send one in the middle.
        self._reason: tuple[FinishReason, str] | None = None

    def read(self, event: Object, name: str) -> Repeat | None:
        answer = self._answer
        if answer.identify(event, "responseId", "modelVersion"):
            answer.repair(Repair.CHANGED_ID)
        self._usage.note(event)
        if has_others := not _EVENT_KEYS.issuperset(event):
            answer.extra |= other_fields(event, _EVENT_KEYS)
            _raise_if_blocked(field(event, "promptFeedback", dict) or {})
        repeat = None
        for position, candidate in enumerate(objects(event, "candidates")):
            index = field(candidate, "index", int)
            if position if index is None else index:
                answer.repair(Repair.OTHER_CHOICES)
            else:
                repeat = self._read_candidate(candidate)
        return repeat if repeat and not has_others and len(event["candidates"]) == 1 else None

    def read_whole(self, body: Any) -> Ending | None:
        """Read a whole answer, or the array in which the events come without `alt=sse`."""
        events = body if isinstance(body, list) else [body]
        if not all(isinstance(event, dict) for event in events):
            raise no_answer()
        for event in events:
            if is_failure(event):
                raise error_in_stream(event)
            self.read(event, "")
        if not any("candidates" in event for event in events):
            raise no_answer()
        return self.read_end_of_input()

    def read_end_of_input(self) -> Ending | None:
        if not self._reason:
            return None
        self._usage.read_pending()
        self._parts.end()
        self._finish.record(*self._reason)
        ending, answer = self._finish.ending(), self._answer
        if ending.finish is FinishReason.CONTENT_FILTER:
            for call in answer.calls:
                call.is_abandoned = True
        elif ending.finish is FinishReason.PAUSED:
            if token := field(answer.extra, CONTINUATION, str):
                answer.begin_opaque({CONTINUATION: token})
            else:
                ending.finish = FinishReason.LENGTH  # the answer cannot be continued
        return ending

    read_done_marker = read_end_of_input  # which some relays add

    def summarise(self, events: list[Object]) -> Object:
        """Return the unread fields of the response, of its candidate and of its content."""
        candidates = [
            candidate
            for event in events
            for candidate in only_objects(event.get("candidates"))[:1]
            if not candidate.get("index")
        ]
        contents = only_objects([candidate.get("content") for candidate in candidates])
        candidate = latest(without(each, ("content", "logprobsResult")) for each in candidates)
        if results := only_objects([each.get("logprobsResult") for each in candidates]):
            candidate["logprobsResult"] = joined(results)
        return {
            "response": latest(without(event, ("candidates",)) for event in events),
            "candidate": candidate,
            "content": latest(without(content, ("parts",)) for content in contents),
        }

    def update_usage(self) -> None:
        self._usage.read_pending()

    def salvage(self, event: Object) -> None:
        self._usage.note(event)
        self._usage.read_pending()
        self._parts.end()

    def _read_candidate(self, candidate: Object) -> Repeat | None:
        parts = objects(field(candidate, "content", dict) or {}, "parts")
        for part in parts:
            if self._parts.read(part):
                self._reason = None
        if has_others := not _PLAIN_KEYS.issuperset(candidate):
            self._read_logprobs(field(candidate, "logprobsResult", dict) or {})
            self._add_to_extra(others := other_fields(candidate, _CANDIDATE_KEYS))
            self._finish.read_other_fields(others, "finishReason")
        if "finishReason" in candidate:
            self._read_reason(candidate)
        if has_others or len(parts) != 1 or not parts[0].get("text"):
            return None
        self._plain_events += 1
        if self._plain_events < _EVENTS_BEFORE_REPEATS:
            return None
        append = self._parts.appender(parts[0])
        return append and Repeat("text", append, counters=RUNNING_COUNTS, catch_up=self._usage.note)

    def _read_reason(self, candidate: Object) -> None:
        raw = field(candidate, "finishReason", str)
        if raw in _FAILURES:
            message = _message(raw, field(candidate, "finishMessage", str))
            is_by_chance = raw.startswith(("MALFORMED", "UNEXPECTED"))  # so asking again may work
            raise Error("server", _FAILURES[raw], retryable=is_by_chance, server_message=message)
        if raw and raw != "FINISH_REASON_UNSPECIFIED":
            self._reason = self._finish.read(raw), raw

    def _add_to_extra(self, others: Object) -> None:
        extra = self._answer.extra
        for key, value in others.items():
            if key not in METADATA or not isinstance(value, dict):
                extra[key] = value
                continue
            if type(extra.get(key)) is not dict:
                extra[key] = {}
            for name, new in value.items():
                extra[key][name] = _grown(extra[key].get(name), new)

    def _read_logprobs(self, result: Object) -> None:
        chosen, tops = objects(result, "chosenCandidates"), objects(result, "topCandidates")
        if not chosen:
            return
        tops += [{}] * (len(chosen) - len(tops))
        entries = [
            _token(token) | {"top_logprobs": [*map(_token, objects(top, "candidates"))]}
            for token, top in zip(chosen, tops, strict=False)
        ]
        self._answer.logprobs += read_logprobs({"tokens": entries}, "tokens")


def _token(candidate: Object) -> Object:
    """Put a token in the form that is read for all protocols. Google's JSON leaves out a 0."""
    return {"token": candidate.get("token"), "logprob": candidate.get("logProbability", 0)}


def _grown(old: Any, new: Any) -> Any:
    """Append a new list to the old one, or replace the old one if the new one repeats it."""
    if not isinstance(new, list):
        return new
    if not isinstance(old, list) or new[: len(old)] == old:
        return [*new]
    old += new
    return old


def _raise_if_blocked(feedback: Object) -> None:
    reason = field(feedback, "blockReason", str)
    if reason and not reason.endswith("_UNSPECIFIED"):
        message = _message(reason, field(feedback, "blockReasonMessage", str))
        detail = "the server's filter refused the prompt"
        raise Error("content_filter", detail, server_message=message)


def _message(reason: str, explanation: str | None) -> str | None:
    return clip(f"{reason}: {explanation}" if explanation else reason)


class Decoder(BaseDecoder):
    """Reads one Gemini response. Nothing marks its end, so `Completed` comes from `finish()`."""

    _reader_class = GeminiReader
