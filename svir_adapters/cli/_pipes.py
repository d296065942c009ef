"""Reading and writing the standard streams without losing a byte.

A parent process may leave them non-blocking, and a signal may end a write halfway. Python's own
text and buffer layers then report a false end of input, or drop output, so these bypass them.
"""

import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from typing import Any, TextIO


def read_standard_input() -> Iterator[bytes]:
    """Yield the bytes as they come, to the real end."""
    with io.FileIO(0, closefd=False) as file:
        while (data := file.read(65536)) != b"":
            if data is None:
                select.select([file], [], [])
            else:
                yield data


def has_unread_input() -> bool:
    """Say whether standard input is a pipe or a file that has more to give. It reads nothing."""
    try:
        status = os.fstat(0)
    except OSError:
        return False
    if stat.S_ISREG(status.st_mode):
        return os.lseek(0, 0, os.SEEK_CUR) < status.st_size
    if not stat.S_ISFIFO(status.st_mode):
        return False
    if sys.platform == "win32":  # Windows cannot poll a pipe
        return True
    poll = select.poll()  # `selectors` cannot tell a closed, empty pipe from one with data
    poll.register(0, select.POLLIN)
    is_closed_and_empty = poll.poll(0) == [(0, select.POLLHUP)]
    return not is_closed_and_empty


def write_all(stream: TextIO | None, text: str) -> None:
    """Write all of the text now, or raise `OSError`."""
    if stream is None:  # the process was started with it closed
        return
    if not isinstance(stream, io.TextIOWrapper):  # a caller of `main` has replaced it
        print(text, end="", file=stream, flush=True)
        return
    stream.flush()
    file: Any = getattr(stream.buffer, "raw", stream.buffer)
    rest = memoryview(text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace"))
    while rest:
        written = file.write(rest)
        if written is None:
            select.select([], [file], [])
        else:
            rest = rest[written:]
