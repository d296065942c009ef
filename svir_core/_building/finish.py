"""Why an answer ended: what the server says of it, and what is true."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from .._http.error_body import clip
from .._http.status import request_id_of
from .._values.answer import Completion, FinishReason, Timing
from .._values.checks import EMPTY, make_unchecked
from .._values.errors import Error
from .._values.jsontext import Object, safe_copy
from .._values.parts import AnswerPart
from .._values.repairs import Repair
from .builder import AnswerBuilder
from .calls import make_calls, share_an_id, whole_arguments
from .pending import PendingCall, PendingPart, PendingText

_SYNONYMS = {
    word: reason
    for reason, words in {
        FinishReason.STOP: "stop eos eos_token end end_turn stop_sequence stop_word complete "
        "completed finished normal",
        FinishReason.TOOL_CALLS: "tool_calls tool_call tool_use",
        FinishReason.LENGTH: "length max_tokens max_output_tokens max_length model_length "
        "token_limit context_length model_context_window_exceeded max_completion_tokens "
        "max_messages reasoning_deadline_exceeded steered",
        FinishReason.CONTENT_FILTER: "content_filter content_filtered sensitive safety recitation "
        "blocklist prohibited_content spii image_safety guardrail_intervened error_toxic",
        FinishReason.REFUSAL: "refusal",
    }.items()
    for word in words.split()
}
_FAILURES = ("error", "abort", "fail", "cancel", "timeout", "malformed", "insufficient")
_PASSING_FAILURES = ("network", "server", "internal", "upstream", "timeout", "resource", "overload")
# Servers and relays may tell of the finish in any of these, beside the protocol's own field.
_FINISH_FIELDS = (
    *("native_finish_reason", "finish_reason", "stop_reason"),
    *("finish_details", "stop_details", "incomplete_details"),
)
# Of two finishes, the later in this list is the graver.
_BY_GRAVITY = (None, "stop", "paused", "tool_calls", "length", "refusal", "content_filter")


@dataclass(slots=True, eq=False, repr=False)
class Ending:
    """A reader's word that the answer is over.

    `may_hide_limit` says that a server could send this ending for an answer that `max_tokens` cut.
    """

    finish: FinishReason
    raw: str | None
    may_hide_limit: bool = False


class FinishTracker:
    """Follows the finish reasons of one answer. Of several, the gravest holds."""

    def __init__(self, answer: AnswerBuilder, known: Mapping[str, FinishReason]) -> None:
        self.reason: FinishReason | None = None
        self.raw: str | None = None
        self._answer = answer
        self._known = known  # the protocol's own words
        self._hidden: FinishReason | None = None  # a cut that only another field tells of

    def read(self, raw: str) -> FinishReason:
        """Return what the server's word means, or raise if it means a failure or is unknown."""
        reason = self._known.get(raw) or self._read_other_word(raw)
        if self.reason not in (None, reason):
            self._answer.repair(Repair.AFTER_FINISH)
        return reason

    def record(self, reason: FinishReason, raw: str | None = None) -> None:
        if self.reason is None or is_graver(reason, self.reason):
            self.reason, self.raw = reason, raw or self.raw

    def read_other_fields(self, source: Object, own_key: str) -> None:
        """Look beside the protocol's own field for a word that the answer was cut, or failed."""
        for key in _FINISH_FIELDS:
            if key == own_key or not (word := source.get(key)):
                continue
            if isinstance(word, dict):
                word = word.get("reason") or word.get("type")
            if not isinstance(word, str) or (key == "stop_reason" and _may_be_a_stop_string(word)):
                continue
            is_cut = word.lower() in ("incomplete", "truncated")
            reason = FinishReason.LENGTH if is_cut else _SYNONYMS.get(word.lower())
            if reason and not claims_whole(reason) and is_graver(reason, self._hidden):
                self._hidden = reason
            elif failure := _failure(word):
                raise failure

    def ending(self, *, may_hide_limit: bool = False) -> Ending:
        """Return the ending, which is `stop` where no reason came."""
        if self._hidden and claims_whole(self.reason):
            self._answer.repair(Repair.HIDDEN_FINISH)
            return Ending(self._hidden, self.raw)
        if self.reason is None:
            return Ending(FinishReason.STOP, None, may_hide_limit=True)
        return Ending(self.reason, self.raw, may_hide_limit)

    def _read_other_word(self, raw: str) -> FinishReason:
        word = raw.lower()
        if word == "function_call" and self._answer.calls:  # without any, it is the old API's
            word = "tool_calls"
        if reason := _SYNONYMS.get(word):
            self._answer.repair(Repair.FINISH_SYNONYM)
            return reason
        raise _failure(raw) or Error(
            "unsupported",
            "svir does not know the finish reason, so it cannot tell whether the answer is whole",
            server_message=clip(raw),
        )


def _may_be_a_stop_string(word: str) -> bool:
    """vLLM's `stop_reason` is the caller's own stop string, such as "error" or "</tool_error>"."""
    return not ("_" in word and word.isidentifier())


