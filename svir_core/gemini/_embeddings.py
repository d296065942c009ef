"""Embeddings at Google, which has three methods for them.

The Gemini API takes a batch at `batchEmbedContents`. On Vertex AI, Gemini and partner models take
one text at `embedContent`, and the older models take a batch at `predict`. Only Vertex AI can be
told not to cut a long text.
"""

from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult

from .._http.embeddings import EmbeddingApi, EmbeddingRequest
from .._http.google import GoogleApi
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, present

_BATCH_LIMITS = {
    "batchEmbedContents": (100, 300_000),
    "embedContent": (1, 0),
    "predict": (128, 20_000),
}


class GoogleEmbeddings(EmbeddingApi):
    def __init__(self, api: GoogleApi) -> None:
        self._api = api

    def _method(self, base: SplitResult, model: str) -> str:
        if self._api.vendor_at(base) == self._api.vendor:
            return "batchEmbedContents"
        name = model.rpartition("/")[2]
        return "embedContent" if "gemini" in name or "maas" in name else "predict"

    def batch_limits(self, base: SplitResult, model: str) -> tuple[int, int]:
        return _BATCH_LIMITS[self._method(base, model)]

    def url(self, request: EmbeddingRequest) -> str:
        path = f"/models/{{model}}:{self._method(request.base, request.model)}"
        return replace(self._api, path=path, alt=None).request_url(request.base, request.model)

    def write(self, request: EmbeddingRequest) -> Object:
        base, model, texts, dimensions = request
        size = present({"outputDimensionality": dimensions})
        config = {**size, "autoTruncate": False}
        match self._method(base, model):
            case "predict":
                return {"instances": [{"content": text} for text in texts], "parameters": config}
            case "embedContent":
                return {"content": _content(texts[0]), "embedContentConfig": config}
        name = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        return {"requests": [{"model": name, "content": _content(text), **size} for text in texts]}

    def read(self, response: Object) -> tuple[list[Any], int | None]:
        tokens = count(response, "usageMetadata", "promptTokenCount")
        if "predictions" in response:
            entries = [field(p, "embeddings", dict) or {} for p in objects(response, "predictions")]
            counts = (count(entry, "statistics", "token_count") for entry in entries)
            tokens = sum(filter(None, counts)) or None
        elif "embedding" in response:
            entries = [field(response, "embedding", dict) or {}]
        else:
            entries = objects(response, "embeddings")
        reports = [response, *(field(entry, "statistics", dict) or {} for entry in entries)]
        if any(report.get("truncated") for report in reports):
            raise Error("context_overflow", "the server cut a text that is too long; split it")
        return [entry.get("values") for entry in entries], tokens


def _content(text: str) -> Object:
    return {"parts": [{"text": text}]}
