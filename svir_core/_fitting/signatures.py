"""Leaving out reasoning whose signature or ciphertext a server has refused.

That happens when a history was made by another model, account or region. The adjustment lists a
digest of each refused signature, so the reasoning of later turns still goes back.
"""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._encoding.rules import near
from .._http.wording import any_of
from .._values.jsontext import only_objects, without
from .._values.parts import Opaque, Part, Reasoning, Text, opaque_of
from .._values.request import Message, Request
from .fitted import Fitted
from .refusal import Refusal

# The messages are quoted from memory.
_REFUSED = any_of(
    # "Invalid `signature` in `thinking` block" (Anthropic), "Corrupted thought signature" (Gemini),
    # "The encrypted content for item rs_1 could not be verified" (OpenAI),
    # "Could not decrypt the provided encrypted_content" (xAI)
    near(
        r"signature|encrypted[ _](content|reasoning)|ciphertext|in .?redacted_thinking",
        r"invalid|not valid|corrupt|verif|decrypt|decod|expired|(mis|not )match|malformed",
    ),
    # "`thinking` blocks in the latest assistant message cannot be modified" (Anthropic)
    r"thinking.{0,120}(cannot be modified|different conversation)",
    r"thinking\.signature\W{1,3}field required",  # Anthropic
)
# These may also be about an id or an `include`, which cost less and so are left out first.
NOT_TAKEN = any_of(
    # "This model doesn't support the reasoningContent.reasoningText.signature field" (Bedrock),
    # "reasoning `encrypted_content` was not issued to this caller" (OpenCode Zen)
    near(r"signature|encrypted[ _](content|reasoning)", r"(not|n't) (support|issued)", 60),
    # "The requested item was created under a different Azure OpenAI resource" (Azure)
    r"\bitem was created \w{1,8} a different",
)
# "Function call is missing a thought_signature" (Gemini), and a tool's own property of that name.
_ANOTHER_FAULT = r"\bmissing\b|schema"

_KEYS = ("signature", "encrypted_content", "thoughtSignature", "thought_signature", "data")
_FIELDS_OF_A_MESSAGE = ("reasoning_details", "thinking_blocks", "extra_content")
_UNSIGNED = "unsigned"  # the digest of thinking from a server that does not sign it
# A server names one bad signature at a time, and a long history may have hundreds.
_MAX_SINGLE_REMOVALS = 3


def propose(refusal: Refusal, wording: str = _REFUSED) -> Iterator[str]:
    """Leave out the reasoning that the message points at, or else all that the history has now."""
    if refusal.says(wording) and not refusal.says(_ANOTHER_FAULT):
        if len(refusal.parameters_tried("signature")) < _MAX_SINGLE_REMOVALS:
            yield _adjustment(_digests_in(_pointed_at(refusal)))
        yield _adjustment(_digests_of(refusal.request))


def leave_out(fitted: Fitted, parameter: str) -> Fitted:
    digests = {*parameter.split(",")}
    messages = tuple(_without(digests, message) for message in fitted.request.messages)
    return fitted.changed("signature", messages=messages)


def _adjustment(digests: Iterator[str]) -> str:
    return f"signature:{','.join(sorted({*digests}))}"


def _pointed_at(refusal: Refusal) -> list[Any]:
    """Find what the message names by its id, or by a path such as `messages.3.content.0`."""
    history, names = refusal.history(), {*re.findall(r"[\w-]+", refusal.message)}
    items = [each for each in only_objects(history) if str(each.get("id", "")) in names]
    path = r"\b(?:messages|input|contents)[.\[](\d{1,6})(?:\]?\.\w{1,12}[.\[](\d{1,6}))?"
    if (place := re.search(path, refusal.message)) and int(place[1]) < len(history):
        item = history[int(place[1])]
        blocks = isinstance(item, dict) and (item.get("content") or item.get("parts"))
        items += blocks[int(place[2]) :][:1] if place[2] and isinstance(blocks, list) else [item]
    return items


def _digests_of(request: Request) -> Iterator[str]:
    for message in request.messages:
        for part in message.parts if message.role == "assistant" else ():
            yield from _digests_in(_signed_data(part))


def _digests_in(value: object) -> Iterator[str]:
    """Yield a digest of each signature in a part's opaque data, or in any piece of a body."""
    if isinstance(value, list):
        for item in value:
            yield from _digests_in(item)
    elif isinstance(value, dict):
        if value.get("type") == "thinking" and not value.get("signature"):
            yield _UNSIGNED
        for key, item in value.items():
            if key in _KEYS and item and isinstance(item, str):
                yield f"{zlib.crc32(item.encode(errors='replace')):08x}"
            else:
                yield from _digests_in(item)


def _signed_data(part: Part) -> Mapping[str, Any]:
    """Return the data whose signatures may be left out. Content, such as a compaction, stays."""
    if isinstance(part, Opaque):
        return {key: part.data[key] for key in _FIELDS_OF_A_MESSAGE if key in part.data}
    return opaque.data if (opaque := opaque_of(part)) else {}


def _without(digests: set[str], message: Message) -> Message:
    if message.role != "assistant":
        return message
    is_refused = [not digests.isdisjoint(_digests_in(_signed_data(p))) for p in message.parts]
    if not any(is_refused):
        return message
    parts = map(_unsigned, message.parts, is_refused)
    return Message("assistant", [part for part in parts if part and part != Text("")])


def _unsigned(part: Any, is_refused: bool) -> Any:
    """Return what goes back of one part of an answer that has a refused signature, if anything."""
    if isinstance(part, Reasoning):
        return None if is_refused else part
    if isinstance(part, Opaque):
        return _without_keys(part, _FIELDS_OF_A_MESSAGE) if is_refused else part
    if not part.opaque:
        return part
    keys = [*_KEYS, *_FIELDS_OF_A_MESSAGE] if is_refused else []
    # OpenAI refuses an item's id without the reasoning that came before that item.
    keys += ["id"] if part.opaque.protocol == "responses" else []
    return replace(part, opaque=_without_keys(part.opaque, keys))


def _without_keys(opaque: Opaque, keys: Sequence[str]) -> Opaque | None:
    data = without(opaque.data, keys)
    return Opaque(opaque.protocol, data) if data else None
