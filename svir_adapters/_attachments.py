"""Reading attached files, and embedding their content in a conversation.

`read_blocks` is the one reader of attached files. The client sends a file with it, `Cache` hashes
one with it, and `embed_files` loads one with it. Everything here blocks, so async code runs it in
a worker thread.
"""

import dataclasses
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, TypeVar

from svir_core import Error, Message, Request
from svir_core._values.parts import Attachment
from svir_core._values.request import map_attachments

T = TypeVar("T", Request, Message)

BLOCK = 3 * 64 * 1024  # a multiple of 3, so that blocks in base64 need no padding between them
NOT_UTF8 = "is not UTF-8 text; save it as UTF-8"


def embed_files(value: T) -> T:
    """Return a request or a message with each attachment's content in place of its path.

    The result of `to_dict()` then means the same on any machine. This function blocks while it
    reads the files. It raises an `Error` of the kind `attachment` if one cannot be read.
    """
    if isinstance(value, Request):
        return value.replace(messages=[embed_files(message) for message in value.messages])
    return map_attachments(value, _embed)


def _embed(attachment: Attachment) -> Attachment:
    if (path := attachment.path) is None:
        return attachment
    data = b"".join(read_blocks(path, stamp_of(path)))
    try:
        return dataclasses.replace(attachment, path=None, data=data)
    except ValueError:  # a TextFile checks its data
        raise file_error(path, NOT_UTF8) from None


class Stamp(NamedTuple):
    """The facts about a file that change when it is written to or replaced."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(path: str) -> Stamp:
    """Return a file's stamp. Refuse a pipe or a device, because reading one might never end."""
    with _reading(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise file_error(path, "is not a regular file; read it yourself and use from_bytes")
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_blocks(path: str, stamp: tuple[int, ...]) -> Iterator[bytes]:
    """Yield a file in blocks of `BLOCK` bytes, ending with a shorter one that may be empty.

    Raise if the file no longer has this stamp, so that two versions of it are never mixed. The
    file is opened anew for each block, so the iterator can be dropped at any point without a leak.
    """

    def check_unchanged() -> None:
        if stamp_of(path) != stamp:
            raise file_error(path, "changed after it was measured; send it again")

    for offset in count(0, BLOCK):
        check_unchanged()  # before opening too, since opening a pipe in its place would block
        with _reading(path), open(path, "rb") as file:
            file.seek(offset)
            block = file.read(BLOCK)
        check_unchanged()
        yield block
        if len(block) < BLOCK:
            return


def file_error(path: str | None, problem: str) -> Error:
    return Error("attachment", f"the file {path!r} {problem}")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as failure:
        reason = getattr(failure, "strerror", None) or "the path is not valid"
        raise file_error(path, f"cannot be read ({reason}); check the path") from None
