"""Anthropic's Messages."""

from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

PROTOCOL = WireProtocol(
    "messages",
    Encoder,
    Decoder,
    "/messages",
    _refusals={"reasoning_effort": r"effort"},
    _key_header=("x-api-key", ""),
    _headers={"anthropic-version": "2023-06-01"},
)
