"""An item of the output: what its deltas brought, and what its finished form adds to that."""

from .._counts import read_logprobs
from .._draft import Call, Draft, Run, Slot
from .._errors import Error
from .._json import Object, field, keep, mend, objects

# For each channel of deltas: the type of item that has it.
CHANNELS = {
    "output_text": "message",
    "refusal": "message",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "function_call_arguments": "function_call",
}
_SOURCES = {"reasoning_summary_text": "summary", "reasoning_text": "reasoning_text"}


def ids_of(item: Object) -> set[str]:
    """Return the names that deltas may know an item by: llama.cpp uses a call's `call_id`."""
    return {id for key in ("id", "call_id") if (id := field(item, key, str))}


class Item:
    def __init__(self, kind: str, draft: Draft) -> None:
        self.kind = kind
        self.ids: set[str] = set()
        self.is_done = self.is_cut = self.has_refusal = self.has_logprobs = False
        self._draft = draft
        self.streamed: dict[str, list[str]] = {}  # by channel, as it came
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

    def name(self, item: Object) -> None:
        """Take a call's id and name from its item, if it has none yet."""
        if isinstance(call := self.slot, Call):
            id, name = field(item, "call_id", str), field(item, "name", str)
            self._draft.add_to_call(call, "", None if call.id else id, None if call.names else name)

    def finish(self, item: Object) -> None:
        """Read the finished item. It is what goes back, and has what came in no delta."""
        kept = keep(item)
        self.is_done = True
        self.is_cut = item.get("status") == "incomplete" and self.kind in CHANNELS.values()
        if isinstance(call := self.slot, Call):
            arguments = field(item, "arguments", str) or ""
            self.name(item)
            if not self._catch_up("function_call_arguments", arguments):
                call.pieces, call.half = [mend(arguments)], ""
            kept = {k: v for k, v in kept.items() if k not in ("call_id", "name", "arguments")}
        elif self.kind == "message":
            self._finish_message(objects(item, "content"))
        elif self.kind == "reasoning":
            texts = _join(objects(item, "summary"), "text"), _join(objects(item, "content"), "text")
            # Servers stream on one channel what they finish under the other.
            unseen = [pair for pair in zip(_SOURCES, texts, strict=True) if not self._has(pair[1])]
            for channel, text in unseen:
                self._catch_up(channel, text)
        self.slot.opaque = kept

    def _finish_message(self, content: list[Object]) -> None:
        texts = {"output_text": _join(content, "text"), "refusal": _join(content, "refusal")}
        if not self.has_logprobs:
            for part in content:
                self._draft.logprobs += read_logprobs(part, "logprobs")
        for channel, text in texts.items():
            if text and not self._has(text) and not self._catch_up(channel, text):
                raise Error("protocol", "the deltas do not add up to the finished message")

    def _has(self, text: str) -> bool:
        """Say whether `text` came in deltas, white space aside."""
        streamed = [mend("".join(pieces)) for pieces in self.streamed.values()] if text else []
        return text in streamed or _squeeze(mend(text)) in map(_squeeze, streamed)

    def _catch_up(self, channel: str, whole: str) -> bool:
        """Deliver the end of `whole` that no delta brought. Say whether the deltas agree."""
        streamed, whole = mend("".join(self.streamed.get(channel, ()))), mend(whole)
        if len(whole) > len(streamed) and whole.startswith(streamed):
            self.add(channel, whole[len(streamed) :])
            return True
        return whole in ("", streamed)


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _join(parts: list[Object], key: str) -> str:
    return "".join(field(part, key, str) or "" for part in parts)
