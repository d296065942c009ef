"""How many tokens a request's input may be, with no tokenizer. The usage corrects it later."""

import json
from collections.abc import Iterator

import anyio

from svir_core import (
    Document,
    Image,
    Opaque,
    Part,
    Request,
    Schema,
    TextFile,
    ToolCall,
    ToolResult,
)

_BYTES_IN_A_TOKEN = 3  # English has about four, and code and Chinese about three
_PDF_BYTES_IN_A_TOKEN = 30
_TOKENS_OF_AN_IMAGE = 1600  # also the least for a PDF, whose pages are read as images
_TOKENS_AROUND_A_MESSAGE = 4


async def input_tokens(request: Request) -> int:
    tokens = _TOKENS_AROUND_A_MESSAGE * len(request.messages)
    texts = [request.system or ""]
    texts += (tool.name + tool.description + json.dumps(tool.parameters) for tool in request.tools)
    if isinstance(request.response_format, Schema):
        texts.append(json.dumps(request.response_format.schema))
    for part in _parts_of(request):
        if isinstance(part, Image):
            tokens += _TOKENS_OF_AN_IMAGE
        elif isinstance(part, Document):
            tokens += max(await _size_of(part) // _PDF_BYTES_IN_A_TOKEN, _TOKENS_OF_AN_IMAGE)
        elif isinstance(part, TextFile):
            tokens += await _size_of(part) // _BYTES_IN_A_TOKEN
        elif isinstance(part, ToolCall):
            texts.append(part.name + part.arguments)
        elif isinstance(part, ToolResult):
            texts.append(part.content)
        elif isinstance(part, Opaque):
            texts.append(json.dumps(part.data))
        else:
            texts.append(part.text)
    return tokens + sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_IN_A_TOKEN


def _parts_of(request: Request) -> Iterator[Part]:
    for message in request.messages:
        for part in message.parts:
            yield part
            if isinstance(part, ToolResult):
                yield from part.attachments


async def _size_of(file: Document | TextFile) -> int:
    if file.path is None:
        return len(file.data or b"")
    try:
        return (await anyio.Path(file.path).stat()).st_size
    except (OSError, ValueError):  # the client will say what is wrong with it
        return 0
