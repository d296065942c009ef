"""OpenAI's Chat Completions, which nearly every server speaks."""

from .._exports import publish
from .._http.api import HttpApi
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

_API = HttpApi(path="/chat/completions", vendor="openai", vendor_url="https://api.openai.com")

PROTOCOL = WireProtocol("chat", Encoder, Decoder, _API)

publish(globals())
