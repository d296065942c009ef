"""OpenAI's Chat Completions, which nearly every server speaks."""

from .._protocol import WireProtocol
from ._encoder import REFUSALS, Encoder
from ._reader import Decoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

PROTOCOL = WireProtocol("chat", Encoder, Decoder, "/chat/completions", REFUSALS)
