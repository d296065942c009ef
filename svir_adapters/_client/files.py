"""Attachments that are paths: measured first, and read in blocks while they are sent."""

import codecs
import json
import os
import stat
from base64 import b64encode
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Self

import anyio.to_thread

from svir_core import Body, Error, Request, TextFile
from svir_core._encoding.body import FileSpan
from svir_core._encoding.encoder import BaseEncoder
from svir_core._values.checks import check
from svir_core._values.parts import Attachment
from svir_core._values.tokens import parts_of

BLOCK = 3 * 64 * 1024  # a multiple of 3, so that blocks in base64 need no padding between them


async def encode_files(encoder: BaseEncoder, request: Request) -> Body:
    """Like `encoder.encode(request)`, but attachments may be paths. Send it with `stream_body`."""
    return encoder.make_body(request, await measure(encoder.lay_out(request)))


def stream_body(body: Body) -> AsyncIterable[bytes]:
    """Return the body's bytes in blocks. Files are read as it is consumed; it can be repeated."""
    check("body", body, Body)
    return _Repeatable(body, lambda: None)


def payload(body: Body, on_block: Callable[[], None]) -> bytes | AsyncIterable[bytes]:
    """`on_block` shows that an upload advances, also through a transport that does not tell."""
    for segment in body.segments:
        if isinstance(segment, FileSpan):
            return _Repeatable(body, on_block)
    return bytes(body)


async def file_sizes(request: Request) -> dict[str, int]:
    """Return the size of each attached file. One that cannot be read fails when it is sent."""
    sizes = {}
    for part in parts_of(request):
        if isinstance(part, Attachment) and part.path:
            with suppress(OSError, ValueError):
                sizes[part.path] = (await anyio.Path(part.path).stat()).st_size
    return sizes


async def measure(layout: Sequence[bytes | Attachment]) -> list[bytes | FileSpan]:
    segments: list[bytes | FileSpan] = []
    for item in layout:
        if isinstance(item, bytes):
            segments.append(item)
        else:
            segments.append(await anyio.to_thread.run_sync(_span, item, abandon_on_cancel=True))
    return segments


class _Repeatable:
    def __init__(self, body: Body, on_block: Callable[[], None]) -> None:
        self._on_block = on_block
        self._body = body

    def __aiter__(self) -> "_Blocks":
        return _Blocks(self._body, self._on_block)


class _Blocks:
    """Not an async generator, and with no file open between blocks: it may be dropped anywhere."""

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
            raise _problem(segment.attachment, "is not as long as was measured or declared")


def _span(attachment: Attachment) -> FileSpan:
    with _reading(attachment) as path:
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise _problem(attachment, "is not a regular file; read it yourself and use from_bytes")
    stamp = _stamp(status)
    if not isinstance(attachment, TextFile):
        return FileSpan(attachment, (status.st_size + 2) // 3 * 4, stamp)
    if attachment.escaped_len is not None:
        return FileSpan(attachment, attachment.escaped_len, stamp)
    return FileSpan(attachment, sum(map(len, _encoded(attachment, stamp))), stamp)


def _encoded(attachment: Attachment, stamp: tuple[int, ...]) -> Iterator[bytes]:
    """Yield a file as it stands inside a JSON string."""
    utf8 = codecs.getincrementaldecoder("utf-8")()
    for offset in count(0, BLOCK):
        with _reading(attachment) as path:
            data = _read(path, offset, stamp)
            if data is None:
                raise _problem(attachment, "changed after it was measured; send it again")
            is_last = len(data) < BLOCK
            if isinstance(attachment, TextFile):
                data = json.dumps(utf8.decode(data, is_last), ensure_ascii=False)[1:-1].encode()
            else:
                data = b64encode(data)
        if data:
            yield data
        if is_last:
            return


def _read(path: str, offset: int, stamp: tuple[int, ...]) -> bytes | None:
    """Read a block, unless the file is not what it was."""
    if _stamp(os.stat(path)) != stamp:  # before opening it too: a pipe in its place would block
        return None
    with open(path, "rb") as file:
        file.seek(offset)
        data = file.read(BLOCK)
    return data if _stamp(os.stat(path)) == stamp else None


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _reading(attachment: Attachment) -> Iterator[str]:
    try:
        yield attachment.path or ""
    except UnicodeDecodeError:
        raise _problem(attachment, "is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as failure:
        reason = getattr(failure, "strerror", None) or "no valid path"
        raise _problem(attachment, f"cannot be read ({reason}); check the path") from None


def _problem(attachment: Attachment, what: str) -> Error:
    return Error("attachment", f"the file {attachment.path!r} {what}")
