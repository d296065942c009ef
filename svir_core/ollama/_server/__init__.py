"""Ollama's protocol in the server's role: `request` reads, and `writer` answers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._values.answer import Model
from ..._values.embeddings import Embeddings
from ..._values.jsontext import Object, present
from ..._values.parts import Opaque, Part, Reasoning
from ..._values.request import Request
from ...server._embeddings import EmbeddingRole, EmbeddingsAsked, read_input
from ...server._fields import Fields, own_copy
from ...server._role import Action, Route, ServerRole
from .._encoder import SOURCE
from .request import read_fields
from .writer import Writer

__all__ = ["ROLE", "Writer", "read_request"]


class _Embeddings(EmbeddingRole):
    def read_fields(self, body: Fields, model: str | None) -> EmbeddingsAsked:
        if body.raw.get("truncate") is False:  # which is what svir always sends
            body.skip("truncate")
        dimensions = body.integer("dimensions") or None
        return EmbeddingsAsked(body.name("model"), read_input(body), dimensions)

    def write(self, asked: EmbeddingsAsked, embeddings: Embeddings) -> Object:
        tokens = embeddings.usage and embeddings.usage.input
        fields = {"model": asked.model, "embeddings": embeddings.vectors}
        return present(fields | {"prompt_eval_count": tokens})


class _Role(ServerRole):
    name = "ollama"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {"/api/chat": "answer", "/api/embed": "embed"}
    carried: ClassVar = {}  # Ollama signs nothing
    embeddings = _Embeddings()
    models_path = "/api/tags"

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body)

    def wants_stream(self, route: Route, body: Mapping[str, Any]) -> bool:
        return body.get("stream") is not False

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        """A message in an unknown role has no stand-in. A message's other fields need none."""
        return None if "role" in part.data else ()

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        return Reasoning(text, SOURCE)

    def write_models(self, models: Sequence[Model]) -> Object:
        return {"models": [*map(self.write_model, models)]}

    def write_model(self, model: Model) -> Object:
        details = dict.fromkeys(("format", "family", "parameter_size", "quantization_level"), "")
        return {
            "name": model.id,
            "model": model.id,
            "modified_at": "1970-01-01T00:00:00Z",
            "size": 0,
            "digest": "0" * 64,  # Ollama's command line shows its first 12 digits
            "details": details | present({"families": [], "context_length": model.context_tokens}),
        }


ROLE = _Role()


def read_request(body: Mapping[str, Any]) -> Request:
    """Read the parsed JSON of a request to Ollama's `/api/chat`, as a server does.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A bad
    body is `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    return ROLE.read(own_copy(body))
