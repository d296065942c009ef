"""Ollama's URLs, its list of models, and its embeddings."""

import re
from typing import Any
from urllib.parse import SplitResult

from .._http.api import HttpApi, extend_url, no_list_of_models
from .._http.embeddings import EmbeddingApi, EmbeddingRequest
from .._values.answer import Model
from .._values.jsontext import Object, count, field, well_formed


class _OllamaApi(HttpApi):
    def base_url(self, given: SplitResult) -> SplitResult:
        """Return the server's root, also for a URL of its OpenAI endpoint, which ends in `/v1`."""
        return given._replace(path=re.sub(r"/(v1|api(/chat)?)\Z", "", given.path.rstrip("/")))

    def models_url(self, base: SplitResult, cursor: str | None) -> str:
        return extend_url(base, "/api/tags")

    def context_sizes_url(self, base: SplitResult) -> str:
        """This lists the models that are loaded, each with the context that it was given."""
        return extend_url(base, "/api/ps")

    def read_models(self, page: object) -> tuple[list[Model], str | None]:
        entries = page.get("models", False) if isinstance(page, dict) else False
        if not isinstance(entries, list | None):
            raise no_list_of_models()
        return [*map(_read_model, entries or ())], None


def _read_model(entry: object) -> Model:
    name = entry.get("model") or entry.get("name") if isinstance(entry, dict) else None
    if not name or not isinstance(name, str):
        raise no_list_of_models()
    size = count(entry, "context_length") or count(entry, "details", "context_length")
    return Model(well_formed(name), context_tokens=size or None)


API = _OllamaApi(
    path="/api/chat",
    vendor="ollama",
    vendor_url="http://localhost:11434",
    overflow_advice="a larger num_ctx gives the model more room",
)


class OllamaEmbeddings(EmbeddingApi):
    def url(self, request: EmbeddingRequest) -> str:
        return extend_url(request.base, "/api/embed")

    def write(self, request: EmbeddingRequest) -> Object:
        return super().write(request) | {"truncate": False}

    def read(self, response: Object) -> tuple[list[Any], int | None]:
        return field(response, "embeddings", list) or [], count(response, "prompt_eval_count")
