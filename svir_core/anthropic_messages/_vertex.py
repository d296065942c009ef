"""Claude on Vertex: Messages, with the model in the URL and the version in the body."""

from dataclasses import replace

from .._encoding.context import EncodingContext
from .._encoding.encoder import BaseEncoder
from .._http.google import GoogleApi
from .._protocol import WireProtocol
from .._values.jsontext import Object
from .._values.request import Request
from ._encoder import FORMAT
from ._reader import Decoder


def _write(request: Request, context: EncodingContext) -> Object:
    context.defaults["anthropic_version"] = "vertex-2023-10-16"
    return FORMAT.write(request, context) | {"model": None}


class VertexEncoder(BaseEncoder):
    """Turns requests into the Messages bodies that Vertex takes."""

    format = replace(FORMAT, write=_write, write_own=None)


_API = GoogleApi(
    path="/models/{model}:streamRawPredict",
    vendor="anthropic",
    vendor_url="https://aiplatform.googleapis.com",
    vertex_version="/v1",
    needs_max_tokens=True,
)

VERTEX = WireProtocol("messages", VertexEncoder, Decoder, _API)