def _failure(raw: str) -> Error | None:
    """Return the error that a finish reason stands for, if it does for one."""
    word, message = raw.lower(), clip(raw)
    if word == "server_timeout":
        return Error("timeout", "the server ran out of time for the answer", server_message=message)
    if word == "schema_enforcement_failed":
        detail = "the model's output did not follow the schema; ask again, or make it simpler"
        return Error("invalid_output", detail, server_message=message)
    if not any(sign in word for sign in _FAILURES):
        return None
    is_passing = any(sign in word for sign in _PASSING_FAILURES)
    detail = "the server gave up on the answer"
    return Error("server", detail, retryable=is_passing, server_message=message)


def is_graver(finish: FinishReason, than: FinishReason | None) -> bool:
    return _BY_GRAVITY.index(finish) > _BY_GRAVITY.index(than)


def claims_whole(finish: FinishReason | None) -> bool:
    """Say whether the finish is anything but a cut, a refusal or a filter's."""
    return is_graver(FinishReason.LENGTH, finish)


def make_completion(
    answer: AnswerBuilder,
    ending: Ending,
    max_tokens: int | None,
    timing: Timing | None,
    headers: Mapping[str, str],
) -> Completion:
    finish = ending.finish
    if _was_cut_by_limit(answer, ending, max_tokens):
        answer.repair(Repair.TOKEN_LIMIT)
        finish = FinishReason.LENGTH
    begun = answer.sorted_calls()
    calls = [call for call in begun if not call.is_abandoned] if begun else begun
    finish, arguments = _check_calls(calls, finish, answer)
    whole_calls = iter(make_calls(calls, arguments, answer) if arguments else ())
    _refuse_cumulative_deltas(answer.parts)
    parts: list[AnswerPart | None] = []
    for part in answer.sorted_parts():
        if not isinstance(part, PendingCall):
            parts.append(part.to_part(answer.protocol))
        elif not part.is_abandoned:
            parts.append(next(whole_calls, None))
    return make_unchecked(
        Completion,
        finish=finish,
        parts=tuple(filter(None, parts)),
        cut_calls=() if arguments else tuple(map(PendingCall.as_cut, begun)),
        usage=answer.usage,
        timing=timing,
        logprobs=tuple(answer.logprobs),
        id=answer.id,
        model=answer.model,
        request_id=request_id_of(headers),
        raw_finish=ending.raw and clip(ending.raw),
        repairs=tuple(answer.repairs),
        adjustments=(),
        extra=safe_copy(answer.extra) if answer.extra else EMPTY,
        headers=headers,
    )


def _refuse_cumulative_deltas(parts: list[PendingPart]) -> None:
    texts = [part for part in parts if isinstance(part, PendingText)]
    # A <think> tag is taken out of the first piece alone, so the others do not begin with that one.
    runs = [part.pieces[1:] if part.source == "think" else part.pieces for part in texts]
    if len(texts) > 2:  # chunks that repeat the reasoning too break the text into many parts
        runs.append([piece for part in texts if not part.source for piece in part.pieces])
    if any(map(_is_cumulative, runs)):
        raise Error("protocol", "each delta repeats all the text before it")


def _is_cumulative(pieces: list[str]) -> bool:
    """Say whether each piece is all the text so far, beyond what an honest answer could be.

    An honest one may well go "a", "aa", "aaa". So much must be repeated, and the last piece must
    be real text: of many characters, and not one phrase over and over.
    """
    if len(pieces) < 3 or not all(map(str.startswith, islice(pieces, 1, None), pieces)):
        return False
    last = pieces[-1]
    is_periodic = last.find(last[: len(last) // 2], 1) >= 0
    is_much = len(set(pieces)) >= 3 and sum(map(len, pieces[:-1])) >= 12
    return is_much and len(set(last)) >= 8 and not is_periodic


def _was_cut_by_limit(answer: AnswerBuilder, ending: Ending, max_tokens: int | None) -> bool:
    """Say whether an answer that is called whole used up `max_tokens`, and so was in fact cut."""
    if max_tokens is None or answer.output_tokens != max_tokens:
        return False
    if ending.finish is FinishReason.STOP and not answer.calls:
        return ending.may_hide_limit
    # A server may drop a call that the limit cut, and report the others as all that there is.
    return ending.finish in (FinishReason.STOP, FinishReason.TOOL_CALLS)


def _check_calls(
    calls: list[PendingCall], finish: FinishReason, answer: AnswerBuilder
) -> tuple[FinishReason, list[str]]:
    """Return the true finish, and the arguments of all calls, or of none if they must not run."""
    if not calls:
        if finish is FinishReason.TOOL_CALLS:
            raise Error("protocol", "the answer finished for tool calls, but has none")
        return finish, []
    if finish is FinishReason.CONTENT_FILTER:
        raise Error("protocol", "the answer has tool calls, but was filtered")
    if share_an_id(calls):
        answer.repair(Repair.CALL_ID)
    if finish in (FinishReason.LENGTH, FinishReason.REFUSAL):
        return finish, []
    arguments = [whole_arguments(call.pieces, answer) for call in calls]
    whole = [text for text in arguments if text is not None]
    if len(whole) < len(calls):
        answer.repair(Repair.CUT_ARGUMENTS)
        return FinishReason.LENGTH, []
    if not all(call.names for call in calls):
        raise Error("protocol", "a tool call has no name")
    return FinishReason.TOOL_CALLS if finish is FinishReason.STOP else finish, whole
