"""Reading a stream of Gemini's events. Only the end of the body ends it."""

from typing import Any

from .._building.builder import AnswerBuilder
from .._building.counts import is_senseless, make_usage, read_logprobs
from .._building.finish import Ending, FinishTracker
from .._decoding.decoder import BaseDecoder
from .._decoding.reader import Reader, Repeat, no_answer
from .._http.error_body import clip, is_failure
from .._http.status import error_in_stream
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, other_fields
from .._values.repairs import Repair
from ._contents import CONTINUATION
from ._parts import PartReader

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
    "MALFORMED_FUNCTION_CALL": "the model wrote a call that the server could not read",
    "UNEXPECTED_TOOL_CALL": "the model called a tool that it may not call",
    "TOO_MANY_TOOL_CALLS": "the server stopped a model that called too many of its tools",
    "MISSING_THOUGHT_SIGNATURE": "the history lacks a thought signature",
    "MALFORMED_RESPONSE": "the model wrote an answer that the server could not read",
    "NO_IMAGE": "the model made no image",
    "IMAGE_OTHER": "the server gave up on an image",
    "OTHER": "the server gave up on the answer",
}

_EVENT_KEYS = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"})
_CANDIDATE_KEYS = frozenset({"content", "index", "finishReason", "logprobsResult"})
# Where an answer came from. A later event adds to the lists in these.
METADATA = ("citationMetadata", "groundingMetadata", "urlContextMetadata")
_COUNTS = (
    *("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount"),
    *("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"),
)
_RUNNING_COUNTS = ("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount", "tokenCount")


class GeminiReader(Reader):
    protocol = "gemini"

    def __init__(self, answer: AnswerBuilder) -> None:
        super().__init__(answer)
        answer.expects_call_ids = False
        self._parts = PartReader(answer)
        self._finish = FinishTracker(answer, FINISHES)
        # The last reason, unless content came after it: some models send one in the middle.
        self._reason: tuple[FinishReason, str] | None = None

    def read(self, event: Object, name: str) -> Repeat | None:
        answer = self._answer
        if answer.identify(event, "responseId", "modelVersion"):
            answer.repair(Repair.CHANGED_ID)
        self._read_usage(event)
        if others := other_fields(event, _EVENT_KEYS):
            answer.extra |= others
            _raise_if_blocked(field(event, "promptFeedback", dict) or {})
        repeat = None
        for position, candidate in enumerate(objects(event, "candidates")):
            index = field(candidate, "index", int)
            if position if index is None else index:
                answer.repair(Repair.OTHER_CHOICES)
            else:
                repeat = self._read_candidate(candidate)
        return repeat if repeat and not others and len(event["candidates"]) == 1 else None

    def read_whole(self, body: Any) -> Ending | None:
        """Without `alt=sse`, the events come as one array."""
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
                ending.finish = FinishReason.LENGTH  # there is no way to go on
        return ending

    read_done_marker = read_end_of_input  # which some relays add

    def salvage(self, event: Object) -> None:
        self._parts.end()
        self._read_usage(event)

    def _read_candidate(self, candidate: Object) -> Repeat | None:
        parts = objects(field(candidate, "content", dict) or {}, "parts")
        for part in parts:
            if self._parts.read(part):
                self._reason = None
        if logprobs := field(candidate, "logprobsResult", dict):
            self._read_logprobs(logprobs)
        if others := other_fields(candidate, _CANDIDATE_KEYS):
            self._keep(others)
            self._finish.read_second_account(others, "finishReason")
        raw = field(candidate, "finishReason", str)
        if raw in _FAILURES:
            message = clip(": ".join(filter(None, [raw, field(candidate, "finishMessage", str)])))
            raise Error("server", _FAILURES[raw], server_message=message)
        if raw and raw != "FINISH_REASON_UNSPECIFIED":
            self._reason = self._finish.read(raw), raw
        if others or logprobs or len(parts) != 1 or not parts[0].get("text"):
            return None
        append = self._parts.appender(parts[0])
        return append and Repeat("text", append, (), _RUNNING_COUNTS, self._read_usage)

    def _keep(self, others: Object) -> None:
        extra = self._answer.extra
        for key, value in others.items():
            if key not in METADATA or not isinstance(value, dict):
                extra[key] = value
                continue
            if type(extra.get(key)) is not dict:
                extra[key] = {}
            for name, new in value.items():
                extra[key][name] = _grown(extra[key].get(name), new)

    def _read_usage(self, event: Object) -> None:
        """The last usage that has counts holds. Any of them can be absent."""
        answer, raw = self._answer, field(event, "usageMetadata", dict)
        if not raw:
            return
        counts = [count(raw, key) for key in _COUNTS]
        prompt, tool_use, cached, text, thoughts, total = counts
        if not answer.strict and any(is_senseless(raw, key) for key in _COUNTS):
            answer.repair(Repair.SENSELESS_COUNT)
            if text is None and prompt is not None and total is not None:
                text = max(total - prompt - (tool_use or 0) - (thoughts or 0), 0)
        if counts.count(None) == len(counts):
            return
        answer.output_tokens = output = (text or 0) + (thoughts or 0)
        if prompt is not None:
            input = prompt + (tool_use or 0)
        elif total is not None:
            input = max(total - output, cached or 0)
        elif answer.usage:
            input = answer.usage.input
        else:
            return
        answer.usage = make_usage(input, output, total, thoughts, cached, None, raw)

    def _read_logprobs(self, result: Object) -> None:
        chosen, tops = objects(result, "chosenCandidates"), objects(result, "topCandidates")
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
    """Add to a list, unless the new one says it all again."""
    if not isinstance(new, list):
        return new
    if not isinstance(old, list) or new[: len(old)] == old:
        return [*new]
    old += new
    return old


def _raise_if_blocked(feedback: Object) -> None:
    reason = field(feedback, "blockReason", str)
    if reason and not reason.endswith("_UNSPECIFIED"):
        words = ": ".join(filter(None, [reason, field(feedback, "blockReasonMessage", str)]))
        detail = "the server's filter refused the prompt"
        raise Error("content_filter", detail, server_message=clip(words))


class Decoder(BaseDecoder):
    """Reads one Gemini response. Nothing marks its end, so `Completed` comes from `finish()`."""

    _reader_class = GeminiReader
