"""From deltas to the answer that they add up to, and back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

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


def add_up(events: Iterable[Event], usage: Usage | None) -> Partial:
    text, reasoning = [], []
    calls: defaultdict[int, list[ToolCallDelta]] = defaultdict(list)
    for event in events:
        if isinstance(event, TextDelta):
            text.append(event.text)
        elif isinstance(event, ReasoningDelta):
            reasoning.append(event.text)
        elif isinstance(event, ToolCallDelta):
            calls[event.index].append(event)
        elif isinstance(event, Completed):
            usage = event.completion.usage
    return Partial(
        text="".join(text),
        reasoning="".join(reasoning),
        cut_calls=tuple(_call_so_far(calls[index]) for index in sorted(calls)),
        usage=usage,
    )


def _call_so_far(pieces: list[ToolCallDelta]) -> CutCall:
    return CutCall(
        next((piece.id for piece in reversed(pieces) if piece.id), None),
        "".join(piece.name or "" for piece in pieces) or None,
        "".join(piece.arguments for piece in pieces),
    )


def events_of(completion: Completion) -> Iterator[Event]:
    """Yield an answer as a server would have streamed it, with one delta for each part."""
    indexes = count()
    for part in completion.parts:
        if isinstance(part, ToolCall):
            yield ToolCallDelta(next(indexes), part.id, part.name, part.arguments)
            continue
        if isinstance(part, Text) and part.text:
            yield TextDelta(part.text)
        elif isinstance(part, Reasoning) and part.text:
            yield ReasoningDelta(part.text, part.source)
        yield PartCompleted(part)
    for call in completion.cut_calls:
        yield ToolCallDelta(next(indexes), call.id, call.name, call.arguments)
    yield Completed(completion)
