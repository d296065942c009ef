"""One output item, which combines the streamed deltas with the item's finished form.

A *channel* is one kind of delta, such as `output_text`. The item records what arrived on each. When
the finished item has more text than the deltas did, the missing end is delivered as one more delta.
When the two disagree, `_reconcile` decides what to do.
"""

from functools import partial

from .._building.builder import AnswerBuilder, Append
from .._building.calls import canonical, read_arguments
from .._building.counts import read_logprobs
from .._building.pending import PendingCall, PendingPart, PendingText
from .._building.repeated_reasoning import RepeatedReasoning
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, parse, safe_copy, well_formed, without

# For each channel of deltas: the type of item that has it.
CHANNELS = {
    "output_text": "message",
    "refusal": "message",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "function_call_arguments": "function_call",
}
# Where a finished item has its text: the channel, the item's list of parts, and a part's key.
_PLACES = {
    "message": (("output_text", "content", "text"), ("refusal", "content", "refusal")),
    "reasoning": (
        ("reasoning_summary_text", "summary", "text"),
        ("reasoning_text", "content", "text"),
    ),
}
_SOURCES = {"reasoning_summary_text": "summary", "reasoning_text": "reasoning_text"}


def ids_of(item: Object) -> list[str]:
    """Return the ids by which deltas may refer to an item, the most reliable first."""
    call_id, id = field(item, "call_id", str), field(item, "id", str)
    return [*filter(None, (call_id, id))]


