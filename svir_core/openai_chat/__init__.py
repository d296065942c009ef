"""OpenAI's Chat Completions protocol, which nearly every model server implements.

API reference: https://platform.openai.com/docs/api-reference/chat
"""

from typing import TYPE_CHECKING

from .._http.api import HttpApi
from .._http.embeddings import EmbeddingApi
from .._lazy import lazy_getattr
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

if TYPE_CHECKING:
    from ._server import Writer, read_request
else:
    __getattr__ = lazy_getattr(__name__, Writer="._server", read_request="._server")

__all__ = ["PROTOCOL", "Decoder", "Encoder", "Writer", "read_request"]

_API = HttpApi(path="/chat/completions", vendor="openai", vendor_url="https://api.openai.com")

PROTOCOL = WireProtocol("chat", Encoder, Decoder, _API, EmbeddingApi())
