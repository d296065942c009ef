"""Ollama's own protocol, `/api/chat`.

API reference: https://docs.ollama.com/api/chat

Ollama also serves the other protocols, but there it cuts a prompt that is too long and answers
anyway. Only here can it be told to refuse such a prompt, and be given a larger context.

`_encoder` writes a request, and `_reader` reads the lines of JSON of its answer. `_api` has the
URLs, the list of models and the embeddings. `_server` implements the server's side.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_getattr
from .._protocol import WireProtocol
from ._api import API, OllamaEmbeddings
from ._encoder import Encoder
from ._reader import Decoder

if TYPE_CHECKING:
    from ._server import Writer, read_request
else:
    __getattr__ = lazy_getattr(__name__, Writer="._server", read_request="._server")

__all__ = ["PROTOCOL", "Decoder", "Encoder", "Writer", "read_request"]

PROTOCOL = WireProtocol("ollama", Encoder, Decoder, API, OllamaEmbeddings())
