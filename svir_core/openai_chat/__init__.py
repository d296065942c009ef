"""OpenAI's Chat Completions, which nearly every server speaks."""

from typing import TYPE_CHECKING

from .._exports import publish
from .._http.api import HttpApi
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

if TYPE_CHECKING:
    from ._server import Writer, read_request

__all__ = ["PROTOCOL", "Decoder", "Encoder", "Writer", "read_request"]

_API = HttpApi(path="/chat/completions", vendor="openai", vendor_url="https://api.openai.com")

PROTOCOL = WireProtocol("chat", Encoder, Decoder, _API)

publish(globals(), lazy={"Writer": "._server", "read_request": "._server"})
