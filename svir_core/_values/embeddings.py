"""The vectors that an embedding model gives for texts."""

from dataclasses import dataclass

from .usage import Usage


@dataclass(frozen=True, repr=False)
class Embeddings:
    """A vector for each text, in the texts' order. `usage` is None if the server gave none."""

    vectors: list[list[float]]
    usage: Usage | None = None

    def __repr__(self) -> str:
        size = len(self.vectors[0]) if self.vectors else 0
        return f"<Embeddings: {len(self.vectors)} vectors of {size} dimensions>"
