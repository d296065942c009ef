"""A request as one backend gets it, and what that means for the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias, TypeVar

from .._values.answer import ToolCallDelta
from .._values.parts import ToolCall
from .._values.request import Request, Tool, ToolMode, with_fields
from .._values.wire import provenance_of, with_provenance

T = TypeVar("T")
Adapt: TypeAlias = bool | Literal["all"]


@dataclass(frozen=True)
class Fitted:
    """A request that has been fitted to one protocol.

    request: the one to encode.
    adjustments: a name for each thing that was changed or left out. A name may be a caller's text.
    tool_names: the caller's name for each tool that the backend knows under another.
    carried: the names of a caller's options that were moved to their counterparts.
    stops: the strings at which svir must end the text, because the server will not.
    prompted_choice: the `tool_choice`, if it is only asked for in the prompt.
    is_json_prompted: whether JSON is only asked for in the prompt.
    nullable: the original schema of each tool whose optional arguments were made nullable.
    """

    request: Request
    adjustments: tuple[str, ...] = ()
    tool_names: Mapping[str, str] = field(default_factory=dict)
    carried: tuple[str, ...] = ()
    stops: tuple[str, ...] = ()
    prompted_choice: ToolMode | Tool | None = None
    is_json_prompted: bool = False
    nullable: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def changed(self, name: str, **fields: Any) -> Self:
        """Return this with the request's fields changed, and the change named, if there is one."""
        if all(getattr(self.request, key) == value for key, value in fields.items()):
            return self
        return replace(self, request=with_fields(self.request, **fields)).named(name)

    def named(self, name: str) -> Self:
        is_new = name not in self.adjustments
        return replace(self, adjustments=(*self.adjustments, name)) if is_new else self


def renamed(item: T, names: Mapping[str, str]) -> T:
    """Give a tool call, or a delta of one, its new name. Anything else is returned as it is."""
    if isinstance(item, ToolCall | ToolCallDelta) and (name := names.get(item.name or "")):
        return with_provenance(replace(item, name=name), provenance_of(item))
    return item
