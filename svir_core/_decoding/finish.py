"""Why an answer ended: what the server says of it, and what is true."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._http.error_body import clip
from .._values.answer import Completion, FinishReason, Timing
from .._values.errors import Error
from .._values.repairs import Repair
from .builder import AnswerBuilder, PendingCall
from .calls import make_calls, share_an_id, whole_arguments

_SYNONYMS = {
    word: reason
    for reason, words in {
        FinishReason.STOP: "stop eos eos_token end end_turn stop_sequence stop_word complete "
        "completed finished normal",
        FinishReason.TOOL_CALLS: "tool_calls tool_call tool_use",
        FinishReason.LENGTH: "length max_tokens max_output_tokens max_length model_length "
        "token_limit context_length model_context_window_exceeded",
        FinishReason.CONTENT_FILTER: "content_filter content_filtered sensitive safety recitation "
        "blocklist prohibited_content spii image_safety guardrail_intervened error_toxic",
        FinishReason.REFUSAL: "refusal",
    }.items()
    for word in words.split()
}
_FAILURES = ("error", "abort", "fail", "cancel", "timeout", "malformed", "insufficient")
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

    def read(self, raw: str) -> FinishReason:
        """Return what the server's word means, or raise if it means a failure or is unknown."""
        reason = self._known.get(raw) or self._read_other_word(raw)
        if self.reason not in (None, reason):
            self._answer.repair(Repair.AFTER_FINISH)
        return reason

    def record(self, reason: FinishReason, raw: str | None = None) -> None:
        if is_graver(reason, self.reason):
            self.reason, self.raw = reason, raw or self.raw

    def ending(self, *, may_hide_limit: bool = False) -> Ending:
        """Return the ending, which is `stop` where no reason came."""
        if self.reason is None:
            return Ending(FinishReason.STOP, None, may_hide_limit=True)
        return Ending(self.reason, self.raw, may_hide_limit)

    def _read_other_word(self, raw: str) -> FinishReason:
        if reason := _SYNONYMS.get(raw.lower()):
            self._answer.repair(Repair.FINISH_SYNONYM)
            return reason
        if any(word in raw.lower() for word in _FAILURES):
            raise Error("server", "the server gave up on the answer", server_message=clip(raw))
        raise Error(
            "unsupported",
            "svir does not know the finish reason, so it cannot tell whether the answer is whole",
            server_message=clip(raw),
        )


def is_graver(finish: FinishReason, than: FinishReason | None) -> bool:
    return _BY_GRAVITY.index(finish) > _BY_GRAVITY.index(than)


def make_completion(
    answer: AnswerBuilder, ending: Ending, max_tokens: int | None, timing: Timing | None
) -> Completion:
    finish = ending.finish
    if _was_cut_by_limit(answer, ending, max_tokens):
        answer.repair(Repair.TOKEN_LIMIT)
        finish = FinishReason.LENGTH
    calls = answer.sorted_calls()
    finish, arguments = _check_calls(calls, finish, answer)
    whole_calls = iter(make_calls(calls, arguments, answer) if arguments else ())
    parts = [
        next(whole_calls, None) if isinstance(part, PendingCall) else part.to_part(answer.protocol)
        for part in answer.sorted_parts()
    ]
    return Completion(
        finish,
        [part for part in parts if part],
        cut_calls=() if arguments else [call.as_cut() for call in calls],
        usage=answer.usage,
        timing=timing,
        logprobs=answer.logprobs,
        id=answer.id,
        model=answer.model,
        raw_finish=ending.raw and clip(ending.raw),
        repairs=list(answer.repairs),
        extra=answer.extra,
    )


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
