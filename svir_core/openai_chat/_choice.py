"""Parses a chunk's choices. A choice is validated in full before any of it is delivered."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._building.builder import AnswerBuilder
from .._building.calls import read_arguments
from .._building.counts import read_logprobs
from .._values.answer import TokenLogprob
from .._values.checks import EMPTY
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, other_fields, safe_copy, well_formed
from .._values.media import split_data_url
from .._values.parts import Image
from .._values.repairs import Repair
from ._calls import CUSTOM, Piece
from ._echo import DETAIL_TEXTS

CHOICE_KEYS = frozenset({"index", "delta", "finish_reason", "logprobs", "message", "text"})
REASONING_KEYS = ("reasoning_content", "reasoning")
_ALL_REASONING_KEYS = frozenset({*REASONING_KEYS, "reasoning_details"})
_TEXT_KEYS = _ALL_REASONING_KEYS | {"role", "content"}
_DELTA_KEYS = _TEXT_KEYS | {"refusal", "tool_calls", "extra_content"}
_KNOWN_KEYS = _DELTA_KEYS | {"images", "annotations"}  # which are read, and kept in `extra` too

_Texts = list[tuple[str | None, str]]  # pieces in order, each with its source, or None for text


class Choice:
    """The contents of one choice. Most have a single delta, so the rest keep these defaults."""

    finish: str | None = None
    refusal: str | None = None
    pieces: Sequence[Piece] = ()
    details: Sequence[Object] = ()
    images: Sequence[Image] = ()
    logprobs: Sequence[TokenLogprob] = ()
    extra_content: Object | None = None
    extra: Mapping[str, Any] = EMPTY
    delta_extra: Mapping[str, Any] = EMPTY
    has_extras = False  # whether it may have anything but texts and a finish reason
    is_summary = False  # of the reasoning
    # If the choice has one piece of text or reasoning, these are the keys that hold it. The fast
    # path needs them.
    text_keys: tuple[str, ...] = ("content",)

    def __init__(self, choice: Object, delta: Object, answer: AnswerBuilder) -> None:
        self.texts: _Texts = []
        present = {key for key, value in delta.items() if value is not None and value != ""}
        if "role" in present and delta["role"] != "assistant":
            field(delta, "role", str)
        if not present.isdisjoint(_ALL_REASONING_KEYS):
            self._read_reasoning(delta)
        if "content" in present:
            self._read_content(delta, answer)
        if not present <= _TEXT_KEYS:
            self.has_extras = True
            self._read_the_rest(delta, present, answer)
        if choice.get("logprobs") is not None:
            self.has_extras = True
            logprobs = field(choice, "logprobs", dict) or {}
            self.logprobs = read_logprobs(logprobs, "content") + read_logprobs(logprobs, "refusal")
        if choice.get("finish_reason") is not None:
            self.finish = field(choice, "finish_reason", str)
        if not CHOICE_KEYS.issuperset(choice):
            self.has_extras, self.extra = True, other_fields(choice, CHOICE_KEYS)

    def _read_reasoning(self, delta: Object) -> None:
        """Read the reasoning. Some servers put the same text under two keys; it counts once."""
        sources: dict[str, str] = {}
        keys = []
        for key in REASONING_KEYS:
            if text := field(delta, key, str):
                sources.setdefault(text, key)
                keys.append(key)
        if details := objects(delta, "reasoning_details"):
            self.has_extras, self.details = True, [_detail(entry) for entry in details]
            self.is_summary = not any(entry.get("text") for entry in details)
            keys += [key for entry in details for key in DETAIL_TEXTS if entry.get(key)]
            if text := _text_of(details):
                sources.setdefault(text, "reasoning_details")
        if sources:
            self.texts = [(source, text) for text, source in sources.items()]
            self.text_keys = tuple(keys)

    def _read_content(self, delta: Object, answer: AnswerBuilder) -> None:
        content = delta["content"]
        if isinstance(content, str):
            self.texts.append((None, content))
        else:
            self.texts += _content_parts(delta, answer)
            self.images = _images(content)
            self.text_keys = ()

    def _read_the_rest(self, delta: Object, present: set[str], answer: AnswerBuilder) -> None:
        if not present <= _KNOWN_KEYS:
            answer.repair(Repair.UNKNOWN_KEY)
        self.refusal = field(delta, "refusal", str)
        self.pieces = [_piece(piece, answer) for piece in objects(delta, "tool_calls")]
        if "extra_content" in present:
            self.extra_content = safe_copy(field(delta, "extra_content", dict))
        if isinstance(images := delta.get("images"), list):
            self.images = [*self.images, *_images(images)]
        self.delta_extra = other_fields(delta, _DELTA_KEYS)


class ChoicePicker:
    """Selects the choice to read, and finds its delta, which some servers send as `message`."""

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._index: int | None = None
        self._message: Object | None = None  # the one that was read in place of a delta

    def pick(self, choices: list[Object]) -> list[Object]:
        """Return the choices to read, which are those with the first index that was seen."""
        if len(choices) == 1 and not self._index:
            index = choices[0].get("index", 0)
            if type(index) is int and not index:
                self._index = 0
                return choices
        picked = []
        for position, choice in enumerate(choices):
            index = field(choice, "index", int)
            if index is None:
                index = position or self._index or 0
            if index or position:
                self._answer.repair(Repair.OTHER_CHOICES)
            if self._index is None:
                self._index = index
            if index == self._index:
                picked.append(choice)
        return picked

    def delta_of(self, choice: Object, has_begun: bool, has_content: bool) -> Object:
        if type(delta := choice.get("delta")) is not dict:
            delta = field(choice, "delta", dict)
        if delta or (delta is not None and has_begun):
            if delta.get("content"):
                self._message = None
            return delta
        message = field(choice, "message", dict)
        if not message:
            if delta is None and choice.get("text"):
                raise Error("unsupported", "the stream is of plain completions, not of chat")
            return {}
        self._answer.repair(Repair.MESSAGE_AS_DELTA)
        if not has_begun:
            self._message = message
            return message
        content = message.get("content")
        if self._message and content and content != self._message.get("content"):
            # It may be the next piece or all text so far; to skip it would lose text.
            raise Error("protocol", "the answer comes as several messages that differ")
        if (content and not has_content) or (message.get("tool_calls") and not self._answer.calls):
            raise Error("protocol", "a message after the deltas has content that they lacked")
        return {}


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


def _text_of(details: list[Object]) -> str:
    """Join the text of the entries in order. A summary that equals the text counts once."""
    pieces = [field(entry, key, str) or "" for entry in details for key in ("text", "summary")]
    text, summary = "".join(pieces[::2]), "".join(pieces[1::2])
    return text if text == summary else "".join(pieces)


def _content_parts(delta: Object, answer: AnswerBuilder) -> _Texts:
    """Read `content` that is a list of text and thinking parts."""
    parts = objects(delta, "content")
    answer.repair(Repair.CONTENT_PARTS)
    texts: list[tuple[str | None, str | None]] = []
    for part in parts:
        if part.get("type") in ("text", None):
            texts.append((None, field(part, "text", str)))
        elif part["type"] == "thinking" and isinstance(part.get("thinking"), list):
            texts += [("thinking", field(p, "text", str)) for p in objects(part, "thinking")]
        elif part["type"] == "thinking":
            texts.append(("thinking", field(part, "thinking", str)))
        elif part.get("text") or part.get("refusal"):
            raise Error("unsupported", "a part of the content has text of an unknown type")
    return [(source, text) for source, text in texts if text]


def _images(parts: list[object]) -> list[Image]:
    places = [part.get("image_url") for part in parts if isinstance(part, dict)]
    urls = [place.get("url") if isinstance(place, dict) else place for place in places]
    return [image for url in urls if isinstance(url, str) and (image := _image(well_formed(url)))]


def _image(url: str) -> Image | None:
    with suppress(ValueError):
        if inline := split_data_url(url):
            return Image.from_bytes(b64decode(inline[1], validate=True), media_type=inline[0])
    with suppress(ValueError):
        return Image.from_url(url)
    return None


def _detail(entry: Object) -> Object:
    field(entry, "index", int)
    # Its texts are left as they are until they are joined: they may end in half a character.
    texts = {key: entry[key] for key in DETAIL_TEXTS if entry.get(key)}
    return {**safe_copy(entry), **texts}


def _piece(piece: Object, answer: AnswerBuilder) -> Piece:
    function = field(piece, "function", dict)
    if not function and (custom := field(piece, CUSTOM, dict)):
        escaped = json.dumps(field(custom, "input", str) or "", ensure_ascii=False)[1:-1]
        index, id = field(piece, "index", int), field(piece, "id", str)
        return Piece(index, id, field(custom, "name", str), escaped, False, None, is_custom=True)
    if field(piece, "type", str) not in (None, "function"):
        if function is None:
            raise Error("unsupported", "a tool call is of an unknown type")
        answer.repair(Repair.UNKNOWN_KEY)
    function = function or {}
    arguments = function.get("arguments")
    is_text = type(arguments) is str
    extra_content = field(piece, "extra_content", dict)
    return Piece(
        index=field(piece, "index", int),
        id=field(piece, "id", str),
        name=field(function, "name", str),
        arguments=function["arguments"] if is_text else read_arguments(function, answer),
        has_argument_text=is_text and arguments != "",
        extra_content=extra_content and safe_copy(extra_content),
    )
