"""Embeddings in the server's role: reading a caller's texts, and writing their vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from .._values.embeddings import Embeddings
from .._values.errors import Error
from .._values.jsontext import Object
from .._values.request import Request
from .._values.tokens import estimate_tokens
from ._fields import Fields, Notes

# OpenAI's limit. The vectors of that many texts already take up to 200 MB of memory.
MAX_TEXTS = 2048


class EmbeddingsAsked(NamedTuple):
    """A caller's request for embeddings. `dropped` names the fields that are not passed on."""

    model: str
    texts: Sequence[str]
    dimensions: int | None
    in_base64: bool = False
    dropped: Sequence[str] = ()


class EmbeddingRole(ABC):
    """The `embeddings` of a `ServerRole`."""

    def read(self, body: object, model: str | None = None) -> EmbeddingsAsked:
        """Read a parsed body, or raise `invalid_request`. `model` is that of the route."""
        fields = Fields(body, notes := Notes(""))
        asked = self.read_fields(fields, model)
        fields.rest()
        if len(asked.texts) > MAX_TEXTS:
            raise Error("invalid_request", f"a request may have at most {MAX_TEXTS} texts")
        return asked._replace(dropped=tuple(dict.fromkeys(notes.hints)))

    @abstractmethod
    def read_fields(self, body: Fields, model: str | None) -> EmbeddingsAsked: ...

    @abstractmethod
    def write(self, asked: EmbeddingsAsked, embeddings: Embeddings) -> Object:
        """Write the response."""


def read_input(body: Fields) -> list[str]:
    """Take `input`, which is one text or a list of them."""
    given = body.take("input")
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        problem = "must be a string or a list of strings; token numbers differ between models"
        raise body.fault("input", problem)
    return texts


def input_tokens(asked: EmbeddingsAsked, embeddings: Embeddings) -> int:
    """Return the backend's count of input tokens, or an estimate if it gave none."""
    if embeddings.usage:
        return embeddings.usage.input
    return estimate_tokens(Request(asked.model).user(*asked.texts)) if asked.texts else 0
