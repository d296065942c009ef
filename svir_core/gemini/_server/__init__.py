"""Gemini in the server's role.

`request` reads a request, and `contents` its history. Google accepts a body in many spellings,
which `spelling` reduces to one. `writer` writes the answer, and `embeddings` serves vectors.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import parse_qs

from ..._values.answer import Model
from ..._values.checks import check
from ..._values.errors import Error
from ..._values.jsontext import Object, present
from ..._values.parts import Document, Image, Opaque, Part, Reasoning, Text, ToolCall
from ..._values.request import Request
from ..._values.tokens import parts_of
from ...server._fields import Fields, own_copy
from ...server._references import is_public
from ...server._role import Action, Route, ServerRole
from ...server._writer import BaseWriter
from .._contents import SIGNATURE
from .._parts import SOURCE
from .contents import stand_in
from .embeddings import BatchEmbeddings
from .request import read_fields
from .writer import ArrayWriter, Writer

__all__ = ["ROLE", "Writer", "read_request"]

_MODEL = "/models/(?P<model>.{1,256})"


class _Role(ServerRole):
    name = "gemini"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {
        f"{_MODEL}:generateContent": "answer",
        f"{_MODEL}:streamGenerateContent": "stream",
        f"{_MODEL}:countTokens": "count",
        f"{_MODEL}:batchEmbedContents": "embed",
    }
    carried: ClassVar = {
        Text: {SIGNATURE: str},
        Reasoning: {"thought": (True,), SIGNATURE: str},
        ToolCall: {SIGNATURE: str, "functionCall": {"id": str}},
    }
    key_parameter = "key"
    embeddings = BatchEmbeddings()

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body, model)

    def writer_for(self, query: str) -> type[BaseWriter]:
        """Google's generated clients write the parameter as `$alt`."""
        parameters = parse_qs(query)
        return Writer if "sse" in parameters.get("alt", parameters.get("$alt", ())) else ArrayWriter

    def wants_stream(self, route: Route, body: Mapping[str, Any]) -> bool:
        return route.action == "stream"

    def check_other_protocol(self, request: Request) -> None:
        """Refuse a URL that Google would read from its own store, with the backend's key."""
        for part in parts_of(request):
            url = part.url if isinstance(part, Image | Document) else None
            if url and not url.startswith("data:") and not is_public(url):
                detail = "a file's URL refers to what the backend stores; send the file in full"
                raise Error("unsupported", detail, unsent=True)

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        return stand_in(part)

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        opaque = Opaque(self.name, {"thought": True, SIGNATURE: signature})
        return Reasoning(text, SOURCE, opaque=opaque)

    def write_models(self, models: Sequence[Model]) -> Object:
        return {"models": [*map(self.write_model, models)]}

    def write_model(self, model: Model) -> Object:
        fields = {
            "name": f"models/{model.id}",
            "displayName": model.name or "",
            "inputTokenLimit": model.context_tokens,
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        }
        return present(fields)

    def is_own_caller(self, prefix: str, headers: Mapping[str, str]) -> bool:
        return "x-goog-api-key" in headers or prefix.startswith(("/v1beta", "/v1alpha"))

    def write_count(self, tokens: int) -> Object:
        return {"totalTokens": tokens}


ROLE = _Role()


def read_request(body: Mapping[str, Any], *, model: str | None = None) -> Request:
    """Read the parsed JSON of a Gemini request, as a server does. `model` is that of its URL.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A bad
    body is `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    check("model", model, str | None)
    return ROLE.read(own_copy(body), model)
