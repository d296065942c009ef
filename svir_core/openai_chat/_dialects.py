"""Where servers' chunks leave the plain protocol, and how lenient mode reads them.

Each `draft.repair` raises in strict mode, unless strict mode has a plain reading.
"""

from .._decoding.builder import Draft
from .._values.errors import Error
from .._values.jsontext import Object, field, objects
from .._values.repairs import Repair


def content_parts(delta: Object, draft: Draft) -> list[tuple[str | None, str]]:
    """Read `content` that is a list of text and thinking parts."""
    draft.repair(Repair.CONTENT_PARTS)
    prose: list[tuple[str | None, str | None]] = []
    for part in objects(delta, "content"):
        if part.get("type") in ("text", None):
            prose.append((None, field(part, "text", str)))
        elif part["type"] == "thinking" and isinstance(part.get("thinking"), list):
            prose += [("thinking", field(p, "text", str)) for p in objects(part, "thinking")]
        elif part["type"] == "thinking":
            prose.append(("thinking", field(part, "thinking", str)))
        elif part.get("text") or part.get("refusal"):
            raise Error("unsupported", "a part of the content has text of an unknown type")
    return [(source, text) for source, text in prose if text]


def misplaced_usage(chunk: Object, choices: list[Object], draft: Draft) -> Object | None:
    """Find usage in the choice or under `x_groq`. To strict mode those are just extra keys."""
    if not draft.strict:
        for place in (chunk.get("x_groq"), *choices):
            if isinstance(place, dict) and isinstance(usage := place.get("usage"), dict):
                draft.repair(Repair.MISPLACED_USAGE)
                return usage
    return None


class Choices:
    """Picks the choice that is read, and what stands for its delta."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._index: int | None = None
        self._message: Object | None = None  # the one that was read in place of a delta

    def pick(self, choices: list[Object]) -> list[Object]:
        """Only the first index seen is read."""
        picked = []
        for position, choice in enumerate(choices):
            index = field(choice, "index", int)
            if index is None:
                index = position or self._index or 0
            if index or position:
                self._draft.repair(Repair.OTHER_CHOICES)
            if self._index is None:
                self._index = index
            if index == self._index:
                picked.append(choice)
        return picked

    def delta_of(self, choice: Object, has_begun: bool, has_content: bool) -> Object:
        delta = field(choice, "delta", dict)
        if delta or (delta is not None and has_begun):
            self._message = None if delta.get("content") else self._message
            return delta
        message = field(choice, "message", dict)
        if not message:
            if delta is None and choice.get("text"):
                raise Error("unsupported", "the stream is of plain completions, not of chat")
            return {}
        self._draft.repair(Repair.MESSAGE_AS_DELTA)
        if not has_begun:
            self._message = message
            return message
        content = message.get("content")
        if self._message and content and content != self._message.get("content"):
            # It may be the next piece or all text so far; to skip it would lose text.
            raise Error("protocol", "the answer comes as several messages that differ")
        if (content and not has_content) or (message.get("tool_calls") and not self._draft.calls):
            raise Error("protocol", "a message after the deltas has what they did not bring")
        return {}
