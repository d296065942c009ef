"""OpenAI's Responses."""

from .._exports import publish
from .._http.api import HttpApi
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

__all__ = ["PROTOCOL", "Decoder", "Encoder"]

_API = HttpApi(path="/responses", vendor="openai", vendor_url="https://api.openai.com")

PROTOCOL = WireProtocol("responses", Encoder, Decoder, _API)

publish(globals())
