"""Serving OpenAI's `/embeddings`."""

import struct
from base64 import b64encode
from collections.abc import Sequence

from ..._values.embeddings import Embeddings
from ..._values.errors import Error
from ..._values.jsontext import Object
from ...server._embeddings import EmbeddingRole, EmbeddingsAsked, input_tokens, read_input
from ...server._fields import Fields


class OpenAiEmbeddings(EmbeddingRole):
    def read_fields(self, body: Fields, model: str | None) -> EmbeddingsAsked:
        return EmbeddingsAsked(
            body.name("model"),
            read_input(body),
            body.integer("dimensions", 1),
            body.choice("encoding_format", ("float", "base64"), "float") == "base64",
        )

    def write(self, asked: EmbeddingsAsked, embeddings: Embeddings) -> Object:
        vectors = map(_in_base64, embeddings.vectors) if asked.in_base64 else embeddings.vectors
        tokens = input_tokens(asked, embeddings)
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": vector}
                for index, vector in enumerate(vectors)
            ],
            "model": asked.model,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _in_base64(vector: Sequence[float]) -> str:
    try:
        return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    except OverflowError:
        raise Error("protocol", "an embedding has a number too large for 32 bits") from None
