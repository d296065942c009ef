"""OpenAI's Responses protocol, which other servers implement as Open Responses.

API reference: https://platform.openai.com/docs/api-reference/responses

Open Responses: https://www.openresponses.org/specification
"""

from typing import TYPE_CHECKING

from .._http.api import HttpApi
from .._http.embeddings import EmbeddingApi
from .._lazy import lazy_getattr
from .._protocol import WireProtocol
from ._encoder import Encoder
from ._reader import Decoder

if TYPE_CHECKING:
    from ._server import StoredWriter, Writer, compaction_item, read_request
else:
    __getattr__ = lazy_getattr(
        __name__,
        **dict.fromkeys(("Writer", "StoredWriter", "read_request", "compaction_item"), "._server"),
    )

__all__ = [
    "PROTOCOL",
    "Decoder",
    "Encoder",
    "StoredWriter",
    "Writer",
    "compaction_item",
    "read_request",
]

_API = HttpApi(path="/responses", vendor="openai", vendor_url="https://api.openai.com")

PROTOCOL = WireProtocol("responses", Encoder, Decoder, _API, EmbeddingApi())
