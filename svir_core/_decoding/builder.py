"""An answer while it arrives. Every protocol's decoder writes into one, and it makes the deltas."""

from dataclasses import dataclass, field
from typing import Any

from .._values.answer import ReasoningDelta, TextDelta, TokenLogprob, ToolCallDelta, Usage
from .._values.errors import CutCall, Error, Partial
from .._values.jsontext import Object, mend
from .._values.repairs import REFUSALS, Repair
from .think import Think, ThinkSplitter


@dataclass(eq=False, slots=True)
class Slot:
    """A place among the answer's parts. A bare one becomes an `Opaque` part."""

    order: float
    opaque: Object | None = None


@dataclass(eq=False, slots=True)
class Run(Slot):
    """Text, or reasoning if it has a source."""

    source: str | None = None
    pieces: list[str] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Call(Slot):
    index: int = 0
    id: str | None = None
    names: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    half: str = ""

    def as_cut(self) -> CutCall:
        return CutCall(self.id, "".join(self.names) or None, "".join(self.pieces))


def _join_halves(held: str, text: str) -> tuple[str, str]:
    """Return the text that can be delivered, and the first half of a surrogate pair to hold."""
    text = held + text
    if "\ud800" <= text[-1:] <= "\udbff":
        return mend(text[:-1]), text[-1]
    return mend(text), ""


class Draft:
    def __init__(self, strict: bool, think: Think, max_calls: int) -> None:
        self.strict = strict
        self.max_calls = max_calls
        self.events: list[Any] = []  # deltas that have not been handed out
        self.slots: list[Slot] = []
        self.calls: list[Call] = []
        self.repairs: dict[Repair, None] = {}  # a set in order of arrival
        self.id: str | None = None
        self.model: str | None = None
        self.created: object = None
        self.usage: Usage | None = None
        self.output_tokens: int | None = None  # known even where `usage` lacks its other count
        self.logprobs: list[TokenLogprob] = []
        self.extra: Object = {}
        self._think = ThinkSplitter(think)
        self._text_run: Run | None = None  # the latest of each kind that was written to
        self._reasoning_run: Run | None = None
        self._block: Run | None = None  # where text that is held back belongs
        self._text_half = self._reasoning_half = ""

    def repair(self, repair: Repair) -> None:
        """Note that the server left its protocol. In strict mode that is the end."""
        if not self.strict:
            self.repairs[repair] = None
        elif repair in REFUSALS:
            kind, detail = REFUSALS[repair]
            raise Error(kind, f"{detail}, which strict mode refuses (see the repair {repair})")

    def begin_opaque(self, data: Object) -> Slot:
        self.slots.append(slot := Slot(len(self.slots), data))
        return slot

    def begin_run(self, source: str | None = None) -> Run:
        self.slots.append(run := Run(len(self.slots), source=source))
        return run

    def begin_call(self, index: int | None = None) -> Call:
        index = len(self.calls) if index is None else index
        self.check_call_index(index)
        self._write_text(self._think.release_space())  # it came before the call
        call = Call(len(self.slots), index=index)
        self.slots.append(call)
        self.calls.append(call)
        return call

    def check_call_index(self, index: int) -> None:
        if index >= self.max_calls:
            raise Error(
                "response_limit",
                f"the answer has more than {self.max_calls} calls; raise Limits.tool_calls to "
                "read it",
            )

    def add_text(self, block: Run | None, text: str) -> None:
        """Add text to a block, or at the end of the answer where the protocol has no blocks."""
        if block is not self._block:
            self._release_text()
            self._block = block
        if self._text_half or not text.isascii():
            text, self._text_half = _join_halves(self._text_half, text)
        if self._think.is_active:
            for is_reasoning, piece in self._think.feed(text):
                self._write(is_reasoning, piece)
        else:
            self._write_text(text)

    def add_refusal(self, block: Run | None, text: str) -> None:
        if self._think.is_active:
            self._release_text()
            self._think = ThinkSplitter("keep")
        self.add_text(block, text)

    def add_reasoning(self, block: Run | None, source: str, text: str) -> None:
        if self._reasoning_half or not text.isascii():
            text, self._reasoning_half = _join_halves(self._reasoning_half, text)
            block = block or self._last_run(source)
            self._reasoning_run = self._follow(self._reasoning_run, block)
        self._write_reasoning(block, source, text)

    def open_run(self, delta: TextDelta | ReasoningDelta) -> Run | None:
        """Return the run of the delta just made, if more such text would go there as it is."""
        if isinstance(delta, TextDelta):
            return None if self._text_half or self._think.is_active else self._text_run
        return None if self._reasoning_half or delta.source == "think" else self._reasoning_run

    def add_to_call(
        self, call: Call, arguments: str, id: str | None = None, name: str | None = None
    ) -> None:
        """Add what is new of a call."""
        if call.half or not arguments.isascii():
            arguments, call.half = _join_halves(call.half, arguments)
        if id:
            call.id = id = mend(id)
        if name:
            call.names.append(name := mend(name))
        if arguments:
            call.pieces.append(arguments)
        if id or name or arguments:
            self.events.append(ToolCallDelta(call.index, id, name, arguments))

    def release(self) -> None:
        """Deliver all that is held back, since nothing will follow."""
        self._release_text()
        if (run := self._reasoning_run) and run.source:
            self._write_reasoning(run, run.source, mend(self._reasoning_half))
        self._reasoning_half = ""
        for call in self.calls:
            half, call.half = call.half, ""
            self.add_to_call(call, mend(half))

    def partial(self) -> Partial:
        runs = [slot for slot in self.in_order() if isinstance(slot, Run)]
        return Partial(
            text="".join(piece for run in runs if not run.source for piece in run.pieces),
            reasoning="".join(piece for run in runs if run.source for piece in run.pieces),
            cut_calls=tuple(call.as_cut() for call in sorted(self.calls, key=lambda c: c.index)),
        )

    def in_order(self) -> list[Slot]:
        return sorted(self.slots, key=lambda slot: slot.order)

    def _release_text(self) -> None:
        is_reasoning, text = self._think.release()
        text, self._text_half = text + mend(self._text_half), ""
        self._write(is_reasoning, text)

    def _write(self, is_reasoning: bool, text: str) -> None:
        if is_reasoning:
            self._write_reasoning(None, "think", text)
        else:
            self._write_text(text)

    def _write_text(self, text: str) -> None:
        if text:
            run = self._block or self._last_run(None)
            if run is not self._text_run:
                self._text_run = self._follow(self._text_run, run)
            run.pieces.append(text)
            self.events.append(TextDelta(text))

    def _write_reasoning(self, block: Run | None, source: str, text: str) -> None:
        if text:
            run = block or self._last_run(source)
            if run is not self._reasoning_run:
                self._reasoning_run = self._follow(self._reasoning_run, run)
            run.pieces.append(text)
            self.events.append(ReasoningDelta(text, source))

    def _last_run(self, source: str | None) -> Run:
        """Return the run at the end of the answer if it has this source, else a new one."""
        last = self.slots[-1] if self.slots else None
        if isinstance(last, Run) and last.source == source:
            return last
        run = self.begin_run(source)
        if isinstance(last, Run) and last is self._block and not last.pieces:
            run.order = last.order - 0.25  # a span that opens a block stands before its text
        return run

    @staticmethod
    def _follow(previous: Run | None, run: Run) -> Run:
        if previous and run.order < previous.order:
            # The deltas would then add up to another text than the parts do.
            raise Error("protocol", "two blocks of one kind came mixed or out of order")
        return run
