"""OpenAI's Responses."""

from .._protocol import WireProtocol
from ._decoder import Decoder
from ._encoder import Encoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

PROTOCOL = WireProtocol(
    "responses", Encoder, Decoder, "/responses", {"reasoning_effort": r"effort|\breasoning\b"}
)
