"""Matching deltas to the parts that they belong to, in events that anybody may have made.

A decoder labels each delta with a `part_id`, and announces each part's end with a `PartCompleted`.
A program that makes events need do neither: it may send plain deltas and then only `Completed`.
A `Writer` and a layer's stream accept both kinds, and this module is the one place that works out
which deltas were a part's.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._values.answer import Completion, ReasoningDelta, TextDelta
from .._values.parts import AnswerPart, Reasoning, Text, ToolCall
from .pending import Finished


class PartEnd(NamedTuple):
    """What the deltas had brought of a part that has now ended."""

    part_id: int
    streamed: str  # their text, which may be less than the part's
    is_aligned: bool  # False if the deltas with this id held more, or only the end, of the part


@dataclass(slots=True, eq=False)
class _Run:
    """Deltas of one kind that seem to belong to one part."""

    part_id: int
    label: int | None  # the id that the deltas came with
    pieces: list[str] = field(default_factory=list)
    is_split: bool = False  # an earlier part has taken the start of it


class OpenParts:
    """The parts whose deltas have begun, and whose end has not been announced."""

    def __init__(self) -> None:
        self._runs: dict[type, deque[_Run]] = {Text: deque(), Reasoning: deque()}
        self._latest: _Run | None = None
        self._next_id = 0
        self._ended: dict[type, int] = {}  # how many parts of each kind

    def add(self, delta: TextDelta | ReasoningDelta) -> int:
        """Record a delta, and return the id of its part.

        A delta without an id continues the delta before it, if that was of the same kind.
        """
        runs, label = self._runs[Text if isinstance(delta, TextDelta) else Reasoning], delta.part_id
        run = runs[-1] if runs else None
        if run and (label is None or run.label is None) and run is self._latest:
            run.label = label if run.label is None else run.label
        elif not run or label is None or label != run.label:
            runs.append(run := _Run(self._new_id(label), label))
        run.pieces.append(delta.text)
        self._latest = run
        return run.part_id

    def add_more(self, texts: list[str]) -> None:
        """Record the texts of deltas that follow the last one at once, with its kind and id."""
        assert self._latest
        self._latest.pieces += texts

    def end(self, part: Finished, label: int | None = None) -> PartEnd:
        """Record that a part has ended. Parts of one kind end in the order of their deltas."""
        self._ended[type(part)] = self._ended.get(type(part), 0) + 1
        wanted = len(part.text) if isinstance(part, Text | Reasoning) else 0
        if not wanted or not (runs := self._runs[type(part)]):
            return PartEnd(self._new_id(label), "", is_aligned=True)
        taken: list[str] = []
        while wanted and runs:
            text = "".join((run := runs[0]).pieces)
            taken.append(text[:wanted])
            if len(text) > wanted:
                run.pieces, run.is_split = [text[wanted:]], True
            else:
                runs.popleft()
            wanted -= len(taken[-1])
        return PartEnd(run.part_id, "".join(taken), len(taken) == 1 and not run.is_split)

    def has_open(self, kind: type[Text] | type[Reasoning]) -> bool:
        return bool(self._runs[kind])

    def has_streamed(self, part: Text | Reasoning) -> bool:
        """Say whether the oldest open deltas of the part's kind add up to exactly its text."""
        runs = self._runs[type(part)]
        return not part.text or (bool(runs) and "".join(runs[0].pieces) == part.text)

    def unannounced(self, completion: Completion) -> Iterator[AnswerPart]:
        """Yield the completion's parts, its tool calls among them, that have not yet ended."""
        ended = self._ended.copy()
        for part in completion.parts:
            if isinstance(part, ToolCall) or not ended.get(type(part)):
                yield part
            else:
                ended[type(part)] -= 1

    def _new_id(self, label: int | None) -> int:
        """Keep the id that an event came with, unless another part may already have it."""
        part_id = max(self._next_id, label or 0)
        self._next_id = part_id + 1
        return part_id