class Item:
    index: int | None = None
    is_done = is_cut = has_refusal = has_logprobs = False
    _summary_index: int | None = None  # of the summary that was last added to
    _opening: Object | None = None  # the item as it was added
    _ciphertext: object = None  # its `encrypted_content` then, which may be incomplete

    def __init__(self, kind: str, answer: AnswerBuilder, is_stored: bool) -> None:
        self.kind = kind
        self.ids: set[str] = set()
        self._answer = answer
        self._is_stored = is_stored  # if so, its id is enough to refer to it
        self._streamed: dict[str, list[str]] = {}  # by channel, as it came
        self._restated: set[str] = set()
        self._repeated_reasoning = RepeatedReasoning()
        self.part: PendingPart
        if kind == "function_call":
            self.part = answer.begin_call()
        elif kind in ("message", "reasoning"):
            self.part = answer.begin_text("summary" if kind == "reasoning" else None)
        else:
            self.part = answer.begin_opaque({})

    def add(self, channel: str, text: str, summary_index: int | None = None) -> bool:
        """Add a delta. Say whether it went to the builder, and was not held back."""
        self._streamed.setdefault(channel, []).append(text)
        part = self.part
        if isinstance(part, PendingCall):
            self._answer.add_to_call(part, text)
        elif isinstance(part, PendingText) and channel == "output_text":
            self._answer.add_text(part, text)
        elif isinstance(part, PendingText) and channel == "refusal":
            self.has_refusal = True
            self._answer.add_refusal(part, text)
        elif isinstance(part, PendingText):
            source = _SOURCES[channel]
            if self._repeated_reasoning.holds(source, text, is_summary=source == "summary"):
                return False
            part.source = part.source if part.pieces else source
            if source == "summary" and (summary_index or 0) != self._summary_index:
                self._summary_index = summary_index or 0
                if not self._answer.is_relayed:  # a caller on this protocol gets them apart
                    self._answer.separate_reasoning(part, source, text)
            self._answer.add_reasoning(part, source, text)
        return True

    def release(self) -> None:
        """Deliver the reasoning that is held back, unless it only repeats the rest."""
        if self._repeated_reasoning.held and isinstance(part := self.part, PendingText):
            for source, text in self._repeated_reasoning.release("".join(part.pieces)):
                self._answer.add_reasoning(part, source, text)

    def appender(self, channel: str) -> Append:
        """Return a quicker `add` for the channel that was just added to."""
        answer, part, streamed = self._answer, self.part, self._streamed[channel]
        if isinstance(part, PendingCall):
            return answer.call_appender(part, streamed)
        if not isinstance(part, PendingText) or channel == "refusal":
            return partial(self.add, channel)
        if channel == "output_text":
            return answer.text_appender(part, streamed)
        return answer.reasoning_appender(part, _SOURCES[channel], streamed)

    def open(self, item: Object) -> None:
        """Read the item as it is added."""
        self._read_id_and_name(item)
        self._opening = item
        self._answer.is_commentary = item.get("phase") == "commentary"
        self._ciphertext = item.get("encrypted_content")

    def read_restatement(self, channel: str, text: str) -> None:
        """Read the event that repeats the text of one of the item's parts.

        The deltas are kept for the item as a whole, so only its first part can be compared.
        """
        if channel not in self._restated and not self.is_done:
            self._restated.add(channel)
            self._catch_up(channel, [text])

    def finish(self, item: Object) -> None:
        """Read the finished item, deliver what the deltas lacked, and keep it to send back."""
        kept: Object = safe_copy(item)
        self.is_done = True
        self._read_id_and_name(item)
        self._read_logprobs(item)
        for channel, texts in self._texts(item).items():
            text = "".join(texts)
            if not (self._was_streamed(text) or self._catch_up(channel, texts)):
                self._reconcile(text)
        if isinstance(self.part, PendingCall):
            kept = without(kept, ("call_id", "name", "arguments"))
        elif self.kind == "reasoning" and not kept.get("encrypted_content"):
            if self._ciphertext:
                kept = kept | {"encrypted_content": safe_copy(self._ciphertext)}
            elif self._is_stored:
                kept = kept | {"stored": True}  # tells the encoder that the id alone may go back
        self.part.opaque = kept
        self._read_status(item)
        self.end()

    def read_in_last_event(self, item: Object) -> None:
        """Read the finished item once more, as the last event has it."""
        self._read_status(item)
        self._read_logprobs(item)
        kept, ciphertext = self.part.opaque or {}, item.get("encrypted_content")
        if ciphertext and kept.get("encrypted_content") in (None, "", self._ciphertext):
            self.part.opaque = kept = kept | {"encrypted_content": safe_copy(ciphertext)}
            kept.pop("stored", None)

    def _read_logprobs(self, item: Object) -> None:
        """Read them unless they came earlier, with the deltas or with the finished item."""
        if self.kind == "message" and not self.has_logprobs:
            for content in objects(item, "content"):
                self._answer.logprobs += (found := read_logprobs(content, "logprobs"))
                self.has_logprobs |= bool(found)

    def _read_status(self, item: Object) -> None:
        if item.get("status") in ("incomplete", "failed", "cancelled"):
            self.is_cut = self.kind in CHANNELS.values()

    def end(self) -> None:
        """End the item. If nothing was streamed, use the content that it was added with."""
        if self._opening and not self._streamed:
            for channel, texts in self._texts(self._opening).items():
                self._catch_up(channel, texts)
        self.release()

    def _read_id_and_name(self, item: Object) -> None:
        if isinstance(call := self.part, PendingCall):
            id, name = field(item, "call_id", str), field(item, "name", str)
            id, name = None if call.id else id, None if call.names else name
            if id or name:
                self._answer.add_to_call(call, "", id, name)

    def _texts(self, item: Object) -> dict[str, list[str]]:
        """Return what the item says on each of its channels, as a text for each part."""
        if self.kind == "function_call":
            return {"function_call_arguments": [read_arguments(item, self._answer)]}
        return {
            channel: [field(part, key, str) or "" for part in objects(item, parts)]
            for channel, parts, key in _PLACES.get(self.kind, ())
            if item.get(parts) is not None
        }

    def _was_streamed(self, text: str) -> bool:
        """Say whether `text` came in deltas, on any channel: some servers finish on another."""
        if not text or text in map("".join, self._streamed.values()):
            return True
        # They also trim a finished text, and put white space between the parts of reasoning.
        bare = _squeeze if self.kind == "reasoning" else str.strip
        streamed = (bare(well_formed("".join(pieces))) for pieces in self._streamed.values())
        return bare(well_formed(text)) in streamed

    def _catch_up(self, channel: str, texts: list[str]) -> bool:
        """Deliver the end of `texts` that the deltas lacked. Return False if they disagree."""
        streamed = "".join(self._streamed.get(channel, ()))
        if "".join(texts) in ("", streamed):
            return True
        streamed, texts = well_formed(streamed), [*map(well_formed, texts)]
        if not "".join(texts).startswith(streamed):
            return False
        delivered = len(streamed)
        for index, text in enumerate(texts):
            if missing := text[delivered:]:
                self.add(channel, missing, self._summary_index if delivered else index)
            delivered = max(0, delivered - len(text))
        return True

    def _reconcile(self, finished: str) -> None:
        """Handle deltas that disagree with the finished item.

        For a message that is an error, because the caller has already seen other text. For a tool
        call, the finished arguments replace incomplete ones, but two different complete values are
        an error. Reasoning stays as it was streamed.
        """
        if isinstance(call := self.part, PendingCall):
            streamed, finished = "".join(call.pieces), well_formed(finished)
            if canonical(finished) == "{}":
                return  # an empty restatement says nothing
            if parse(streamed) and canonical(streamed) != canonical(finished):
                raise Error("protocol", "a tool call's streamed and final arguments differ")
            call.pieces, call.half = [finished], ""
        elif self.kind == "message":
            raise Error("protocol", "the deltas do not add up to the finished message")


def _squeeze(text: str) -> str:
    return "".join(text.split())
