"""An item of the output: what its deltas brought, and what its finished form adds to that."""

from .._decoding.builder import Call, Draft, Run, Slot
from .._decoding.calls import canonical, read_arguments
from .._decoding.counts import read_logprobs
from .._values.errors import Error
from .._values.jsontext import Object, field, keep, mend, objects, parse

# For each channel of deltas: the type of item that has it.
CHANNELS = {
    "output_text": "message",
    "refusal": "message",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "function_call_arguments": "function_call",
}
# Where an item has the text of each channel but a call's: its list of parts, and their key.
_PLACES = {
    "output_text": ("content", "text"),
    "refusal": ("content", "refusal"),
    "reasoning_summary_text": ("summary", "text"),
    "reasoning_text": ("content", "text"),
}
_SOURCES = {"reasoning_summary_text": "summary", "reasoning_text": "reasoning_text"}


def ids_of(item: Object) -> list[str]:
    """Return the names that deltas may know an item by, the surest first."""
    return [id for key in ("call_id", "id") if (id := field(item, key, str))]


class Item:
    def __init__(self, kind: str, draft: Draft) -> None:
        self.kind = kind
        self.index: int | None = None
        self.ids: set[str] = set()
        self.is_done = self.is_cut = self.has_refusal = self.has_logprobs = False
        self._draft = draft
        self.streamed: dict[str, list[str]] = {}  # by channel, as it came
        self._opening: dict[str, str] = {}
        self._repeated: set[str] = set()
        self.slot: Slot
        if kind == "function_call":
            self.slot = draft.begin_call()
        elif kind in ("message", "reasoning"):
            self.slot = draft.begin_run("summary" if kind == "reasoning" else None)
        else:
            self.slot = draft.begin_opaque({})

    def add(self, channel: str, text: str) -> None:
        self.streamed.setdefault(channel, []).append(text)
        slot = self.slot
        if isinstance(slot, Call):
            self._draft.add_to_call(slot, text)
        elif isinstance(slot, Run) and channel == "output_text":
            self._draft.add_text(slot, text)
        elif isinstance(slot, Run) and channel == "refusal":
            self.has_refusal = True
            self._draft.add_refusal(slot, text)
        elif isinstance(slot, Run):
            slot.source = slot.source if slot.pieces else _SOURCES[channel]
            self._draft.add_reasoning(slot, _SOURCES[channel], text)

    def open(self, item: Object) -> None:
        """Read the item as it is added."""
        self._name(item)
        self._opening = self._texts(item)

    def read_whole(self, channel: str, text: str) -> None:
        """Read the event that repeats a part's text. Only the first can be held to the deltas."""
        if channel not in self._repeated and not self.is_done:
            self._repeated.add(channel)
            self._catch_up(channel, text)

    def finish(self, item: Object) -> None:
        """Read the finished item. It is what goes back, and has what came in no delta."""
        kept = keep(item)
        self.is_done = True
        self.is_cut = item.get("status") == "incomplete" and self.kind in CHANNELS.values()
        self._name(item)
        if self.kind == "message" and not self.has_logprobs:
            for part in objects(item, "content"):
                self._draft.logprobs += read_logprobs(part, "logprobs")
        for channel, text in self._texts(item).items():
            if not self._has(text) and not self._catch_up(channel, text):
                self._reconcile(text)
        if isinstance(self.slot, Call):
            kept = {k: v for k, v in kept.items() if k not in ("call_id", "name", "arguments")}
        self.slot.opaque = kept
        self.end()

    def end(self) -> None:
        """What the item had when it was added counts if nothing else came."""
        if not self.streamed:
            for channel, text in self._opening.items():
                self._catch_up(channel, text)

    def _name(self, item: Object) -> None:
        if isinstance(call := self.slot, Call):
            id, name = field(item, "call_id", str), field(item, "name", str)
            self._draft.add_to_call(call, "", None if call.id else id, None if call.names else name)

    def _texts(self, item: Object) -> dict[str, str]:
        """Return what the item says on each of its channels."""
        if self.kind == "function_call":
            return {"function_call_arguments": read_arguments(item, self._draft)}
        places = {c: place for c, place in _PLACES.items() if CHANNELS[c] == self.kind}
        return {
            channel: "".join(field(part, key, str) or "" for part in objects(item, parts))
            for channel, (parts, key) in places.items()
        }

    def _has(self, text: str) -> bool:
        """Say whether `text` came in deltas, on any channel: some servers finish on another."""
        # They also trim a finished text, and put white space between the parts of reasoning.
        bare = _squeeze if self.kind == "reasoning" else str.strip
        streamed = (bare(mend("".join(pieces))) for pieces in self.streamed.values())
        return not text or bare(mend(text)) in streamed

    def _catch_up(self, channel: str, whole: str) -> bool:
        """Deliver the end of `whole` that no delta brought. Say whether the deltas agree."""
        streamed, whole = mend("".join(self.streamed.get(channel, ()))), mend(whole)
        if len(whole) > len(streamed) and whole.startswith(streamed):
            self.add(channel, whole[len(streamed) :])
            return True
        return whole in ("", streamed)

    def _reconcile(self, finished: str) -> None:
        """The deltas disagree with the finished item. It wins over half a call's arguments."""
        if isinstance(call := self.slot, Call):
            streamed, finished = "".join(call.pieces), mend(finished)
            if parse(streamed) and canonical(streamed) != canonical(finished):
                raise Error("protocol", "the deltas and the finished call have other arguments")
            call.pieces, call.half = [finished], ""
        elif self.kind == "message":
            raise Error("protocol", "the deltas do not add up to the finished message")


def _squeeze(text: str) -> str:
    return "".join(text.split())
