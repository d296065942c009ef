"""Messages in the server's role: `request` reads, and `writer` answers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._values.answer import Model
from ..._values.jsontext import Object
from ..._values.parts import Opaque, Part, Reasoning, Text
from ..._values.request import Message, Request
from ...server._fields import Fields, own_copy
from ...server._role import Action, ServerRole
from .request import read_fields, stand_in
from .writer import Writer

__all__ = ["ROLE", "Writer", "read_request"]

# Claude Code's first system block. It has changed with each request, which defeats prefix caches.
_BILLING = "x-anthropic-billing-header"


class _Role(ServerRole):
    name = "messages"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {
        "/messages": "answer",
        "/messages/count_tokens": "count",
        # These three are Vertex AI's.
        "/models/count-tokens:rawPredict": "count",
        "/models/(?P<model>.{1,256}):rawPredict": "answer",
        "/models/(?P<model>.{1,256}):streamRawPredict": "stream",
    }
    carried: ClassVar = {
        Reasoning: {"type": ("thinking", "redacted_thinking"), "signature": str, "data": str},
        Opaque: {"type": ("fallback",), "from": {"model": str}, "to": {"model": str}},
    }
    passed_headers = ("anthropic-beta", "anthropic-version")

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body, model)

    def for_other_protocol(self, request: Request, dropped: list[str]) -> Request:
        if (request.system or "").startswith(_BILLING):
            dropped.append(_BILLING)
            return request.replace(system=(request.system or "").partition("\n")[2])
        match request.messages:
            case [Message("system", (Text(text), *parts)), *others] if text.startswith(_BILLING):
                dropped.append(_BILLING)
                system = Message("system", [text.partition("\n")[2], *parts])
                return request.replace(messages=(system, *others))
        return request

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        return stand_in(part)

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        opaque = Opaque(self.name, {"type": "thinking", "signature": signature})
        return Reasoning(text, "thinking", opaque=opaque)

    def write_models(self, models: Sequence[Model]) -> Object:
        first, last = (models[0].id, models[-1].id) if models else (None, None)
        return {
            "data": [*map(self.write_model, models)],
            "has_more": False,
            "first_id": first,
            "last_id": last,
        }

    def write_model(self, model: Model) -> Object:
        unknown = ("capabilities", "deprecated_at", "line", "max_tokens", "retires_at")
        return {
            "type": "model",
            "id": model.id,
            "display_name": model.name or "",
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": model.context_tokens,
            **dict.fromkeys(unknown),  # the schema requires them, and lets them be null
        }

    def is_own_caller(self, prefix: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers


ROLE = _Role()


def read_request(body: Mapping[str, Any]) -> Request:
    """Read the parsed JSON of a Messages request, as a server does.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A bad
    body is `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    return ROLE.read(own_copy(body))
