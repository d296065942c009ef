"""Gemini's counts of tokens, which come with every event."""

from .._building.builder import AnswerBuilder
from .._building.counts import is_senseless, make_usage
from .._values.jsontext import Object, field
from .._values.repairs import Repair

# Those that grow from event to event.
RUNNING_COUNTS = ("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount", "tokenCount")

_COUNTS = (
    *("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount"),
    *("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"),
)


class UsageReader:
    """Reads usage lazily, because every event has one and only the last with counts matters."""

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._pending: Object | None = None

    def note(self, event: Object) -> None:
        raw = field(event, "usageMetadata", dict)
        if raw and type(total := raw.get("totalTokenCount")) is int and total >= 0:
            self._pending = raw
        elif raw and not raw.keys().isdisjoint(_COUNTS):
            self.read_pending()  # this one may lack the input
            self._read(raw)

    def read_pending(self) -> None:
        if self._pending:
            self._read(self._pending)
            self._pending = None

    def _read(self, raw: Object) -> None:
        """Convert `usageMetadata`, in which any count may be absent."""
        answer = self._answer
        given = [*map(raw.get, _COUNTS)]
        counts = [count if type(count) is int and count >= 0 else None for count in given]
        prompt, tool_use, cached, text, thoughts, total = counts
        if counts != given and not answer.strict:
            answer.repair(Repair.SENSELESS_COUNT)
            if is_senseless(raw, "candidatesTokenCount") and prompt and total:
                text = max(total - prompt - (tool_use or 0) - (thoughts or 0), 0)
        if counts.count(None) == len(counts):
            return
        answer.output_tokens = output = (text or 0) + (thoughts or 0)
        if prompt is not None:
            input = prompt + (tool_use or 0)
        elif total is not None:
            input = max(total - output, cached or 0)
        elif answer.usage:
            input = answer.usage.input
        else:
            return
        answer.usage = make_usage(input, output, total, thoughts, cached, None, raw)
