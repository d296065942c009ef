"""Splits a byte stream into server-sent events, and reads their fields.

The format is defined by the WHATWG HTML standard:
https://html.spec.whatwg.org/multipage/server-sent-events.html#parsing-an-event-stream

The `id` and `retry` fields are ignored, because svir does not reconnect to a stream. Unknown fields
are returned, though the standard says to ignore them, because some servers report errors in them.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from enum import Enum, auto
from json import JSONDecoder

from .._values.errors import Error
from .._values.jsontext import PARSER, Object, parse_at

_LINE_ENDS = re.compile(rb"[\r\n]+")
_LINE_END = re.compile(rb"[\r\n]")
# CR LF is one line end; any other two in a row make a blank line. A block ends at the first byte
# of that line, so nothing waits for an LF that may follow. If one does, the next block skips it.
_BLANK_LINE = re.compile(rb"\n[\r\n]|\r\r")
_COLON = ord(":")
_DONE = b"data: [DONE]\n\n"
_PLAIN_HEAD = re.compile(rb"(?:event: ?(?!error)([\w.]+)\r?\n)?data: ?(?=\{)")
_scan = PARSER.scan_once  # type: ignore[attr-defined]

# Only unusual data needs these patterns, and compiling them here would slow the import.
_NEXT_TOKEN = r"\s*(?:(?P<object>\{)|(?P<done>\[DONE\])|null\b|[^\n]*)"
_MAY_FOLLOW_A_VALUE = r"[ \t]*(?:[\n{\[]|null\b)"
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"?'

# An event is parsed in one synchronous step, which no timeout can interrupt. These limits keep that
# step short.
_MAX_TOKENS = 50_000  # side by side in one event's data
_BYTES_PER_VALUE = 16  # an event may hold one JSON value for so many bytes of its limit
_SMALL_EVENT = 1024 * 1024  # values are counted only in events larger than this


class Framer:
    """Splits a stream into blocks: an event up to its blank line, or a comment between events.

    Lines may end in LF, CR or CR LF, and the network may split the stream anywhere, even between CR
    and LF. The framer gives the same blocks however the stream was split. The start of an
    unfinished block waits in `held`. Only its last byte is looked at again, in case the blank line
    spans two chunks, so the time stays linear even if bytes arrive one by one.

    The framer works on bytes, because a chunk can end inside a UTF-8 character. A comment between
    events is a block of its own, so keep-alive comments never add up to the size limit.

    `cut` handles every case. `cut_plain` and `has_done_marker` are shortcuts for the common ones.
    """

    def __init__(self, limit: int) -> None:
        self.held = bytearray()  # the start of a block whose end has not come
        self._limit = limit
        self._longest_plain = min(limit, _SMALL_EVENT) - 1
        self._at_start = True
        self._has_seen_cr = False

    def cut_plain(self, data: bytes, start: int) -> tuple[str, Object, bytes, int] | None:
        """Read the usual event: one line with a JSON object, perhaps after a line with its name.

        Return the name, the object, the block and the position after it, or None for any other.
        This gives the same as `cut`, `read_fields` and a parser would, in half the time.
        """
        head = _PLAIN_HEAD.match(data, start)
        if not head or self.held:
            return None
        brace = head.end()
        line_end = data.find(b"\n", brace, start + self._longest_plain)
        if line_end < 0:
            return None
        end = line_end + 2
        if data[line_end - 1 : end] == b"\r\n\r":
            line_end -= 1
        elif data[line_end:end] != b"\n\n":
            return None
        try:
            line = data[brace:line_end].decode()
            event, size = _scan(line, 0)
        except (ValueError, StopIteration, RecursionError):
            return None
        if size < len(line) or "\r" in line:
            return None
        self._at_start = False
        name = head[1].decode() if head[1] else ""
        has_last_lf = end - line_end == 3 and data.startswith(b"\n", end)  # of CR LF CR LF
        return name, event, data[start:end], end + has_last_lf

    def has_done_marker(self, data: bytes, start: int) -> bool:
        """Say whether the next block is the usual end of a Chat Completions stream."""
        return data.startswith(_DONE, start) and not self.held and len(_DONE) <= self._limit

    def cut(self, data: bytes, start: int) -> tuple[bytes, int]:
        """Return the next block, empty if `data` completes none, and the position after it."""
        held = self.held
        if not held and data[start] in b"\r\n" and (skipped := _LINE_ENDS.match(data, start)):
            self._at_start = False
            return b"", skipped.end()

        is_comment = (held[0] if held else data[start]) == _COLON
        end: int | None
        if held and _BLANK_LINE.match(held[-1:] + data[start : start + 1]):
            end = start + 1
        else:
            end = self._find_end(data, start, is_comment)

        if len(held) + (end or len(data)) - start > self._limit:
            raise event_too_long(self._limit)
        if end is None:
            held += data[start:]
            return b"", len(data)
        return self.take(data[start:end]) if held or self._at_start else data[start:end], end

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
        """Return the held bytes followed by `tail`, without the stream's byte order mark."""
        block = tail
        if self.held:
            block = b"".join((self.held, tail))
            self.held.clear()
        if self._at_start:
            self._at_start = False
            return block.removeprefix(BOM_UTF8)
        return block


def event_too_long(limit: int) -> Error:
    detail = f"an event is longer than {limit} bytes; raise Limits.event_bytes to read it"
    return Error("response_limit", detail)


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


class Token(Enum):
    """What an event's data may hold beside JSON objects."""

    DONE = auto()
    JUNK = auto()
    BROKEN = auto()  # it opens an object, and does not parse


def split_data(data: str, parser: JSONDecoder) -> Iterator[tuple[Object | Token, bool]]:
    """Yield each thing in an event's data, and whether it is the last."""
    if data == "[DONE]":
        yield Token.DONE, True
        return
    next_token, may_follow = re.compile(_NEXT_TOKEN).match, re.compile(_MAY_FOLLOW_A_VALUE).match
    end = 0
    for _ in range(_MAX_TOKENS):
        token = next_token(data, end)
        assert token  # it matches anything
        end = token.end()
        value: Object | Token = Token.DONE if token.lastgroup == "done" else Token.JUNK
        if token.lastgroup == "object":
            value, end = parse_at(data, end - 1, parser) or (Token.BROKEN, len(data))
            if end < len(data) and not may_follow(data, end):
                value, end = Token.BROKEN, len(data)
        yield value, end == len(data)
        if end == len(data):
            return
    raise Error("response_limit", f"one event holds more than {_MAX_TOKENS} values in a row")


def check_value_count(block: str, event_bytes: int) -> None:
    """Reject an event with so many small values that parsing it would take seconds."""
    if len(block) <= _SMALL_EVENT:
        return
    limit = max(event_bytes // _BYTES_PER_VALUE, _SMALL_EVENT)
    # The second count leaves out what is inside strings. It is slower, and seldom needed.
    if _count_values(block) > limit and _count_values(re.sub(_JSON_STRING, "", block)) > limit:
        raise Error(
            "response_limit",
            f"one event holds more than {limit} values; raise Limits.event_bytes to read it",
        )


def _count_values(text: str) -> int:
    # Indented JSON has a line and a comma for each value, which must not count twice.
    return max(sum(map(text.count, ",{[")), text.count("\n"))
