"""How a protocol asks for embeddings. The base class has OpenAI's form, which most servers use."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from .._values.errors import Error
from .._values.jsontext import Object, count, objects
from .api import extend_url


class EmbeddingRequest(NamedTuple):
    """The texts of one HTTP request, and where it goes. `base` is the endpoint's base URL."""

    base: SplitResult
    model: str
    texts: Sequence[str]
    dimensions: int | None


class EmbeddingApi:
    """A protocol with another form overrides these methods in its own package."""

    def batch_limits(self, base: SplitResult, model: str) -> tuple[int, int]:
        """Return the most texts, and the most bytes of text, for one request.

        OpenAI takes 2,048 texts and 300,000 tokens, and no token is shorter than a byte. Far fewer
        texts are sent, because the response to that many could be over 100 MB.
        """
        return 128, 300_000

    def url(self, request: EmbeddingRequest) -> str:
        return extend_url(request.base, "/embeddings")

    def write(self, request: EmbeddingRequest) -> Object:
        """Return the body. Fields that are None are left out."""
        return {"model": request.model, "input": request.texts, "dimensions": request.dimensions}

    def read(self, response: Object) -> tuple[list[Any], int | None]:
        """Return the vectors in order, still unchecked, and the input tokens if they are known."""
        entries = objects(response, "data")
        by_index = {
            position if entry.get("index") is None else count(entry, "index"): entry
            for position, entry in enumerate(entries)
        }
        if by_index.keys() != set(range(len(entries))):
            raise Error("protocol", "the embeddings do not have one index for each text")
        vectors = [by_index[index].get("embedding") for index in range(len(entries))]
        tokens = count(response, "usage", "prompt_tokens")
        return vectors, count(response, "usage", "total_tokens") if tokens is None else tokens
