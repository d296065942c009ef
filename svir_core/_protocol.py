"""All that a wire protocol supplies, in one record."""

from dataclasses import dataclass
from importlib import import_module

from ._decoding.decoder import BaseDecoder
from ._encoding.encoder import BaseEncoder
from ._http.api import HttpApi
from ._http.embeddings import EmbeddingApi
from ._http.framing import Framing
from ._protocol_table import PACKAGES


@dataclass(frozen=True, repr=False)
class WireProtocol:
    """The type of each protocol package's `PROTOCOL`, which a client takes as `protocol=`.

    It has the protocol's `name`, its `Encoder` and `Decoder` classes, the `api` that says how it
    uses HTTP, and its form of `embeddings`, if it has one.
    """

    name: str
    Encoder: type[BaseEncoder]
    Decoder: type[BaseDecoder]
    api: HttpApi
    embeddings: EmbeddingApi | None = None

    @property
    def framing(self) -> Framing:
        """How its streams are divided into events. `framing.media_type` is their content type."""
        return self.Decoder._parser_class.framing

    def __repr__(self) -> str:
        return f"<WireProtocol {self.name}>"


def protocol_named(name: str) -> WireProtocol:
    """Return a protocol of the table, which is imported only now."""
    if name not in PACKAGES:
        raise ValueError(f"protocol must be one of {', '.join(map(repr, PACKAGES))}")
    protocol: WireProtocol = import_module(f"svir_core.{PACKAGES[name]}").PROTOCOL
    return protocol
