"""From deltas to the answer that they add up to, and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from svir_core import (
    Completed,
    Completion,
    CutCall,
    Event,
    PartCompleted,
    Partial,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)

DELTAS = TextDelta, ReasoningDelta, ToolCallDelta


class Tally:
    """What the events so far add up to. To ask after each event does not add them all again."""

    def __init__(self) -> None:
        self.count = 0
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, _Call] = defaultdict(_Call)
        self._usage: Usage | None = None

    def add(self, events: Sequence[Event]) -> Self:
        self.count += len(events)
        for event in events:
            if isinstance(event, TextDelta):
                self._text.append(event.text)
            elif isinstance(event, ReasoningDelta):
                self._reasoning.append(event.text)
            elif isinstance(event, ToolCallDelta):
                call = self._calls[event.index]
                call.id = event.id or call.id
                call.name.append(event.name or "")
                call.arguments.append(event.arguments)
            elif isinstance(event, Completed):
                self._usage = event.completion.usage
        return self

    def partial(self, usage: Usage | None) -> Partial:
        """`usage` is what is known of it before `Completed`."""
        calls = [self._calls[index] for index in sorted(self._calls)]
        return Partial(
            text=_join(self._text),
            reasoning=_join(self._reasoning),
            cut_calls=tuple(
                CutCall(c.id, _join(c.name) or None, _join(c.arguments)) for c in calls
            ),
            usage=self._usage or usage,
        )


@dataclass
class _Call:
    id: str | None = None
    name: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)


def _join(pieces: list[str]) -> str:
    pieces[:] = ["".join(pieces)]
    return pieces[0]


def add_up(events: Sequence[Event], usage: Usage | None) -> Partial:
    return Tally().add(events).partial(usage)


def events_of(completion: Completion) -> Iterator[Event]:
    """Yield an answer as a server would have streamed it, with one delta for each part."""
    calls = call_deltas(completion)
    for part_id, part in enumerate(completion.parts):
        if isinstance(part, ToolCall):
            yield next(calls)
            continue
        if isinstance(part, Text) and part.text:
            yield TextDelta(part.text, part_id=part_id)
        elif isinstance(part, Reasoning) and part.text:
            yield ReasoningDelta(part.text, part.source, part_id=part_id)
        yield PartCompleted(part, part_id=part_id)
    yield from calls
    yield Completed(completion)


def call_deltas(completion: Completion) -> Iterator[ToolCallDelta]:
    """Yield one delta for each whole tool call, and then for each that was cut."""
    calls: list[ToolCall | CutCall] = [*completion.calls, *completion.cut_calls]
    for index, call in enumerate(calls):
        yield ToolCallDelta(index, call.id, call.name, call.arguments)
