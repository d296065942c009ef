"""Chat Completions in the server's role: `request` reads, and `writer` answers.

`embeddings` serves OpenAI's route for vectors.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._encoding.encoder import is_content
from ..._values.answer import Model
from ..._values.jsontext import Object
from ..._values.parts import Opaque, Part, Reasoning, ToolCall
from ..._values.request import Request
from ...server._fields import Fields, own_copy
from ...server._role import Action, ServerRole
from .embeddings import OpenAiEmbeddings
from .request import read_fields
from .writer import Writer

__all__ = ["ROLE", "Writer", "read_request"]

_EXTRA_CONTENT = {vendor: {"thought_signature": str} for vendor in ("google", "vertex")}
_DETAIL = dict.fromkeys(("type", "format", "id", "text", "summary", "signature", "data"), str)


class _Role(ServerRole):
    name = "chat"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {"/chat/completions": "answer", "/embeddings": "embed"}
    embeddings = OpenAiEmbeddings()
    passed_headers = ("openai-beta",)
    carried: ClassVar = {
        ToolCall: {"extra_content": _EXTRA_CONTENT},
        Opaque: {"extra_content": _EXTRA_CONTENT, "reasoning_details": [_DETAIL]},
    }

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body)

    def wants_usage(self, body: Mapping[str, Any]) -> bool:
        return bool(body.get("stream_options"))

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        return None if is_content(part) or "function_call" in part.data else ()

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        return Reasoning(text, "reasoning_content")

    def write_models(self, models: Sequence[Model]) -> Object:
        return {"object": "list", "data": [*map(self.write_model, models)]}

    def write_model(self, model: Model) -> Object:
        return {"id": model.id, "object": "model", "created": 0, "owned_by": "svir"}


ROLE = _Role()


def read_request(body: Mapping[str, Any]) -> Request:
    """Read the parsed JSON of a Chat Completions request, as a server does.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A bad
    body is `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    return ROLE.read(own_copy(body))
