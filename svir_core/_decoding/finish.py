"""From a draft and the finish that the server gave to a `Completion`, for every protocol."""

import string
from collections.abc import Mapping

from .._http.error_body import clip
from .._values.answer import Completion, FinishReason, Timing
from .._values.errors import Error
from .._values.parts import AnswerPart, Opaque, Reasoning, Text, ToolCall
from .._values.repairs import Repair
from .builder import Call, Draft, Run, Slot
from .calls import canonical, judge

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


def is_graver(finish: FinishReason, than: FinishReason | None) -> bool:
    """Of several finish reasons, the gravest holds."""
    return _BY_GRAVITY.index(finish) > _BY_GRAVITY.index(than)


def read_finish(raw: str, known: Mapping[str, FinishReason], draft: Draft) -> FinishReason:
    """Read a finish reason, given those that the protocol has."""
    if raw in known:
        return known[raw]
    if reason := _SYNONYMS.get(raw.lower()):
        draft.repair(Repair.FINISH_SYNONYM)
        return reason
    if any(word in raw.lower() for word in _FAILURES):
        raise Error("server", "the server gave up on the answer", server_message=clip(raw))
    raise Error(
        "unsupported",
        "svir does not know the finish reason, so it cannot tell whether the answer is whole",
        server_message=clip(raw),
    )


def settle(
    draft: Draft, protocol: str, finish: FinishReason, raw_finish: str | None, timing: Timing | None
) -> Completion:
    calls = sorted(draft.calls, key=lambda call: call.index)
    finish, arguments = _judge_calls(calls, finish, draft)
    whole = iter(_identify(calls, arguments, protocol, draft))
    parts = [
        next(whole, None) if isinstance(slot, Call) else _part(slot, protocol)
        for slot in draft.in_order()
    ]
    return Completion(
        finish,
        [part for part in parts if part],
        cut_calls=() if arguments else [call.as_cut() for call in calls],
        usage=draft.usage,
        timing=timing,
        logprobs=draft.logprobs,
        id=draft.id,
        model=draft.model,
        raw_finish=raw_finish and clip(raw_finish),
        repairs=list(draft.repairs),
        extra=draft.extra,
    )


def _judge_calls(
    calls: list[Call], finish: FinishReason, draft: Draft
) -> tuple[FinishReason, list[str]]:
    """Return the true finish, and the arguments of all calls, or of none if they must not run."""
    if not calls:
        if finish is FinishReason.TOOL_CALLS:
            raise Error("protocol", "the answer finished for tool calls, but has none")
        return finish, []
    if finish is FinishReason.CONTENT_FILTER:
        raise Error("protocol", "the answer has tool calls, but was filtered")
    if finish in (FinishReason.LENGTH, FinishReason.REFUSAL):
        return finish, []
    whole = [text for call in calls if (text := judge(call.pieces, draft)) is not None]
    if len(whole) < len(calls):
        draft.repair(Repair.CUT_ARGUMENTS)
        return FinishReason.LENGTH, []
    if not all(call.names for call in calls):
        raise Error("protocol", "a tool call has no name")
    return FinishReason.TOOL_CALLS if finish is FinishReason.STOP else finish, whole


def _identify(
    calls: list[Call], arguments: list[str], protocol: str, draft: Draft
) -> list[ToolCall | None]:
    """Give each whole call an id of its own. None stands for a call that repeats another."""
    given = [call.id for call in calls if call.id]
    taken = set(given)
    has_duplicates = len(taken) < len(given)
    if has_duplicates:
        draft.repair(Repair.CALL_ID)
    used: set[str] = set()
    seen: set[tuple[str, str, str]] = set()
    result: list[ToolCall | None] = []
    for call, text in zip(calls, arguments, strict=False):
        id, name = call.id, "".join(call.names)
        if id and has_duplicates:
            if (key := (id, name, canonical(text))) in seen:
                draft.repair(Repair.REPEATED_CALL)
                result.append(None)
                continue
            seen.add(key)
        if not id or id in used:
            draft.repair(Repair.CALL_ID)
            id = make_id(draft.id, draft.created, call.index, name, text)
            while id in taken:
                id = make_id(id)
            taken.add(id)
        used.add(id)
        result.append(ToolCall(id, name, text, opaque=_opaque(call, protocol)))
    return result


def make_id(*seed: object) -> str:
    """Hash `seed` into nine letters and digits: Mistral takes no other id."""
    import hashlib  # here, because it loads OpenSSL and few answers need it

    alphabet = string.ascii_letters + string.digits
    digest = hashlib.sha256(ascii(seed).encode()).digest()
    return "".join(alphabet[byte % len(alphabet)] for byte in digest[:9])


def _opaque(slot: Slot, protocol: str) -> Opaque | None:
    return Opaque(protocol, slot.opaque) if slot.opaque else None


def _part(slot: Slot, protocol: str) -> AnswerPart | None:
    opaque = _opaque(slot, protocol)
    if not isinstance(slot, Run):
        return opaque
    text = "".join(slot.pieces)
    if not text and not opaque:
        return None
    return Reasoning(text, slot.source, opaque=opaque) if slot.source else Text(text, opaque=opaque)
