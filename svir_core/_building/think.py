"""Reasoning that comes inside the text, in `<think>` spans."""

from typing import Literal, TypeAlias

Think: TypeAlias = Literal["leading", "split", "keep"]

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkSplitter:
    """Splits streamed text into (is reasoning, text) pairs, and removes the tags.

    Servers without a reasoning parser pass the model's `<think>...</think>` on as ordinary text. In
    "leading" mode only a span at the very start counts, so an answer that merely mentions the tag
    is left alone. In "split" mode every span counts, and in "keep" mode none does.

    A tag can be divided between deltas, so an ending that could be the start of the next tag is
    held back until more text arrives. Leading white space is held too: it is dropped if `<think>`
    follows, and is part of the text otherwise.
    """

    def __init__(self, mode: Think) -> None:
        self.is_active = mode != "keep"  # once false, all further text is text
        self._once = mode == "leading"
        self._inside = False
        self._space: list[str] = []  # white space that a leading span would drop
        self._held = ""
        self._span: list[str] = []  # the span that is open, as it came

    @property
    def unclosed_span(self) -> str:
        """The text from a `<think>` on that has not been closed, with the tag."""
        return "".join(self._span) if self._inside else ""

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._space)

    def feed(self, text: str) -> list[tuple[bool, str]]:
        if self._once and not self._inside:
            return self._look_for_leading_tag(text)
        if self._inside:
            self._span.append(text)
        text = self._held + text
        pairs: list[tuple[bool, str]] = []
        start = 0
        while self.is_active:
            tag = _CLOSE if self._inside else _OPEN
            found = text.find(tag, start)
            if found < 0:
                half = text.rfind("<", max(start, len(text) - len(tag)))
                end = half if half >= 0 and tag.startswith(text[half:]) else len(text)
                self._held = text[end:]
                if self._inside and start:  # the span began in this text
                    self._span = [_OPEN, text[start:]]
                return [*pairs, (self._inside, text[start:end])]
            pairs.append((self._inside, text[start:found]))
            start = found + len(tag)
            self._inside = not self._inside
            self.is_active = not self._once
        self._held = ""
        return [*pairs, (False, text[start:])]

    def release(self) -> tuple[bool, str]:
        """Return everything that is held back. An unfinished tag counts as ordinary content."""
        text = "".join(self._space) + self._held
        self._space, self._held = [], ""
        return self._inside, text

    def release_space(self) -> str:
        """Return the held white space, unless what follows it may be the start of a tag."""
        return "" if self._held else self.release()[1]

    def _look_for_leading_tag(self, text: str) -> list[tuple[bool, str]]:
        if text[:1].isalnum() and not self.is_holding:  # as most answers begin
            self.is_active = False
            return [(False, text)]
        if not self._held:
            rest = text.lstrip()
            if len(rest) < len(text):
                self._space.append(text[: len(text) - len(rest)])
            text = rest
        self._held += text
        if self._held.startswith(_OPEN):
            rest = self._held[len(_OPEN) :]
            self._span = [*self._space, _OPEN]
            self.release()
            self._inside = True
            return self.feed(rest)
        if _OPEN.startswith(self._held):
            return []
        self.is_active = False
        return [self.release()]
