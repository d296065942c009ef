"""Works out why an answer ended, and builds its `Completion`.

The server's finish reason cannot be taken on trust. The worst mistake would be to present a
truncated answer as complete, because the application might then run half a tool call. So the reason
is settled in two stages.

While the stream is read, `FinishTracker` translates each reason that the server sends, and keeps
the most severe. It also checks the other fields in which proxies put the upstream server's reason.
An unknown reason is an error, since it could mean that the answer was cut off.

At the end, `make_completion` compares that reason with the content. If the output used exactly
`max_tokens` (see `_was_cut_by_limit`), or a tool call's arguments stop midway, the reason becomes
`length`. Complete tool calls turn `stop` into `tool_calls`. Tool calls are all or nothing: if one
was cut off, all go to `cut_calls`, because the model may have meant them to run together.
"""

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
    name: reason
    for reason, names in {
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
    for name in names.split()
}
_CUT = ("incomplete", "truncated")
_FAILURES = ("error", "abort", "fail", "cancel", "timeout", "malformed", "insufficient")
_TRANSIENT_FAILURES = (
    "network",
    "server",
    "internal",
    "upstream",
    "timeout",
    "resource",
    "overload",
    "malformed",  # the model botched a tool call, which it seldom does twice
)
# Servers and relays may tell of the finish in any of these, beside the protocol's own field.
_FINISH_FIELDS = (
    *("native_finish_reason", "finish_reason", "stop_reason"),
    *("finish_details", "stop_details", "incomplete_details"),
)
# Finish reasons, from the least to the most severe.
_BY_SEVERITY = (None, "stop", "paused", "tool_calls", "length", "refusal", "content_filter")


@dataclass(slots=True, eq=False, repr=False)
class Ending:
    """What a reader returns when the answer is over. `raw` is the server's finish reason.

    `may_hide_limit` is true if some servers send this same ending for an answer that `max_tokens`
    cut off.
    """

    finish: FinishReason
    raw: str | None
    may_hide_limit: bool = False


class FinishTracker:
    """Collects the finish reasons of one answer. If there are several, the most severe wins."""

    def __init__(self, answer: AnswerBuilder, known: Mapping[str, FinishReason]) -> None:
        self.reason: FinishReason | None = None
        self.raw: str | None = None
        self._answer = answer
        self._known = known  # the finish reasons that the protocol defines
        self._hidden: FinishReason | None = None  # an early end found only in another field

    def read(self, raw: str) -> FinishReason:
        """Translate a server's finish reason. Raise if it is unknown or reports a failure."""
        reason = self._known.get(raw) or self._read_synonym(raw)
        if self.reason not in (None, reason):
            self._answer.repair(Repair.AFTER_FINISH)
        return reason

    def record(self, reason: FinishReason, raw: str | None = None) -> None:
        if self.reason is None or is_graver(reason, self.reason):
            self.reason, self.raw = reason, raw or self.raw

    def read_other_fields(self, source: Object, own_key: str) -> None:
        """Check the fields other than `own_key` for a sign of truncation or failure."""
        for key in _FINISH_FIELDS:
            if key == own_key or not (name := source.get(key)):
                continue
            if isinstance(name, dict):
                name = name.get("reason") or name.get("type")
            if not isinstance(name, str) or (key == "stop_reason" and _may_be_a_stop_string(name)):
                continue
            is_cut = name.lower() in _CUT
            reason = FinishReason.LENGTH if is_cut else _SYNONYMS.get(name.lower())
            if reason and not claims_whole(reason) and is_graver(reason, self._hidden):
                self._hidden = reason
            elif failure := _failure(name):
                raise failure

    def ending(self, *, may_hide_limit: bool = False) -> Ending:
        """Return the ending, which is `stop` where no reason came."""
        if self._hidden and claims_whole(self.reason):
            self._answer.repair(Repair.HIDDEN_FINISH)
            return Ending(self._hidden, self.raw)
        if self.reason is None:
            return Ending(FinishReason.STOP, None, may_hide_limit=True)
        return Ending(self.reason, self.raw, may_hide_limit)

    def _read_synonym(self, raw: str) -> FinishReason:
        name = raw.lower()
        if name == "function_call" and self._answer.calls:  # without any, it is the old API's
            name = "tool_calls"
        if reason := _SYNONYMS.get(name):
            self._answer.repair(Repair.FINISH_SYNONYM)
            return reason
        raise _failure(raw) or Error(
            "unsupported",
            "svir does not know the finish reason, so it cannot tell whether the answer is whole",
            server_message=clip(raw),
        )


def _may_be_a_stop_string(name: str) -> bool:
    """vLLM's `stop_reason` is the caller's own stop string, such as "error" or "</tool_error>"."""
    return name.lower() not in ("length", *_CUT) and not ("_" in name and name.isidentifier())


def _failure(raw: str) -> Error | None:
    """Return the error that a finish reason stands for, if it does for one."""
    name, message = raw.lower(), clip(raw)
    if name == "server_timeout":
        return Error("timeout", "the server ran out of time for the answer", server_message=message)
    if name == "schema_enforcement_failed":
        detail = "the model's output did not follow the schema; ask again, or make it simpler"
        return Error("invalid_output", detail, server_message=message)
    if not any(sign in name for sign in _FAILURES):
        return None
    is_transient = any(sign in name for sign in _TRANSIENT_FAILURES)
    detail = "the server gave up on the answer"
    return Error("server", detail, retryable=is_transient, server_message=message)


def is_graver(finish: FinishReason, than: FinishReason | None) -> bool:
    """Say whether `finish` is more severe than `than`."""
    return _BY_SEVERITY.index(finish) > _BY_SEVERITY.index(than)


def claims_whole(finish: FinishReason | None) -> bool:
    """Say whether the reason is anything but `length`, `refusal` or `content_filter`."""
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
    if finish is FinishReason.STOP:
        answer.repeat_unclosed_think()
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
        wire=None,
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
    """Say whether the server sent all the text so far in each delta, not only the new text.

    Genuine deltas can look like that by chance, as in "a", "aa", "aaa". To avoid rejecting them, a
    fair amount of text must be repeated, and the last delta must look like real text: it has many
    different characters, and is not one phrase over and over.
    """
    if len(pieces) < 3 or not all(map(str.startswith, islice(pieces, 1, None), pieces)):
        return False
    last = pieces[-1]
    is_periodic = last.find(last[: len(last) // 2], 1) >= 0
    is_much = len(set(pieces)) >= 3 and sum(map(len, pieces[:-1])) >= 12
    return is_much and len(set(last)) >= 8 and not is_periodic


def _was_cut_by_limit(answer: AnswerBuilder, ending: Ending, max_tokens: int | None) -> bool:
    """Say whether an answer that is reported as complete was in fact cut off by `max_tokens`."""
    if max_tokens is None or answer.output_tokens != max_tokens:
        return False
    if ending.finish is FinishReason.STOP and not answer.calls:
        return ending.may_hide_limit
    # A server may drop the tool call that the limit cut off, and report the earlier ones as a
    # complete answer.
    return ending.finish in (FinishReason.STOP, FinishReason.TOOL_CALLS)


def _check_calls(
    calls: list[PendingCall], finish: FinishReason, answer: AnswerBuilder
) -> tuple[FinishReason, list[str]]:
    """Return the true finish reason and every tool call's arguments, or [] if none may run."""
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
