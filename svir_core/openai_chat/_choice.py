"""One choice of a chunk, checked whole before any of it is delivered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._decoding.builder import Draft
from .._decoding.calls import read_arguments
from .._decoding.counts import read_logprobs
from .._values.answer import TokenLogprob
from .._values.errors import Error
from .._values.jsontext import Object, field, keep, keep_others, objects
from .._values.repairs import Repair
from . import _dialects
from ._calls import Piece

_CHOICE_KEYS = frozenset({"index", "delta", "finish_reason", "logprobs", "message", "text"})
_REASONING_KEYS = ("reasoning_content", "reasoning")
_DELTA_KEYS = frozenset(
    {"role", "content", "refusal", "tool_calls", "reasoning_details", "extra_content"}
).union(_REASONING_KEYS)


@dataclass(slots=True)
class Choice:
    prose: list[tuple[str | None, str]]  # text and reasoning in order, each with its source
    refusal: str | None
    pieces: Sequence[Piece]
    details: Sequence[Object]
    extra_content: Object | None
    logprobs: Sequence[TokenLogprob]
    finish: str | None
    extra: Object
    delta_extra: Object
    is_mirrored: bool  # both reasoning keys have text


def read_choice(choice: Object, delta: Object, draft: Draft) -> Choice:
    field(delta, "role", str)
    details = objects(delta, "reasoning_details")
    prose = _reasoning(delta, details)
    if isinstance(delta.get("content"), list):
        prose += _dialects.content_parts(delta, draft)
    elif text := field(delta, "content", str):
        prose.append((None, text))

    if not _DELTA_KEYS.issuperset(delta) and any(
        value not in (None, "") for key, value in delta.items() if key not in _DELTA_KEYS
    ):
        draft.repair(Repair.UNKNOWN_KEY)
    logprobs = field(choice, "logprobs", dict)
    extra_content = field(delta, "extra_content", dict)
    pieces = objects(delta, "tool_calls")
    return Choice(
        prose,
        field(delta, "refusal", str),
        [_piece(piece, draft) for piece in pieces] if pieces else (),
        [_detail(entry) for entry in details] if details else (),
        extra_content and keep(extra_content),
        read_logprobs(logprobs, "content") + read_logprobs(logprobs, "refusal") if logprobs else (),
        field(choice, "finish_reason", str),
        keep_others(choice, _CHOICE_KEYS),
        keep_others(delta, _DELTA_KEYS),
        all(map(delta.get, _REASONING_KEYS)),
    )


def is_filtered(annotation: Object) -> bool:
    """Say whether one of Azure's annotations has `filtered: true`, at any depth."""
    values: list[Any] = [annotation]
    while values:
        value = values.pop()
        if isinstance(value, dict):
            if value.get("filtered") is True:
                return True
            values += value.values()
        elif isinstance(value, list):
            values += value
    return False


def _reasoning(delta: Object, details: list[Object]) -> list[tuple[str | None, str]]:
    """The same text under two keys counts once, under the first."""
    sources: dict[str, str] = {}
    for key in _REASONING_KEYS:
        if key in delta and (text := field(delta, key, str)):
            sources.setdefault(text, key)
    if details:
        texts = (field(entry, key, str) for entry in details for key in ("text", "summary"))
        if text := "".join(filter(None, texts)):
            sources.setdefault(text, "reasoning_details")
    return [(source, text) for text, source in sources.items()] if sources else []


def _detail(entry: Object) -> Object:
    field(entry, "index", int)
    # Its texts are left as they are until they are joined: they may end in half a character.
    return {**keep(entry), **{key: entry[key] for key in ("text", "summary") if entry.get(key)}}


def _piece(piece: Object, draft: Draft) -> Piece:
    function = field(piece, "function", dict)
    if field(piece, "type", str) not in (None, "function"):
        if function is None:
            raise Error("unsupported", "a tool call is not a function's; offer only functions")
        draft.repair(Repair.UNKNOWN_KEY)
    function = function or {}
    arguments = read_arguments(function, draft)
    extra_content = field(piece, "extra_content", dict)
    return Piece(
        field(piece, "index", int),
        field(piece, "id", str),
        field(function, "name", str),
        arguments,
        extra_content and keep(extra_content),
    )
