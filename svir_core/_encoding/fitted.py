"""A request as one backend gets it, and what that means for the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from .._values.answer import Completed, Event, ToolCallDelta
from .._values.errors import Error
from .._values.parts import ToolCall
from .._values.request import Request

T = TypeVar("T")


@dataclass(frozen=True)
class Fitted:
    """A request that has been fitted to one protocol.

    request: the one to encode.
    adjustments: a name for each thing that was changed or left out. A name may be a caller's text.
    tool_names: the caller's name for each tool that the backend knows under another.
    """

    request: Request
    adjustments: Sequence[str] = ()
    tool_names: Mapping[str, str] = field(default_factory=dict)

    def restore(self, item: Event | Error) -> Event | Error:
        """Return one of the backend's events as the caller should see it."""
        if isinstance(item, Completed) and (self.adjustments or self.tool_names):
            answer = item.completion
            parts = [renamed(part, self.tool_names) for part in answer.parts]
            return Completed(replace(answer, parts=parts, adjustments=self.adjustments))
        return renamed(item, self.tool_names)


def renamed(item: T, names: Mapping[str, str]) -> T:
    """Give a tool call, or a delta of one, its new name. Anything else is returned as it is."""
    if isinstance(item, ToolCall | ToolCallDelta) and (name := names.get(item.name or "")):
        return replace(item, name=name)
    return item
