"""Getting the embeddings of any number of texts, with no I/O.

A client sends what `next_request()` gives, and reports back with `accepted(response)` or
`shrinks_after(error)`, until `is_done`.
"""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ._encoding.body import Body
from ._encoding.client_extra import with_defaults
from ._endpoint import Endpoint
from ._http.embeddings import EmbeddingRequest
from ._values.checks import check_name, check_number, each
from ._values.embeddings import Embeddings
from ._values.errors import Error
from ._values.jsontext import compact, present, well_formed
from ._values.tokens import count_words
from ._values.usage import Usage

# How servers with lower limits than their protocol's vendor refuse a batch.
_TOO_MANY = r"batch|too many|per request|(number|length) of (the )?(input|text)s\b|array too long"
# No embedding model has a context of fewer tokens than this.
_SMALLEST_CONTEXT = 64


class Embedder:
    """Splits the texts into requests, and checks and collects the responses.

    extra: the client's fields for every body.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        model: str,
        texts: Iterable[str],
        dimensions: int | None,
        extra: Mapping[str, Any],
    ) -> None:
        check_name("model", model)
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings; for one text, pass [text]")
        self._texts = [*map(well_formed, each("texts", texts, str))]
        check_number("dimensions", dimensions, int | None, least=1)
        if not (api := endpoint.protocol.embeddings):
            detail = f"the {endpoint.protocol.name} protocol has no embeddings; use another server"
            raise Error("unsupported", detail, unsent=True)
        self._api = api
        self._extra = extra
        self._request = EmbeddingRequest(endpoint._base, model, (), dimensions)
        self._most_texts, self._most_bytes = api.batch_limits(endpoint._base, model)
        self._vectors: list[list[float]] = []
        self._tokens: list[int | None] = []

    @property
    def is_done(self) -> bool:
        return len(self._vectors) == len(self._texts)

    def next_request(self) -> tuple[str, Body]:
        """Return the URL and the body for the next texts that have no vector yet."""
        batch: list[str] = []
        size, start = 0, len(self._vectors)
        for text in self._texts[start : start + self._most_texts]:
            size += len(text.encode())
            if batch and size > self._most_bytes:
                break
            batch.append(text)
        self._request = request = self._request._replace(texts=batch)
        fields = with_defaults(present(self._api.write(request)), self._extra)
        return self._api.url(request), Body((compact(fields).encode(errors="backslashreplace"),))

    def shrinks_after(self, error: Error) -> bool:
        """If the server refused the last request for its size, halve the batches and say so."""
        is_too_many = error.status == 413 or (
            error.status in (400, 422) and re.search(_TOO_MANY, error.server_message or "", re.I)
        )
        if not is_too_many or len(self._request.texts) == 1:
            return False
        self._most_texts = len(self._request.texts) // 2
        return True

    def name_longest_text(self, error: Error) -> None:
        """Say in a `context_overflow` which text to split, since no server names it."""
        if error.kind == "context_overflow":
            sizes = [*map(len, self._request.texts)]
            index = len(self._vectors) + sizes.index(max(sizes))
            error.detail += f"; the longest text of that batch is at index {index}"

    def accepted(self, response: object) -> None:
        """Take the JSON of the response to the last request, or raise if it cannot be right."""
        if not isinstance(response, dict):
            raise Error("protocol", "the response is not a list of embeddings")
        entries, tokens = self._api.read(response)
        texts, dimensions = self._request.texts, self._request.dimensions
        if len(entries) != len(texts):
            detail = f"the server sent {len(entries)} vectors for {len(texts)} texts"
            raise Error("protocol", detail)
        vectors = [*map(_read_vector, entries)]
        if len({*map(len, self._vectors[:1] + vectors)}) > 1:
            raise Error("protocol", "the server sent vectors of different lengths")
        if dimensions and len(vectors[0]) != dimensions:
            detail = f"the server sent {len(vectors[0])} dimensions; leave `dimensions` out"
            raise Error("unsupported", detail, param="dimensions")
        if tokens and _shows_a_cut(texts, tokens):
            detail = f"the server cut a text that is too long, and read only {tokens} tokens"
            raise Error("context_overflow", f"{detail}; split the text")
        self._vectors += vectors
        self._tokens.append(tokens)

    def result(self) -> Embeddings:
        counts = [tokens for tokens in self._tokens if tokens is not None]
        is_known = counts and len(counts) == len(self._tokens)
        return Embeddings(self._vectors, Usage(sum(counts), 0) if is_known else None)


def _read_vector(entry: object) -> list[float]:
    if isinstance(entry, list) and entry and {*map(type, entry)} <= {float, int}:
        with suppress(OverflowError):  # an integer may be too large for a float
            if all(map(math.isfinite, entry)):
                return [*map(float, entry)]
    raise Error("protocol", "an embedding is not a list of finite numbers")


def _shows_a_cut(texts: Iterable[str], tokens: int) -> bool:
    """Say whether the server's count of tokens proves that it silently cut a long text.

    A word takes at least one token, so a count below half the words is too low. But a count below
    what even the smallest model would have read is no real count, and proves nothing.
    """
    long = [words for words in map(count_words, texts) if words > _SMALLEST_CONTEXT]
    return _SMALLEST_CONTEXT * len(long) <= tokens < sum(long) / 2
