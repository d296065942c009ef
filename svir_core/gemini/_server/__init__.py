"""Gemini in the server's role: `request` reads, with `contents`, and `writer` answers.

`spelling` brings the many ways in which Google lets a body be written down to one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..._values.answer import Model
from ..._values.checks import check
from ..._values.errors import Error
from ..._values.jsontext import Object
from ..._values.parts import Attachment, Image, Opaque, Part, Reasoning, Text, ToolCall
from ..._values.request import Request, map_attachments
from ...server._fields import Fields
from ...server._role import Action, Route, ServerRole, without_detail
from .._contents import SIGNATURE
from .._parts import SOURCE
from .contents import is_public, stand_in
from .request import read_fields
from .writer import Writer

__all__ = ["ROLE", "Writer", "read_request"]

_MODEL = "/models/(?P<model>.{1,256})"


class _Role(ServerRole):
    name = "gemini"
    Writer = Writer
    routes: ClassVar[Mapping[str, Action]] = {
        f"{_MODEL}:generateContent": "answer",
        f"{_MODEL}:streamGenerateContent": "stream",
        f"{_MODEL}:countTokens": "count",
    }
    carried: ClassVar = {
        Text: {SIGNATURE: str},
        Reasoning: {"thought": (True,), SIGNATURE: str},
        ToolCall: {SIGNATURE: str, "functionCall": {"id": str}},
    }
    key_parameter = "key"

    def read_fields(self, body: Fields, model: str | None) -> Request:
        return read_fields(body, model)

    def wants_stream(self, route: Route, body: Mapping[str, Any]) -> bool:
        return route.action == "stream"

    def from_other_protocol(self, request: Request, dropped: list[str]) -> Request:
        for message in request.messages:
            map_attachments(message, _refuse_googles_own)
        if request.parallel_tool_calls is False:
            dropped.append("parallel_tool_calls")
            request = request.replace(parallel_tool_calls=None)
        return without_detail(request, dropped)

    def stand_in(self, part: Opaque) -> Sequence[Part] | None:
        return stand_in(part)

    def signed_reasoning(self, text: str, signature: str) -> Reasoning:
        opaque = Opaque(self.name, {"thought": True, SIGNATURE: signature})
        return Reasoning(text, SOURCE, opaque=opaque)

    def write_models(self, models: Sequence[Model]) -> Object:
        return {"models": [*map(_model, models)]}

    def write_count(self, tokens: int) -> Object:
        return {"totalTokens": tokens}


def _refuse_googles_own(attachment: Attachment) -> Attachment:
    """To a caller's protocol it is any URL, but this backend would read it from its store."""
    url = attachment.url if isinstance(attachment, Image) else None
    if url and not url.startswith("data:") and not is_public(url):
        detail = "an image's URL refers to what the backend stores; send the image in full"
        raise Error("unsupported", detail, unsent=True)
    return attachment


def _model(model: Model) -> Object:
    return {
        "name": f"models/{model.id}",
        "displayName": model.name or "",
        "inputTokenLimit": model.context_tokens,
        "supportedGenerationMethods": ["generateContent", "countTokens"],
    }


ROLE = _Role()


def read_request(body: Mapping[str, Any], *, model: str | None = None) -> Request:
    """Read the parsed JSON of a Gemini request, as a server does. `model` is that of its URL.

    What svir has no field for is kept for this protocol, in `extra_for` or as opaque data. A bad
    body is `invalid_request`, with the field in `param`. It opens no file and fetches nothing.
    """
    check("model", model, str | None)
    return ROLE.read(body, model)
