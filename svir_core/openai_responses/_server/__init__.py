"""Responses in the server's role: `request` reads, and `writer` answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ..._encoding.schemas import is_closed
from ..._values.answer import Model
from ..._values.jsontext import Object
from ..._values.parts import Opaque, Part, Reasoning
from ..._values.request import Request, Tool
from ...server._fields import Fields
from ...server._role import Action, ServerRole
from .._tools import IN_THE_INPUT, NAMESPACE
from .request import TRACES, read_fields
from .writer import Writer

__all__ = ["ROLE", "Writer", "read_request"]


class _Role(ServerRole):
    name = "responses"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {"/responses": "answer"}
    carried: ClassVar = {
        Reasoning: {
            "type": ("reasoning",),
            "id": str,
            "encrypted_content": str,
            "summary": [{"type": ("summary_text",), "text": str}],
            "content": [{"type": ("reasoning_text",), "text": str}],
        }
    }
    lacks = ("stop", "seed")

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body)

    def for_other_protocol(self, request: Request, dropped: list[str]) -> Request:
        return request.replace(tools=tuple(map(_strict_if_it_can_be, request.tools)))

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        return () if part.data.get("type") in (None, IN_THE_INPUT, *TRACES) else None

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        summary = [{"type": "summary_text", "text": text}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": signature}
        return Reasoning(text, "summary", opaque=Opaque(self.name, item))

    def write_models(self, models: Sequence[Model]) -> Object:
        return {}  # the list is that of Chat Completions


def _strict_if_it_can_be(tool: Tool) -> Tool:
    """So this protocol takes a function that does not say. Others reject a strict, open schema."""
    function = tool.opaque.data if tool.opaque else {}
    while function.get("type") in (IN_THE_INPUT, NAMESPACE):
        function = function["tools"][0]
    is_unsaid = function.get("type") == "function" and function.get("strict") is None
    if is_unsaid and not is_closed(tool.parameters):
        return replace(tool, strict=False)
    return tool


ROLE = _Role()


def read_request(body: Mapping[str, Any]) -> Request:
    """Read the parsed JSON of a Responses request, as a server does.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A
    freeform tool is read as a function of one string, and a tool in a namespace under the name
    `namespace__tool`; this protocol's `Encoder` and `Writer` undo both. A bad body is
    `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    return ROLE.read(body)
