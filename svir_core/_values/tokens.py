"""An estimate of a request's input tokens, made without a tokenizer."""

import json
import string
from collections.abc import Iterator, Mapping

from .checks import EMPTY
from .parts import Document, Image, Opaque, Part, TextFile, ToolCall, ToolResult
from .request import Request, Schema

_BYTES_PER_TOKEN = 3  # English has about four, and code and Chinese have about three
_DOCUMENT_BYTES_PER_TOKEN = 30
_TOKENS_PER_MESSAGE = 4  # for the role and the chat template's markers
_TYPICAL_IMAGE, _LARGEST_IMAGE = 1_600, 6_000  # vendors scale a larger image down
# Tokenizers join these bytes into words. Any other byte may become a token of its own.
_WORD_BYTES = (string.ascii_lowercase + " ").encode()


def estimate_tokens(
    request: Request, *, high: bool = False, file_sizes: Mapping[str, int] = EMPTY
) -> int:
    """Estimate how many input tokens a request has.

    high: errs upwards, for a count that somebody will rely on to fit a context window. Otherwise
        the estimate is for typical text.
    file_sizes: the size in bytes of each attachment that is a path, since the core reads no file.
    """
    image = _LARGEST_IMAGE if high else _TYPICAL_IMAGE
    tokens = _TOKENS_PER_MESSAGE * len(request.messages)
    texts = [request.system or ""]
    texts += (tool.name + tool.description + json.dumps(tool.parameters) for tool in request.tools)
    if isinstance(request.response_format, Schema):
        texts.append(json.dumps(request.response_format.schema))
    for part in parts_of(request):
        if isinstance(part, Image):
            tokens += image
        elif isinstance(part, Document):  # its pages are read as images too
            size = len(part.data or b"") or file_sizes.get(part.path or "", 0)
            tokens += max(size // _DOCUMENT_BYTES_PER_TOKEN, image)
        elif isinstance(part, TextFile):
            texts.append((part.data or b"").decode())
            tokens += file_sizes.get(part.path or "", 0) // (1 if high else _BYTES_PER_TOKEN)
        elif isinstance(part, ToolCall):
            texts.append(part.name + part.arguments)
        elif isinstance(part, ToolResult):
            texts.append(part.content)
        elif isinstance(part, Opaque):
            texts.append(json.dumps(part.data))
        else:
            texts.append(part.text)
    data = "".join(texts).encode(errors="replace")
    single = len(data.translate(None, _WORD_BYTES)) if high else 0
    return tokens + single + (len(data) - single) // _BYTES_PER_TOKEN


def parts_of(request: Request) -> Iterator[Part]:
    """Yield the parts of all messages, and the attachments of their tool results."""
    for message in request.messages:
        for part in message.parts:
            yield part
            if isinstance(part, ToolResult):
                yield from part.attachments


def count_words(text: str) -> int:
    """Count the words that have a letter. No tokenizer makes fewer tokens than half of that."""
    return sum(word.isalpha() or any(map(str.isalpha, word)) for word in text.split())
