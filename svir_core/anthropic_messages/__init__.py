"""Anthropic's Messages protocol.

API reference: https://platform.claude.com/docs/en/api/messages
"""

from typing import TYPE_CHECKING

from .._http.api import HttpApi
from .._lazy import lazy_getattr
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder
from ._vertex import VERTEX

if TYPE_CHECKING:
    from ._server import Writer, read_request
else:
    __getattr__ = lazy_getattr(__name__, Writer="._server", read_request="._server")

__all__ = ["PROTOCOL", "VERTEX", "Decoder", "Encoder", "Writer", "read_request"]

_API = HttpApi(
    path="/messages",
    vendor="anthropic",
    vendor_url="https://api.anthropic.com",
    key_header="x-api-key",
    headers={"anthropic-version": "2023-06-01"},
    needs_max_tokens=True,
)

PROTOCOL = WireProtocol("messages", Encoder, Decoder, _API)
