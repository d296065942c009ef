"""Removing what still repeats an answer's old text, after a program has rewritten that text.

A completion holds more than its visible text. Log probabilities spell it token by token, `extra`
may hold a transcript, and a part's opaque data may be the server's own copy of it. A redaction
that left those in place would leak.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from .answer import Completion
from .parts import AnswerPart, Opaque, Reasoning, Text, ToolCall

# A shorter text may stand in a signature or a search result by chance.
_TELLING_LENGTH = 8


def without_old_text(completion: Completion, old_parts: Sequence[AnswerPart]) -> Completion:
    """Return `completion` without anything that may repeat what changed in `old_parts`."""
    changed = _texts(old_parts) - _texts(completion.parts)
    old_texts = [text for _, text in changed]
    old_answer = [text for kind, text in changed if kind is Text]
    old_reasoning = [text for kind, text in changed if kind is Reasoning]

    def is_stale(part: AnswerPart) -> bool:
        return may_repeat_reasoning(part) and _quotes(part, old_reasoning)

    def clean(part: AnswerPart) -> AnswerPart:
        if isinstance(part, Opaque):  # a hosted tool's query may repeat reasoning, and must stay
            return replace(part, data=_without_copies(part.data, old_answer))
        if isinstance(part, ToolCall) and part.opaque:
            data = _without_copies(part.opaque.data, old_texts)
            return replace(part, opaque=replace(part.opaque, data=data))
        if not isinstance(part, Text | Reasoning) or part.opaque is None:
            return part
        is_safe = part in old_parts and not _quotes(part.opaque, old_texts)
        return part if is_safe else replace(part, opaque=None)

    parts = [clean(part) for part in completion.parts if not is_stale(part)]
    if usage := completion.usage:
        usage = replace(usage, raw=_without_copies(usage.raw, old_texts))
    return replace(completion, parts=parts, usage=usage, logprobs=(), extra={})


def may_repeat_reasoning(part: object) -> TypeGuard[Opaque]:
    """Say whether this is an opaque part in which a chat server may repeat the reasoning.

    Other opaque parts, such as a hosted tool's result, must go back to the server.
    """
    return isinstance(part, Opaque) and any("reasoning" in key for key in part.data)


def _texts(parts: Sequence[AnswerPart]) -> set[tuple[type, str]]:
    texts = {(type(p), p.text) for p in parts if isinstance(p, Text | Reasoning) and p.text}
    return texts | {(ToolCall, p.arguments) for p in parts if isinstance(p, ToolCall)}


def _quotes(opaque: Opaque, texts: Sequence[str]) -> bool:
    """Say whether the data holds one of the texts, perhaps in pieces that share a key."""
    pieces: dict[str, list[str]] = {}
    for key, string in _strings("", opaque.data):
        pieces.setdefault(key, []).append(string)
    return any(text in joined for joined in map("".join, pieces.values()) for text in texts)


def _without_copies(data: Mapping[str, Any], texts: Sequence[str]) -> dict[str, Any]:
    """Remove only the fields that repeat a text, where a backend needs the others back."""

    def is_copy(string: str) -> bool:
        return any(
            text in string if len(text) >= _TELLING_LENGTH else text == string for text in texts
        )

    return {
        key: value
        for key, value in data.items()
        if key == "type" or not any(is_copy(string) for _, string in _strings(key, value))
    }


def _strings(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for inner_key, item in value.items():
            yield from _strings(inner_key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(key, item)
