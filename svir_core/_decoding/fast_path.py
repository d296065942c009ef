"""Skips the JSON parser for events that differ from the previous one only in their delta.

Most of a stream is the same event over and over, with one string changed:

    data: {"id":"c1","choices":[{"delta":{"content":"Hel"}}]}
    data: {"id":"c1","choices":[{"delta":{"content":"lo"}}]}

When an event did nothing but add one string to the answer, the reader says so by returning a
`Repeat`. The event's bytes then become a template, which consists of literal bytes, a hole for the
string, and holes for values that the reader ignores. A later event that matches the template must
have the same JSON structure, so only its string is decoded. Any other event goes to the parser and
discards the template, because it may change what later events mean.

The template's regular expression holds only the lengths of the literals, and their bytes are
compared separately. So responses of the same shape share one compiled expression, and the
process-wide cache of expressions never holds data from a response.

Making a template takes time. When templates keep going unused, `FastPath` backs off exponentially
before it makes another.

This is purely an optimisation: a decoder that never makes a template gives the same results.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from json.decoder import scanstring  # type: ignore[attr-defined]
from operator import itemgetter
from typing import TypeAlias

from .._building.builder import Append
from .._values.jsontext import SURROGATE, Object, parse
from .reader import Repeat
from .sse import read_fields

# Reads the events from a position on that fit the template, and returns where they end.
_Read: TypeAlias = Callable[[bytes, int], int]
_Hole: TypeAlias = tuple[int, int, bytes]  # where it starts and ends, and what may stand there

_MAX_EVENT_BYTES = 4096
_MAX_PAUSE = 256  # events between attempts to make a template, when templates go unused
_MAX_EXPRESSIONS = 16  # per response, since compiling one costs as much as parsing 50 events

# The first alternative is for speed. Escapes are checked when the string is read.
_DELTA = rb'"(?P<delta>[^"\\\x00-\x1f]++|(?:[^"\\\x00-\x1f]++|\\[ -~])++)"'
_SAME_DELTA = rb'"(?P=delta)"'
_ANY_STRING = rb'"[ !#-\[\]-~]*+"'
_ANY_INTEGER = rb"[1-9][0-9]{0,17}+"
# Patterns for the end of an event, keyed by the bytes after its last brace. Anthropic pads its
# events with spaces before that brace.
_ENDINGS = {b"\n\n": rb" *+\}\n\n", b"\r\r": rb" *+\}\r\r", b"\r\n\r": rb" *+\}\r\n\r\n?"}
_ENDINGS[b"\n"] = rb"\}\n"  # a line of JSON
_JSON_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"'

_compile = lru_cache(maxsize=256)(re.compile)


def _read_nothing(data: bytes, position: int) -> int:
    return position


class FastPath:
    def __init__(self, event_bytes: int) -> None:
        self.read: _Read = _read_nothing
        self.has_template = False
        self._longest = min(event_bytes, _MAX_EVENT_BYTES)
        self._expressions: set[bytes] = set()
        self._pause = 0  # doubles with each template that is never used
        self._events_to_skip = 0
        self._catch_up: Callable[[Object], object] | None = None
        self._last: re.Match[bytes] | None = None  # of the last event that took this path
        self._head = b""

    def forget(self) -> None:
        """Discard the template. This must happen before the reader sees any other event."""
        self.read, self.has_template = _read_nothing, False
        if self._last:
            self.catch_up()
        self._catch_up = None

    def catch_up(self) -> None:
        """Show the reader the last event that bypassed it, so it can update its token counts."""
        if last := self._last:
            self._last, self._pause, self._events_to_skip = None, 0, 0
            if self._catch_up:
                block = (self._head + last[0]).decode(errors="replace")
                self._catch_up(parse(read_fields(block)[1] or "", default={}))

    def learn(self, block: bytes, event: Object, repeat: Repeat) -> None:
        """Make a template of `block`, which is the bytes of `event`."""
        if len(block) > self._longest or self._is_pausing():
            return
        if not (holes := _find_holes(block, event, repeat)):
            return
        expression, groups = _make_template(block, holes)
        if len(self._expressions) < _MAX_EXPRESSIONS:
            self._expressions.add(expression)
        if expression in self._expressions:
            self.has_template = True
            self._head, self._catch_up = block[: holes[0][0]], repeat.catch_up
            self.read = self._make_loop(self._head, expression, groups, repeat.append)

    def _is_pausing(self) -> bool:
        if self._events_to_skip:
            self._events_to_skip -= 1
            return True
        self._events_to_skip = self._pause
        self._pause = min(2 * self._pause + 1, _MAX_PAUSE)
        return False

    def _make_loop(
        self, head: bytes, expression: bytes, groups: list[bytes | None], append: Append
    ) -> _Read:
        """Make the loop that runs for every token. All that it needs is in local names."""
        match, head_size, longest = _compile(expression).match, len(head), self._longest
        delta_group = groups.index(None)
        pick_literals = itemgetter(*range(delta_group), *range(delta_group + 1, len(groups)))
        literals = pick_literals(groups)

        def read(data: bytes, position: int) -> int:
            while data[position : (start := position + head_size)] == head:
                found = match(data, start, position + longest)
                if not found or pick_literals(groups := found.groups()) != literals:
                    break
                try:
                    text = groups[delta_group].decode()
                    if "\\" in text:
                        text = scanstring(text + '"', 0)[0]
                        if not text.isascii() and SURROGATE.search(text):
                            break
                except ValueError:
                    break
                append(text)
                self._last = found
                if (position := found.end()) == len(data):
                    break
            return position

        return read


def _find_holes(block: bytes, event: Object, repeat: Repeat) -> list[_Hole] | None:
    """Locate the values that may vary, or return None if their positions are not certain.

    The parser does not report positions, so keys are searched for in the raw bytes. That is safe if
    the event has one data line and no key is written with a Unicode escape. Then every key that the
    parser saw appears literally, and a key that appears only once must be the right one.
    """
    body, _, blank_line = block.rpartition(b"}")
    if blank_line not in _ENDINGS or block.count(b"data:") > 1:
        return None
    holes = []
    escapes = block.count(b"\\u") if b"\\" in block else 0
    for key in (repeat.key, *repeat.mirrors):
        if not (span := _find_only(block, key, str)):
            return None
        holes.append((*span, _SAME_DELTA))
        escapes -= escapes and block.count(b"\\u", *span)
    if escapes:
        return None
    holes.sort()
    holes[0] = (*holes[0][:2], _DELTA)
    holes.append((len(body.rstrip(b" ")), len(block), _ENDINGS[blank_line]))
    for key in repeat.ignored:
        if key not in event:
            continue
        kind = type(event[key])
        if kind in (str, int) and (span := _find_only(block, key, kind)):
            holes.append((*span, _ANY_STRING if kind is str else _ANY_INTEGER))
    for key in repeat.counters:
        holes += [
            (*found.span(1), _ANY_INTEGER) for found in _key_and_value(key, int).finditer(block)
        ]
    return sorted(holes)


def _find_only(block: bytes, key: str, kind: type) -> tuple[int, int] | None:
    """Return where the value is, if `key` stands only once with a value of this kind."""
    search = _key_and_value(key, kind).search
    found = search(block)
    return found.span(1) if found and not search(block, found.end()) else None


@cache
def _key_and_value(key: str, kind: type) -> re.Pattern[bytes]:
    value = _JSON_STRING if kind is str else rb"-?[0-9]+(?![0-9.eE])"
    return re.compile(rb'"%s"[ \t]*:[ \t]*(%s)' % (key.encode(), value))


def _make_template(block: bytes, holes: list[_Hole]) -> tuple[bytes, list[bytes | None]]:
    """Return a pattern for the event from its first hole on, and each group's expected bytes.

    None marks the group that captures the delta.
    """
    expression = b"(?s)"
    groups: list[bytes | None] = []
    position = 0
    for start, end, hole in holes:
        if position and (start > position or len(groups) < 2):  # the loop needs one literal
            groups.append(block[position:start])
            expression += b"(.{%d}+)" % (start - position)
        if hole is _DELTA:
            groups.append(None)
        expression += hole
        position = end
    return expression, groups
