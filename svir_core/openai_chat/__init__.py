"""OpenAI's Chat Completions, which nearly every server speaks."""

from .._protocol import WireProtocol
from ._decoder import Decoder
from ._encoder import REFUSALS, Encoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

PROTOCOL = WireProtocol("chat", Encoder, Decoder, "/chat/completions", REFUSALS)
