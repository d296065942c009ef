"""A short cut past the JSON parser, for events that repeat the one before but for their delta.

When a decoder has read an event that did nothing but add one string to the answer, it describes
that in a `Lane`. The event's bytes then become a template: literals, a hole for the string, and
holes for the values that the decoder does not read. A later event that fits the template has the
same structure, so only its string is read. Every other event takes the full path, and ends the
template, since it may change what the next event means.

A template's regular expression has only the lengths of the literals; their bytes are compared
apart. So the cache of compiled expressions holds nothing of any response.

A decoder without a `Shortcut` gives the same results, more slowly.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from json.decoder import scanstring  # type: ignore[attr-defined]
from operator import itemgetter
from typing import Any, NamedTuple

from ._json import Object, parse
from ._sse import read_fields

_LONGEST_EVENT = 4096
_LONGEST_PAUSE = 256  # events between two tries at learning, when templates keep missing

_STRING = rb'[^"\\\x00-\x1f]*(?:\\[ -~][^"\\\x00-\x1f]*)*'
_DELTA = b"(" + _STRING + b")"
_FREE_STRING = rb"[ !#-\[\]-~]*"
_FREE_INTEGER = rb"(?:0|[1-9][0-9]{0,17})"
_ENDING = rb" *\}(?:\n\n|\r\n\r\n?|\r\r)"  # Anthropic pads its events before the last brace
_LAST_BRACE = re.compile(rb"(?<! )" + _ENDING + rb"\Z")

_compile = lru_cache(maxsize=256)(re.compile)


class Lane(NamedTuple):
    """A promise that an event like the last, with another string at `path`, is `add(string)`.

    The keys in `free`, at the top of the event, may have any string or integer as well.
    """

    path: tuple[str | int, ...]
    add: Callable[[str], None]
    free: tuple[str, ...]


class _Template(NamedTuple):
    match: Callable[[bytes, int, int], re.Match[bytes] | None]
    pick_literals: Callable[[tuple[bytes, ...]], object]
    literals: tuple[bytes, ...]
    delta_group: int
    add: Callable[[str], None]


class Shortcut:
    def __init__(self, event_bytes: int) -> None:
        self._longest = min(event_bytes, _LONGEST_EVENT)
        self._template: _Template | None = None
        self._pause = 0  # doubles with each template that is never used
        self._wait = 0

    def read(self, data: bytes, position: int) -> int:
        """Read the events at `position` that fit the template, and return where they end."""
        if self._template is None:
            return position
        match, pick_literals, literals, delta_group, add = self._template
        while found := match(data, position, position + self._longest):
            groups = found.groups()
            if pick_literals(groups) != literals:
                break
            try:
                text = groups[delta_group].decode()
                if "\\" in text:
                    text = scanstring(text + '"', 0)[0]
            except ValueError:
                break
            if not text:
                break
            add(text)
            self._pause = self._wait = 0
            position = found.end()
            if position == len(data):
                break
        return position

    def learn(self, block: bytes, event: Object, lane: Lane | None) -> None:
        """Take note of an event that took the full path."""
        self._template = None
        if lane is None or len(block) > self._longest:
            return
        if self._wait:
            self._wait -= 1
            return
        self._template = _template_of(block, event, lane)
        self._wait = self._pause
        self._pause = min(2 * self._pause + 1, _LONGEST_PAUSE)


def _template_of(block: bytes, event: Object, lane: Lane) -> _Template | None:
    ending = _LAST_BRACE.search(block)
    holes = _find_holes(block, event, lane)
    if not ending or not holes:
        return None
    expression = b"(?s)"
    literals = []
    delta_group = position = 0
    for start, end, hole in (*holes, (ending.start(), len(block), _ENDING)):
        literals.append(block[position:start])
        expression += b"(.{%d})%s" % (start - position, hole)
        if hole is _DELTA:
            delta_group = len(literals)
        position = end
    pick = itemgetter(*(group for group in range(len(literals) + 1) if group != delta_group))
    return _Template(_compile(expression).match, pick, tuple(literals), delta_group, lane.add)


def _find_holes(block: bytes, event: Object, lane: Lane) -> list[tuple[int, int, bytes]] | None:
    """Find the values of the delta and the free keys in the bytes, and prove that they are those.

    The proof: with a sentinel in each hole, the parser finds each sentinel at its path.
    """
    paths = [lane.path, *((key,) for key in lane.free if type(event.get(key)) in (str, int))]
    holes = []
    for number, path in enumerate(paths, 1):
        value = _at(event, path)
        sentinel = number if type(value) is int else str(number)
        found = _value_of(str(path[-1]), type(value) is int).search(block)
        if not found or value == sentinel:
            return None
        hole = _DELTA if number == 1 else _FREE_INTEGER if type(value) is int else _FREE_STRING
        holes.append((*found.span(1), hole, path, sentinel))
    holes.sort(key=itemgetter(0))

    probe = block
    for start, end, _, _, sentinel in reversed(holes):
        probe = probe[:start] + str(sentinel).encode() + probe[end:]
    parsed = parse(read_fields(probe.decode(errors="replace")).data or "")
    if any(_at(parsed, path) != sentinel for *_, path, sentinel in holes):
        return None
    return [(start, end, hole) for start, end, hole, _, _ in holes]


@lru_cache(maxsize=64)
def _value_of(key: str, is_integer: bool) -> re.Pattern[bytes]:
    value = rb"([0-9]+)" if is_integer else b'"' + _DELTA + b'"'
    return re.compile(b'"%s": ?%s' % (key.encode(), value))


def _at(value: Any, path: tuple[str | int, ...]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
