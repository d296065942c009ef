"""OpenAI's Responses."""

from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

PROTOCOL = WireProtocol(
    "responses", Encoder, Decoder, "/responses", {"reasoning_effort": r"effort|\breasoning\b"}
)
