"""Reasoning that comes inside the text, between tags such as `<think>`."""

from typing import Literal, TypeAlias

Think: TypeAlias = Literal["leading", "split", "keep"]

_THINK = "<think>"
_LEADING_TAGS = (_THINK, "<thought>", "<thinking>", "<reasoning>")
_LONGEST_TAG = max(map(len, _LEADING_TAGS))


class ThinkSplitter:
    """Splits streamed text into (is reasoning, text) pairs, and removes the tags.

    Servers without a reasoning parser pass the model's `<think>...</think>` on as ordinary text,
    and other models use other tags. In "leading" mode only the spans that come before any other
    text count, so an answer that merely mentions a tag is left alone. In "split" mode every later
    `<think>` span counts too, and in "keep" mode none does.

    A tag can be divided between deltas, so an ending that could be the start of the next tag is
    held back until more text arrives. Leading white space is held too: it is dropped if a tag
    follows, and is part of the text otherwise.
    """

    def __init__(self, mode: Think) -> None:
        self.is_active = mode != "keep"  # once false, all further text is text
        self._splits_anywhere = mode == "split"
        self._is_leading = True  # no text has come yet
        self._closing_tag = ""  # of the span that is open, if one is
        self._space: list[str] = []
        self._held = ""
        self._span: list[str] = []  # the span that is open, as it came

    @property
    def unclosed_span(self) -> str:
        """The text of a span that has not been closed, with its opening tag."""
        return "".join(self._span) if self._closing_tag else ""

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._space)

    def feed(self, text: str) -> list[tuple[bool, str]]:
        if text[:1].isalnum() and not (
            self._splits_anywhere or self._closing_tag or self.is_holding
        ):
            self.is_active = self._is_leading = False  # as with nearly every answer's first delta
            return [(False, text)]
        if self._closing_tag:
            self._span.append(text)
        text, self._held = self._held + text, ""
        pairs: list[tuple[bool, str]] = []
        start, span_start = 0, None
        while start < len(text):
            was_inside = bool(self._closing_tag)
            if not self.is_active:
                return [*pairs, (False, text[start:])]
            if self._is_leading and not was_inside:
                start = self._read_leading(text, start, pairs)
            else:
                start = self._read_up_to_tag(text, start, pairs)
            if self._closing_tag and not was_inside:
                span_start = start
        if self._closing_tag and span_start is not None:
            self._span.append(text[span_start:])
        return pairs

    def release(self) -> tuple[bool, str]:
        """Return everything that is held back. An unfinished tag counts as ordinary content."""
        text = "".join(self._space) + self._held
        self._space, self._held = [], ""
        return bool(self._closing_tag), text

    def release_space(self) -> str:
        """Return the held white space, unless what follows it may be the start of a tag."""
        return "" if self._held else self.release()[1]

    # Each of these reads on from `start`, adds to `pairs`, and returns how far it has read.

    def _read_leading(self, text: str, start: int, pairs: list[tuple[bool, str]]) -> int:
        end = start
        while end < len(text) and text[end].isspace():
            end += 1
        if end > start:
            self._space.append(text[start:end])
        if (opening := text[end : end + _LONGEST_TAG]).startswith("<") or not opening:
            for tag in _LEADING_TAGS:
                if opening.startswith(tag):
                    self._open(tag)
                    return end + len(tag)
            if any(tag.startswith(opening) for tag in _LEADING_TAGS):
                self._held = opening
                return len(text)
        self._is_leading, self.is_active = False, self._splits_anywhere
        if not self._space:
            return end
        space = self.release()[1]
        if self.is_active:
            pairs.append((False, space))
            return end
        pairs.append((False, space + text[end:]))  # as one delta, as the server sent it
        return len(text)

    def _read_up_to_tag(self, text: str, start: int, pairs: list[tuple[bool, str]]) -> int:
        is_inside, tag = bool(self._closing_tag), self._closing_tag or _THINK
        found = text.find(tag, start)
        if found < 0:
            half = text.rfind("<", max(start, len(text) - len(tag)))
            end = half if half >= 0 and tag.startswith(text[half:]) else len(text)
            self._held = text[end:]
            pairs.append((is_inside, text[start:end]))
            return len(text)
        pairs.append((is_inside, text[start:found]))
        if is_inside:
            self._closing_tag = ""
        else:
            self._open(tag)
        return found + len(tag)

    def _open(self, tag: str) -> None:
        self._span, self._space = [*self._space, tag], []
        self._closing_tag = tag.replace("<", "</")
