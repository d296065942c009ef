"""Server-sent events: cutting bytes into blocks, and reading a block's fields.

Nothing here knows what an event means.
"""

import re
from codecs import BOM_UTF8

from .._values.errors import Error

_LINE_ENDS = re.compile(rb"[\r\n]+")
_LINE_END = re.compile(rb"[\r\n]")
# CR LF is one line end; any other two in a row make a blank line. A block ends at the first byte
# of that line, so nothing waits for an LF that may follow. If one does, the next block skips it.
_BLANK_LINE = re.compile(rb"\n[\r\n]|\r\r")


class Framer:
    """Cuts a stream into blocks: an event up to its blank line, or a comment between events.

    Time is linear, and a block is the same however the stream was cut.
    """

    def __init__(self, limit: int) -> None:
        self.held = bytearray()  # the start of a block whose end has not come
        self._limit = limit
        self._at_start = True
        self._has_seen_cr = False

    def cut(self, data: bytes, start: int) -> tuple[bytes, int]:
        """Return the next block, empty if `data` completes none, and the position after it."""
        held = self.held
        if not held and data[start] in b"\r\n" and (skipped := _LINE_ENDS.match(data, start)):
            self._at_start = False
            return b"", skipped.end()

        is_comment = (held[0] if held else data[start]) == ord(":")
        end: int | None
        if held and _BLANK_LINE.match(held[-1:] + data[start : start + 1]):
            end = start + 1
        else:
            end = self._find_end(data, start, is_comment)

        if len(held) + (end or len(data)) - start > self._limit:
            raise Error(
                "response_limit",
                f"an event is longer than {self._limit} bytes; raise Limits.event_bytes to read it",
            )
        if end is None:
            held += data[start:]
            return b"", len(data)
        return self.take(data[start:end]), end

    def _find_end(self, data: bytes, start: int, is_comment: bool) -> int | None:
        if not (is_comment or self._has_seen_cr):  # `find` is many times quicker than a pattern
            index = data.find(b"\n\n", start)
            end = None if index < 0 else index + 2
            if data.find(b"\r", start, end) < 0:
                return end
            self._has_seen_cr = True
        found = (_LINE_END if is_comment else _BLANK_LINE).search(data, start)
        return found.end() if found else None

    def take(self, tail: bytes = b"") -> bytes:
        """End the block that is held with `tail`, and return it."""
        block = tail
        if self.held:
            block = b"".join((self.held, tail))
            self.held.clear()
        if self._at_start:
            self._at_start = False
            return block.removeprefix(BOM_UTF8)
        return block


def read_fields(block: str) -> tuple[str, str | None, dict[str, str]]:
    """Return an event's name, its data, and the fields that server-sent events do not have."""
    name = ""
    data = []
    others = {}
    for line in block.replace("\r", "\n").split("\n"):
        if not line:
            continue
        key, _, value = line.partition(":")
        if key == "data":
            data.append(value.removeprefix(" "))
        elif key == "event":
            name = value.strip()
        elif key not in ("", "id", "retry"):
            others[key] = value
    return name, "\n".join(data) if data else None, others
