"""Sending attachments that are paths, without holding the files in memory.

A request needs its exact Content-Length before its first byte, so each file is visited twice.
`measure` works out how long the file will be once it is encoded, and notes its stamp. While the
request is sent, the file is read and encoded in blocks, and must still have that stamp.
"""

import codecs
import json
from base64 import b64encode
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import anyio.to_thread

from svir_core import Body, Document, Error, Image, Request, TextFile
from svir_core._encoding.body import FileSpan
from svir_core._encoding.encoder import BaseEncoder
from svir_core._values.checks import check
from svir_core._values.media import document_type, image_type
from svir_core._values.parts import Attachment
from svir_core._values.request import map_attachments
from svir_core._values.tokens import parts_of

from .._attachments import BLOCK, NOT_UTF8, file_error, read_blocks, stamp_of


async def encode_files(encoder: BaseEncoder, request: Request) -> Body:
    """Like `encoder.encode(request)`, but attachments may be paths. Send it with `stream_body`."""
    if has_paths(request):
        request = await with_true_types(request)
    return encoder.make_body(request, await measure(encoder.lay_out(request)))


def stream_body(body: Body) -> AsyncIterable[bytes]:
    """Return the body's bytes in blocks. Files are read as it is consumed; it can be repeated."""
    check("body", body, Body)
    return _Repeatable(body, lambda: None)


def payload(body: Body, on_block: Callable[[], None]) -> bytes | AsyncIterable[bytes]:
    """Return the body in the form that a transport takes: bytes, unless it has files.

    `on_block` is called for each block that the transport takes. That shows the deadlines that
    the upload is advancing, even if the transport is a user's own and reports nothing.
    """
    has_files = FileSpan in map(type, body.segments)
    return _Repeatable(body, on_block) if has_files else bytes(body)


async def file_sizes(request: Request) -> dict[str, int]:
    """Return the size of each attached file. One that cannot be read fails when it is sent."""
    sizes = {}
    for part in parts_of(request):
        if isinstance(part, Attachment) and part.path:
            with suppress(OSError, ValueError):
                sizes[part.path] = (await anyio.Path(part.path).stat()).st_size
    return sizes


def has_paths(request: Request) -> bool:
    return any(isinstance(part, Attachment) and part.path for part in parts_of(request))


async def with_true_types(request: Request) -> Request:
    """Let the first bytes of each attached image and document decide its type, over its label."""

    def relabelled(file: Any) -> Any:
        if not (isinstance(file, Image | Document) and file.path):
            return file
        with suppress(Error):  # measuring the file reports that
            start = next(read_blocks(file.path, stamp_of(file.path)))
            true_type = image_type if isinstance(file, Image) else document_type
            return replace(file, media_type=true_type(start, file.media_type or ""))
        return file

    def relabel() -> Request:
        return request.replace(messages=[map_attachments(m, relabelled) for m in request.messages])

    return await anyio.to_thread.run_sync(relabel, abandon_on_cancel=True)


async def measure(layout: Sequence[bytes | Attachment]) -> list[bytes | FileSpan]:
    """Replace each attachment in an encoder's layout by a span with its encoded length."""
    return [item if isinstance(item, bytes) else await _measure_file(item) for item in layout]


async def _measure_file(attachment: Attachment) -> FileSpan:
    return await anyio.to_thread.run_sync(_span, attachment, abandon_on_cancel=True)


class _Repeatable:
    def __init__(self, body: Body, on_block: Callable[[], None]) -> None:
        self._on_block = on_block
        self._body = body

    def __aiter__(self) -> "_Blocks":
        return _Blocks(self._body, self._on_block)


class _Blocks:
    """One pass over a body. Unlike an async generator, it needs no closing if a send fails."""

    def __init__(self, body: Body, on_block: Callable[[], None]) -> None:
        self._on_block = on_block
        self._blocks = _blocks_of(body)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        block = await anyio.to_thread.run_sync(next, self._blocks, b"", abandon_on_cancel=True)
        if not block:
            raise StopAsyncIteration
        self._on_block()
        return block


def _blocks_of(body: Body) -> Iterator[bytes]:
    for segment in body.segments:
        if isinstance(segment, bytes):
            yield from (segment[n : n + BLOCK] for n in range(0, len(segment), BLOCK))
            continue
        left = segment.length
        for block in _encoded(segment.attachment, segment.stamp):
            left -= len(block)
            if left < 0:
                break
            yield block
        if left:
            raise file_error(segment.attachment.path, "is not as long as was measured or declared")


def _span(attachment: Attachment) -> FileSpan:
    stamp = stamp_of(attachment.path or "")
    if not isinstance(attachment, TextFile):
        return FileSpan(attachment, (stamp.size + 2) // 3 * 4, stamp)
    if attachment.escaped_len is not None:
        return FileSpan(attachment, attachment.escaped_len, stamp)
    return FileSpan(attachment, sum(map(len, _encoded(attachment, stamp))), stamp)


def _encoded(attachment: Attachment, stamp: tuple[int, ...]) -> Iterator[bytes]:
    """Yield a file as the content of a JSON string: text is escaped, and the rest is base64."""
    utf8 = codecs.getincrementaldecoder("utf-8")()
    for block in read_blocks(attachment.path or "", stamp):
        if isinstance(attachment, TextFile):
            try:
                text = utf8.decode(block, final=len(block) < BLOCK)
            except UnicodeDecodeError:
                raise file_error(attachment.path, NOT_UTF8) from None
            encoded = json.dumps(text, ensure_ascii=False)[1:-1].encode()
        else:
            encoded = b64encode(block)
        if encoded:  # an empty block would be taken for the end of the body
            yield encoded
