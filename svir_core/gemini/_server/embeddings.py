"""Serving the Gemini API's `batchEmbedContents`, which Google's SDK uses for one text too."""

from ..._values.embeddings import Embeddings
from ..._values.jsontext import Object
from ...server._embeddings import EmbeddingRole, EmbeddingsAsked
from ...server._fields import Fields


class BatchEmbeddings(EmbeddingRole):
    def read_fields(self, body: Fields, model: str | None) -> EmbeddingsAsked:
        texts, sizes = [], set()
        for entry in body.objects("requests", needed=True):
            parts = entry.object("content").objects("parts", needed=True)
            texts.append("\n".join(part.need("text", str) for part in parts))
            size = entry.integer("outputDimensionality", 1)
            sizes.add(size or entry.integer("output_dimensionality", 1))
            entry.skip("model")  # it repeats the URL's
            entry.rest()
        if len(sizes) > 1:
            raise body.fault("requests", "must all have the same outputDimensionality")
        return EmbeddingsAsked(model or body.name("model"), texts, next(iter(sizes), None))

    def write(self, asked: EmbeddingsAsked, embeddings: Embeddings) -> Object:
        response: Object = {"embeddings": [{"values": vector} for vector in embeddings.vectors]}
        if embeddings.usage:
            response["usageMetadata"] = {"promptTokenCount": embeddings.usage.input}
        return response
