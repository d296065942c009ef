"""Collects the parts of an answer, and makes the events that the caller receives.

An answer is a list of parts: text, reasoning, tool calls, images and opaque data. A reader begins a
part, adds to it and closes it. Each addition is stored in the part and also queued as a delta, so
that the deltas add up to the final `Completion`. Three things complicate this.

1. Some parts are implied. Chat Completions has no events that begin or end a part, so its reader
   passes `part=None`, and the builder begins a part whenever the kind of content changes. A
   `<think>` span gets an implied reasoning part in the same way. An implied part ends when content
   goes to a later part.
2. Some text is held back. A delta may end in "<thi", which could be the start of a tag, or in the
   first half of a UTF-16 surrogate pair. Only the next delta can settle that. `_text_owner`
   remembers which part the held text belongs to. The text is released when text arrives for another
   part, and when the answer ends or fails, so none is lost.
3. Finished parts are announced in order, if the caller asked for `PartCompleted` events. A closed
   part waits until all parts before it have closed and none of its own text is held back. Otherwise
   its announcement could lack its last characters.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias

from .._values.answer import (
    Completed,
    Completion,
    ReasoningDelta,
    TextDelta,
    TokenLogprob,
    ToolCallDelta,
)
from .._values.errors import Error, Partial
from .._values.jsontext import Object, field, well_formed
from .._values.parts import Image
from .._values.repairs import STRICT_ERRORS, Repair
from .._values.usage import Usage
from .pending import Announcer, PendingCall, PendingImage, PendingPart, PendingText, Position
from .think import Think, ThinkSplitter

Append: TypeAlias = Callable[[str], object]

_POSITION, _INDEX = attrgetter("position"), attrgetter("index")


def _draft_of(frozen: type) -> Any:
    """Return a subclass whose instances start empty and can be assigned to.

    A delta is made for every token, so speed matters here. Filling in a draft and then setting its
    `__class__` takes a fifth of the time of the constructor, whose checks are only needed for
    values that users make. The `_provenance` is always set, since an empty slot is slow to read.
    """
    plain = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    return type(f"{frozen.__name__}Draft", (frozen,), {"__slots__": (), **plain})


_TextDraft, _ReasoningDraft, _CallDraft = map(_draft_of, (TextDelta, ReasoningDelta, ToolCallDelta))


class AnswerBuilder:
    """Holds the parts so far. Passing `part=None` adds to an implied part at the end."""

    def __init__(
        self, protocol: str, strict: bool, think: Think, max_calls: int, announces: bool
    ) -> None:
        self.protocol = protocol
        self.strict = strict
        self.max_calls = max_calls
        self.expects_call_ids = True  # false for protocols whose tool calls need no id
        self.is_relayed = False  # whether it goes on to a caller of the same protocol
        self.is_commentary = False  # whether the server has marked the current text so
        self.is_signed_late = False  # whether a signature has come that no event will announce
        self.events: list[Any] = []  # not yet handed to the caller
        self.parts: list[PendingPart] = []  # in the order in which they began
        self.calls: list[PendingCall] = []
        self.repairs: dict[Repair, None] = {}  # a set that keeps its order
        self.id: str | None = None
        self.model: str | None = None
        self.created: object = None
        self.usage: Usage | None = None
        self.output_tokens: int | None = None  # known even where `usage` lacks its other count
        self.logprobs: list[TokenLogprob] = []
        self.extra: Object = {}
        self._announcer = Announcer(protocol) if announces else None
        self._think = ThinkSplitter(think)
        # The open implied part, if there is one. See the module's docstring.
        self._implied: PendingText | None = None
        self._text_owner: PendingText | None = None  # the part that held-back text belongs to
        self._last_text: PendingText | None = None
        self._last_reasoning: PendingText | None = None
        # The first half of a surrogate pair, held until the second half arrives.
        self._text_half = self._reasoning_half = ""

    def repair(self, repair: Repair) -> None:
        """Record that the server deviated from its protocol. In strict mode this may raise."""
        if not self.strict:
            self.repairs[repair] = None
        elif repair in STRICT_ERRORS:
            kind, detail = STRICT_ERRORS[repair]
            raise Error(kind, f"{detail}, which strict mode refuses (see the repair {repair})")

    def identify(self, source: Object, id_key: str = "id", model_key: str = "model") -> bool:
        """Keep the first id and model seen, and say whether `source` has different ones."""
        if source.get(id_key) == self.id and source.get(model_key) == self.model:
            return False
        id = well_formed(field(source, id_key, str) or "")
        model = well_formed(field(source, model_key, str) or "")
        self.id = self.id or id or None
        self.model = self.model or model or None
        return id not in ("", self.id) or model not in ("", self.model)

    # Beginning a part.

    def begin_opaque(self, data: Object) -> PendingPart:
        part = PendingPart(self._next_position())
        part.opaque = data
        self._begin(part)
        return part

    def add_image(self, image: Image) -> None:
        self._release_space()
        self._begin(part := PendingImage(self._next_position(), image))
        self.close(part)

    def begin_text(self, source: str | None = None) -> PendingText:
        """Begin text, or reasoning from this `source`."""
        self._begin(part := PendingText(self._next_position(), source))
        return part

    def begin_call(self, index: int | None = None) -> PendingCall:
        index = len(self.calls) if index is None else index
        self.check_call_index(index)
        self._release_space()
        self._begin(call := PendingCall(self._next_position(), index))
        self.calls.append(call)
        return call

    def check_call_index(self, index: int) -> None:
        if index >= self.max_calls:
            raise Error(
                "response_limit",
                f"the answer has more than {self.max_calls} tool calls; raise Limits.tool_calls to "
                "read it",
            )

    def _next_position(self) -> Position:
        return len(self.parts), 0

    def _begin(self, part: PendingPart) -> None:
        if self._implied:
            self._close_implied()
        part.part_id = len(self.parts)
        self.parts.append(part)
        if self._announcer:
            self._announcer.watch(part)

    # Ending a part. That matters only to a caller who asked for `PartCompleted`.

    def close(self, part: PendingPart) -> None:
        """Note that a part has ended, and has its opaque data."""
        if not self._announcer:
            return
        part.is_closed = True
        if part is self._text_owner and not self._think.is_holding:
            self._close_implied()
        self._announce()

    def _close_implied(self) -> None:
        if self._implied:
            self._implied.is_closed, self._implied = True, None
            self._announce()

    def _announce(self) -> None:
        if self._announcer:
            is_holding = self._text_half or self._think.is_holding
            self.events += self._announcer.take_closed(self._text_owner if is_holding else None)

    # Adding to a part.

    def add_text(self, part: PendingText | None, text: str) -> None:
        if part is not self._text_owner:
            self._release_text()
            self._text_owner = part
            self._announce()
        if self._text_half or not text.isascii():
            text, self._text_half = _join_halves(self._text_half, text)
        if self._think.is_active:
            for is_reasoning, piece in self._think.feed(text):
                self._deliver(is_reasoning, piece)
        else:
            self._deliver_text(text)

    def add_refusal(self, part: PendingText | None, text: str) -> None:
        """Add the text of a refusal, in which `<think>` tags have no special meaning."""
        if self._think.is_active:
            self._release_text()
            self._think = ThinkSplitter("keep")
        self.add_text(part, text)

    def add_reasoning(self, part: PendingText | None, source: str, text: str) -> None:
        if self._reasoning_half or not text.isascii():
            text, self._reasoning_half = _join_halves(self._reasoning_half, text)
            part = part or self._part_at_end(source)
            self._last_reasoning = _in_order(self._last_reasoning, part)
        self._deliver_reasoning(part, source, text)

    def separate_reasoning(self, part: PendingText, source: str, next_text: str) -> None:
        """Put a blank line before a new summary, which would otherwise run on from the last."""
        if (last := self._last_reasoning) and last.pieces:
            ending = "".join(last.pieces[-2:])[-2:]
            newlines = len(ending) - len(ending.rstrip("\n"))
            newlines += len(next_text) - len(next_text.lstrip("\n"))
            self.add_reasoning(part, source, "\n" * (2 - newlines))

    def add_to_call(
        self, call: PendingCall, arguments: str, id: str | None = None, name: str | None = None
    ) -> None:
        """Add a fragment of a tool call: more arguments, its id, or more of its name."""
        if call.half or not arguments.isascii():
            arguments, call.half = _join_halves(call.half, arguments)
        if id:
            call.id = id = well_formed(id)
        if name:
            call.names.append(name := well_formed(name))
        if arguments:
            call.pieces.append(arguments)
        if id or name or arguments:
            delta = _CallDraft()
            delta.index = call.index
            delta.id = id
            delta.name = name
            delta.arguments = arguments
            delta._provenance, delta.__class__ = None, ToolCallDelta
            self.events.append(delta)

    # These methods return the function that the fast path runs for each token. It can skip the
    # checks above, because the fast path only passes non-empty, well-formed text. The function adds
    # to the part that was last added to, and is valid until the builder is next used. It also
    # appends to `copy`, for readers that keep their own list of the deltas.

    def text_appender(self, part: PendingText | None, copy: list[str] | None = None) -> Append:
        last = self._last_text
        if self._think.is_active or self._text_half or not last or not self._refers_to(part, last):
            return _copying(partial(self.add_text, part), copy)
        pieces, part_id = last.pieces, last.part_id

        def append(text: str) -> None:
            pieces.append(text)
            if copy is not None:
                copy.append(text)
            delta = _TextDraft()
            delta.text = text
            delta.part_id = part_id
            delta._provenance, delta.__class__ = None, TextDelta
            self.events.append(delta)

        return append

    def reasoning_appender(
        self, part: PendingText | None, source: str, copy: list[str] | None = None
    ) -> Append:
        last = self._last_reasoning
        if self._reasoning_half or not last or not self._refers_to(part, last):
            return _copying(partial(self.add_reasoning, part, source), copy)
        pieces, part_id = last.pieces, last.part_id

        def append(text: str) -> None:
            pieces.append(text)
            if copy is not None:
                copy.append(text)
            delta = _ReasoningDraft()
            delta.text = text
            delta.source = source
            delta.part_id = part_id
            delta._provenance, delta.__class__ = None, ReasoningDelta
            self.events.append(delta)

        return append

    def call_appender(self, call: PendingCall, copy: list[str] | None = None) -> Append:
        return _copying(partial(self.add_to_call, call), copy)

    def _refers_to(self, part: PendingText | None, other: PendingText) -> bool:
        """Say whether a method's argument `part`, which may be None, stands for `other`."""
        return (part or self.parts[-1]) is other

    # The end.

    def release(self) -> None:
        """Deliver all that is held back, since nothing will follow."""
        self._release_text()
        if self._reasoning_half and (part := self._last_reasoning) and part.source:
            self._deliver_reasoning(part, part.source, well_formed(self._reasoning_half))
        self._reasoning_half = ""
        for call in self.calls:
            if half := call.half:
                call.half = ""
                self.add_to_call(call, well_formed(half))

    def repeat_unclosed_think(self) -> None:
        """Deliver a `<think>` span that a finished answer never closed once more, as text.

        The model may only have been writing about the tag, and its answer would then be empty.
        """
        if span := self._think.unclosed_span:
            self.repair(Repair.UNCLOSED_THINK)
            self._begin(part := PendingText(self._next_position(), None))
            self._text_owner = part
            self._deliver_text(span)

    def complete(self, completion: Completion) -> None:
        if self._announcer:
            self.events += self._announcer.take_all()
        self.events.append(Completed(completion))

    def partial(self) -> Partial:
        texts = [part for part in self.sorted_parts() if isinstance(part, PendingText)]
        return Partial(
            text="".join(piece for part in texts if not part.source for piece in part.pieces),
            reasoning="".join(piece for part in texts if part.source for piece in part.pieces),
            cut_calls=tuple(call.as_cut() for call in self.sorted_calls()),
            usage=self.usage,
        )

    def last_reasoning(self) -> str:
        """Return the text of the last part that got reasoning."""
        return "".join(self._last_reasoning.pieces) if self._last_reasoning else ""

    def sorted_parts(self) -> list[PendingPart]:
        return sorted(self.parts, key=_POSITION)

    def sorted_calls(self) -> list[PendingCall]:
        return sorted(self.calls, key=_INDEX)

    # Making the deltas of text and reasoning.

    def _release_space(self) -> None:
        """Deliver white space that was held in case `<think>` followed, before a new part."""
        if self._think.is_active:
            self._deliver_text(self._think.release_space())

    def _release_text(self) -> None:
        if not (self._text_half or self._think.is_holding):
            return
        is_reasoning, text = self._think.release()
        text, self._text_half = text + well_formed(self._text_half), ""
        self._deliver(is_reasoning, text)

    def _deliver(self, is_reasoning: bool, text: str) -> None:
        if is_reasoning:
            self._deliver_reasoning(None, "think", text)
        else:
            self._deliver_text(text)

    def _deliver_text(self, text: str) -> None:
        if text:
            part = self._text_owner or self._part_at_end(None)
            if part is not self._last_text:
                self._last_text = _in_order(self._last_text, part)
                if part is not self._implied:
                    self._close_implied()
            part.pieces.append(text)
            delta = _TextDraft()
            delta.text = text
            delta.part_id = part.part_id
            delta._provenance, delta.__class__ = None, TextDelta
            self.events.append(delta)

    def _deliver_reasoning(self, part: PendingText | None, source: str, text: str) -> None:
        if text:
            part = part or self._part_at_end(source)
            if part is not self._last_reasoning:
                self._last_reasoning = _in_order(self._last_reasoning, part)
            part.pieces.append(text)
            delta = _ReasoningDraft()
            delta.text = text
            delta.source = source
            delta.part_id = part.part_id
            delta._provenance, delta.__class__ = None, ReasoningDelta
            self.events.append(delta)

    def _part_at_end(self, source: str | None) -> PendingText:
        """Return the last part if it has this source, else a new one."""
        last = self.parts[-1] if self.parts else None
        if isinstance(last, PendingText) and last.source == source:
            return last
        position = self._next_position()
        if isinstance(last, PendingText) and last is self._text_owner and not last.pieces:
            # A <think> span that opens a block of text comes before that block's own text.
            position = last.position[0], last.position[1] - 1
        self._begin(part := PendingText(position, source))
        self._implied = part
        return part


def _copying(append: Append, copy: list[str] | None) -> Append:
    if copy is None:
        return append

    def append_to_both(text: str) -> None:
        copy.append(text)
        append(text)

    return append_to_both


def _in_order(previous: PendingText | None, part: PendingText) -> PendingText:
    """Return `part`, or raise if it lies before the part that received the previous delta.

    Adding to an earlier part would make the joined deltas differ from the joined parts.
    """
    if previous and part.position < previous.position:
        raise Error("protocol", "two blocks of one kind came mixed or out of order")
    return part


def _join_halves(held: str, text: str) -> tuple[str, str]:
    """Return the text that can be delivered, and the first half of a surrogate pair to hold."""
    text = held + text
    if "\ud800" <= text[-1:] <= "\udbff":
        return well_formed(text[:-1]), text[-1]
    return well_formed(text), ""
