"""Responses in the server's role: `request` reads, and `writer` answers.

A response repeats its request's options (`echo`) and has a `usage`. `stored` writes one that a
gateway keeps, and `compaction` has the item that carries a summary. `layers` applies a layer's
changes to the items that are passed on whole.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._values.answer import image_in
from ..._values.checks import EMPTY
from ..._values.jsontext import Object
from ..._values.origin import Origin
from ..._values.parts import Opaque, Part, Reasoning
from ..._values.request import Request
from ...server._fields import Fields, own_copy
from ...server._role import Action, ServerRole
from .._tools import IN_THE_INPUT
from .compaction import compaction_item
from .layers import with_added_tools_current, with_reasoning_current
from .request import is_trace, read_fields
from .stored import StoredWriter, with_backends_ids
from .writer import Writer

__all__ = ["ROLE", "StoredWriter", "Writer", "compaction_item", "read_request"]


class _Role(ServerRole):
    name = "responses"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {
        "/responses": "answer",
        "/responses/input_tokens": "count",
        "/responses/compact": "compact",
    }
    carried: ClassVar = {
        Reasoning: {
            "type": ("reasoning",),
            "id": str,
            "encrypted_content": str,
            "summary": [{"type": ("summary_text",), "text": str}],
            "content": [{"type": ("reasoning_text",), "text": str}],
        }
    }
    passed_headers = ("openai-beta",)

    def read(
        self,
        body: object,
        model: str | None = None,
        headers: Mapping[str, str] = EMPTY,
        earlier: Origin | None = None,
    ) -> Request:
        return super().read(with_backends_ids(body), model, headers, earlier)

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body)

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        if image := image_in(part):
            return [image]
        is_needless = part.data.get("type") in (None, IN_THE_INPUT) or is_trace(part.data)
        return () if is_needless else None

    def for_own_protocol(self, request: Request, as_read: Request) -> Request:
        return with_added_tools_current(with_reasoning_current(request, as_read), as_read)

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        summary = [{"type": "summary_text", "text": text}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": signature}
        return Reasoning(text, "summary", opaque=Opaque(self.name, item))

    def write_count(self, tokens: int) -> Object:
        return {"object": "response.input_tokens", "input_tokens": tokens}


ROLE = _Role()


def read_request(body: Mapping[str, Any]) -> Request:
    """Read the parsed JSON of a Responses request, as a server does.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A
    freeform tool is read as a function of one string, and a tool in a namespace under the name
    `namespace__tool`; this protocol's `Encoder` and `Writer` undo both. A bad body is
    `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    return ROLE.read(own_copy(body))
