"""Google's own protocol, on the Gemini API and on Vertex AI.

API reference: https://ai.google.dev/api/generate-content

A request's options are written by `_encoder`, and its history by `_contents`. An answer's events
are read by `_reader`, which gives their parts to `_parts` and their counts to `_usage`.
`_arguments` assembles a tool call that Vertex AI streams. `_server` implements the server's side.

A part's opaque data is the part as it arrived, minus the fields that svir's own types hold.
"""

from typing import TYPE_CHECKING

from .._http.google import GoogleApi
from .._lazy import lazy_getattr
from .._protocol import WireProtocol
from ._embeddings import GoogleEmbeddings
from ._encoder import Encoder
from ._reader import Decoder

if TYPE_CHECKING:
    from ._server import Writer, read_request
else:
    __getattr__ = lazy_getattr(__name__, Writer="._server", read_request="._server")

__all__ = ["PROTOCOL", "Decoder", "Encoder", "Writer", "read_request"]

_API = GoogleApi(
    path="/models/{model}:streamGenerateContent",
    alt="sse",
    vendor="gcp.gemini",
    vendor_url="https://generativelanguage.googleapis.com",
    version="/v1beta",
    vertex_version="/v1beta1",
    key_header="x-goog-api-key",
)

PROTOCOL = WireProtocol("gemini", Encoder, Decoder, _API, GoogleEmbeddings(_API))
