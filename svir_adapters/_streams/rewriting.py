"""The source of a transformed stream, which sees to it that no old word gets past a rewrite."""

import dataclasses
from collections.abc import AsyncIterable, Iterator, Sequence
from typing import Protocol, TypeGuard, TypeVar

from svir_core import (
    Completed,
    Completion,
    Error,
    Event,
    Opaque,
    PartCompleted,
    Partial,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    Usage,
)

from .deltas import add_up
from .made import IterableSource

Part = TypeVar("Part")


class Inner(Protocol):
    """The stream that is transformed."""

    headers: Sequence[tuple[str, str]]

    @property
    def partial(self) -> Partial: ...

    def _raised(self) -> Error | None: ...


class RewritingSource(IterableSource):
    """`see_inner` is a hook of the inner stream, and the source is one of its watchers."""

    def __init__(self, iterable: AsyncIterable[Event], inner: Inner) -> None:
        super().__init__(iterable, inner.headers)
        self._inner = inner
        self._original: Completion | None = None
        self._original_parts: list[object] = []  # those that the inner stream has announced
        self._announces = True  # until a part is held back
        # The deltas that came out since a part of their kind was last announced.
        self._open_text: dict[type, list[str]] = {Text: [], Reasoning: []}

    def see_inner(self, item: Event | Error) -> None:
        if isinstance(item, Completed):
            self._original = item.completion
        elif isinstance(item, PartCompleted):
            self._original_parts.append(item.part)

    def bytes_moved(self) -> None:
        """The server is not silent while a transform holds its words back."""
        self.renew()

    def token_came(self) -> None:
        """Only what comes out is a token."""

    def answer_ended(self) -> None:
        """The transform may have more to say."""

    @property
    def usage(self) -> Usage | None:
        return self._inner.partial.usage

    def _early_end(self) -> Error:
        return self._inner._raised() or super()._early_end()

    def _pass_on(self, event: Event) -> list[Event]:
        if isinstance(event, TextDelta):
            self._open_text[Text].append(event.text)
        elif isinstance(event, ReasoningDelta):
            self._open_text[Reasoning].append(event.text)
        elif isinstance(event, PartCompleted):
            return self._announce(event)
        elif isinstance(event, Completed):
            event = Completed(self._checked(event.completion))
        return super()._pass_on(event)

    def _announce(self, event: PartCompleted) -> list[Event]:
        """A part that says more than its deltas is held back, and so are those after it.

        So is a copy of the reasoning. They are then announced at the end, from the completion,
        which has been checked.
        """
        part = event.part
        if _is_copy_of_reasoning(part):
            self._announces = False
        if self._announces and isinstance(part, Text | Reasoning):
            pieces, self._open_text[type(part)] = self._open_text[type(part)], []
            self._announces = part.text == "".join(pieces)
            if part not in self._original_parts:
                event = PartCompleted(dataclasses.replace(part, opaque=None))
        return [event] if self._announces else []

    def _checked(self, completion: Completion) -> Completion:
        if self._inner._raised():
            raise self._early_end()
        came_out, went_in = add_up(self._events, None), self._inner.partial
        original = self._original
        # Blocks that a server streams side by side add up in another order, even when untouched.
        is_only_reordered = (
            original is not None
            and _words(completion) == _words(original)
            and _words(came_out) == _words(went_in)
            and list(map(len, _words(came_out))) == list(map(len, _words(completion)))
        )
        if _words(came_out) != _words(completion) and not is_only_reordered:
            raise Error(
                "config",
                "a transform's deltas do not add up to the text and reasoning of its completion; "
                "change both alike",
            )
        if _words(completion) == _words(original or went_in):
            return completion
        return _without_old_words(completion, original.parts if original else ())


def _words(answer: Completion | Partial) -> tuple[str, str]:
    return answer.text, answer.reasoning


def _without_old_words(completion: Completion, old_parts: Sequence[object]) -> Completion:
    """Take out all that may repeat the words which were changed."""
    changed = _texts(old_parts) - _texts(completion.parts)
    old_words = [text for _, text in changed]
    old_reasoning = [text for kind, text in changed if kind is Reasoning]

    def is_stale(part: object) -> bool:
        return _is_copy_of_reasoning(part) and _quotes(part, old_reasoning)

    def clean(part: Part) -> Part:
        if not isinstance(part, Text | Reasoning) or part.opaque is None:
            return part
        is_safe = part in old_parts and not _quotes(part.opaque, old_words)
        return part if is_safe else dataclasses.replace(part, opaque=None)

    parts = [clean(part) for part in completion.parts if not is_stale(part)]
    return dataclasses.replace(completion, parts=parts, logprobs=(), extra={})


def _is_copy_of_reasoning(part: object) -> TypeGuard[Opaque]:
    """Some servers repeat it in a part of its own. Other opaque parts must go back as they are."""
    return isinstance(part, Opaque) and any("reasoning" in key for key in part.data)


def _texts(parts: Sequence[object]) -> set[tuple[type, str]]:
    return {(type(p), p.text) for p in parts if isinstance(p, Text | Reasoning) and p.text}


def _quotes(opaque: Opaque, texts: Sequence[str]) -> bool:
    """A text may be there in pieces, which are under the same key."""
    pieces: dict[str, list[str]] = {}
    for key, string in _strings("", opaque.data):
        pieces.setdefault(key, []).append(string)
    return any(text in joined for joined in map("".join, pieces.values()) for text in texts)


def _strings(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for inner_key, item in value.items():
            yield from _strings(inner_key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(key, item)
