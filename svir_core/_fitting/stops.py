"""Ending an answer's text at a stop string, where the server does not."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from .._values.answer import Completion, Event, FinishReason, PartCompleted, TextDelta
from .._values.parts import AnswerPart, Text, ToolCall


class StopFinder:
    """Passes events on up to the first stop string, and none after it.

    A stop string may be cut between deltas, so text that could be the start of one is held back.
    Events that come after that text wait behind it, so that all stay in order.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self.length = 0  # of the text that has been passed on
        self._stops = stops
        self._longest = max(map(len, stops))
        self._waiting: deque[Event] = deque()
        self._held = ""  # the text of the deltas that are waiting

    def push(self, event: Event) -> list[Event]:
        if self.found is not None:
            return []
        self._waiting.append(event)
        if not isinstance(event, TextDelta):
            # Text goes on in the next part only if nothing but the end of a part comes between.
            return self._release(0 if isinstance(event, PartCompleted) else len(self._held))
        held = self._held = self._held + event.text
        # The stop that ends first wins, so the result does not depend on how the text was cut.
        matches = [(at + len(s), at, s) for s in self._stops if (at := held.find(s)) >= 0]
        if matches:
            _, start, self.found = min(matches)
            return self._release(start)
        starts = range(max(0, len(held) - self._longest + 1), len(held))
        unsure = (n for n in starts if any(stop.startswith(held[n:]) for stop in self._stops))
        return self._release(next(unsure, len(held)))

    def release_all(self) -> list[Event]:
        return [] if self.found is not None else self._release(len(self._held))

    def _release(self, size: int) -> list[Event]:
        """Release `size` characters of text, and the other events up to the text that remains."""
        self._held, self.length = self._held[size:], self.length + size
        released: list[Event] = []
        while self._waiting:
            event = self._waiting[0]
            if isinstance(event, TextDelta):
                if len(event.text) > size:
                    self._waiting[0] = replace(event, text=event.text[size:])
                    return [*released, replace(event, text=event.text[:size])] if size else released
                size -= len(event.text)
            released.append(self._waiting.popleft())
        return released


def cut_at(completion: Completion, length: int, stop: str) -> Completion:
    """Return the answer that a server would have given, had it stopped after so much text."""
    parts: list[AnswerPart] = []
    left = length
    for part in completion.parts:
        if isinstance(part, Text) and len(part.text) > left:
            parts += [Text(part.text[:left])] if left else []  # its opaque data has the rest too
            break
        left -= len(part.text) if isinstance(part, Text) else 0
        parts.append(part)
    logprobs, left = [], length
    for token in completion.logprobs:
        if left > 0:
            logprobs.append(token)
        left -= len(token.token)
    has_calls = any(isinstance(part, ToolCall) for part in parts)
    return Completion(
        FinishReason.TOOL_CALLS if has_calls else FinishReason.STOP,
        parts,
        usage=completion.usage,
        timing=completion.timing,
        logprobs=logprobs,
        id=completion.id,
        model=completion.model,
        request_id=completion.request_id,
        raw_finish="stop_sequence",
        repairs=completion.repairs,
        extra={"stop_sequence": stop},
        headers=completion.headers,
    )
