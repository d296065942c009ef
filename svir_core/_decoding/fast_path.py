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
from dataclasses import dataclass
from functools import lru_cache
from json.decoder import scanstring  # type: ignore[attr-defined]
from operator import itemgetter
from typing import Any, TypeAlias

from .._values.answer import ReasoningDelta, TextDelta
from .._values.jsontext import SURROGATE, Object, parse
from .builder import Draft
from .sse import read_fields

Path: TypeAlias = tuple[str | int, ...]
Add: TypeAlias = Callable[[str], None]
Read: TypeAlias = Callable[[bytes, int], int]
_Hole: TypeAlias = tuple[int, int, bytes]  # where it starts and ends, and what may stand there

_LONGEST_EVENT = 4096
_LONGEST_PAUSE = 256  # events between two tries at learning, when templates keep missing
_FIRST_SENTINEL = 73_000_001  # any number will do that a value is unlikely to be

_DELTA = rb'"(?!")([^"\\\x00-\x1f]*+(?:\\[ -~][^"\\\x00-\x1f]*+)*)"'
# Nearly twice as quick, and enough unless the string has a quote. Its escapes are checked later.
_DELTA_WITHOUT_QUOTES = rb'"([^"\x00-\x1f]++)"'
_FREE_STRING = rb'"[ !#-\[\]-~]*+"'
_FREE_INTEGER = rb"[1-9][0-9]{0,17}+"
# By what follows an event's last brace. Anthropic pads its events with spaces before that brace.
_ENDINGS = {b"\n\n": rb" *+\}\n\n", b"\r\r": rb" *+\}\r\r", b"\r\n\r": rb" *+\}\r\n\r\n?"}

_compile = lru_cache(maxsize=256)(re.compile)


@dataclass(slots=True)
class Lane:
    """A promise that an event like the last, with another string at `path`, is `add(string)`.

    The keys in `free`, at the top of the event, may have any string or integer. `add` may write
    to the draft, and append the string to `log`.
    """

    path: Path
    add: Add
    free: tuple[str, ...]
    log: list[str] | None = None


def _read_nothing(data: bytes, position: int) -> int:
    return position


class Shortcut:
    def __init__(self, draft: Draft, event_bytes: int) -> None:
        # Reads the events at a position that fit the template, and returns where they end.
        self.read: Read = _read_nothing
        self._draft = draft
        self._longest = min(event_bytes, _LONGEST_EVENT)
        self._previous: tuple[Path, Object] = (), {}  # the last lane's path, and its event
        self._changing: set[str] = set()
        self._was_used = [False]
        self._pause = 0  # doubles with each template that is never used
        self._wait = 0

    def learn(self, block: bytes, event: Object, lane: Lane | None, deltas: list[object]) -> None:
        """Take note of an event that took the full path, and of the deltas that it made."""
        self.read = _read_nothing
        if lane is None or len(block) > self._longest:
            return
        # A template costs time, and so does each hole. So it takes two events that are alike, and
        # a string gets a hole only once it has been seen to change. Numbers nearly always do.
        (path, previous), self._previous = self._previous, (lane.path, event)
        if path != lane.path:
            return
        self._changing.update([key for key in lane.free if event.get(key) != previous.get(key)])
        if self._is_backing_off():
            return
        free = [(key,) for key in lane.free if _needs_hole(event.get(key), key in self._changing)]
        head, _, blank_line = block.rpartition(b"}")
        if blank_line in _ENDINGS and (holes := _find_holes(block, event, [path, *free])):
            holes.append((len(head.rstrip(b" ")), len(block), _ENDINGS[blank_line]))
            match deltas:
                case [TextDelta(text) | ReasoningDelta(text) as delta] if text == _at(event, path):
                    self.read = self._reader(block, holes, lane, delta)
                case _:
                    self.read = self._reader(block, holes, lane, None)

    def _is_backing_off(self) -> bool:
        if self._was_used[0]:
            self._was_used[0], self._pause, self._wait = False, 0, 0
        if self._wait:
            self._wait -= 1
            return True
        self._wait, self._pause = self._pause, min(2 * self._pause + 1, _LONGEST_PAUSE)
        return False

    def _reader(
        self, block: bytes, holes: list[_Hole], lane: Lane, like: TextDelta | ReasoningDelta | None
    ) -> Read:
        """Make the loop that runs for every token. All that it needs is in local names."""
        expression, groups = _template(block, holes)
        match = _compile(expression.replace(_DELTA, _DELTA_WITHOUT_QUOTES)).match
        match_quotes = _compile(expression).match
        at = groups.index(None)
        pick_literals = itemgetter(*range(at), *range(at + 1, len(groups)))
        literals = pick_literals(groups)
        draft, longest, was_used = self._draft, self._longest, self._was_used
        add, log = lane.add, lane.log

        # Where the string became a delta as it was, the next is made here. Filling its slots costs
        # a third of what the checking constructor of a frozen dataclass does.
        run = like and draft.open_run(like)
        pieces = run and run.pieces
        source = like.source if isinstance(like, ReasoningDelta) else None
        kind, new = ReasoningDelta if source else TextDelta, object.__new__
        set_text, set_source = vars(kind)["text"].__set__, vars(ReasoningDelta)["source"].__set__

        def read(data: bytes, position: int) -> int:
            while found := (
                match(data, position, end := position + longest)
                or match_quotes(data, position, end)
            ):
                groups = found.groups()
                if pick_literals(groups) != literals:
                    break
                try:
                    text = groups[at].decode()
                    if "\\" in text:
                        text = scanstring(text + '"', 0)[0]
                        if not text.isascii() and SURROGATE.search(text):
                            break
                except ValueError:
                    break
                if pieces:
                    pieces.append(text)
                    set_text(delta := new(kind), text)
                    if source:
                        set_source(delta, source)
                    draft.events.append(delta)
                    if log:
                        log.append(text)
                else:
                    add(text)
                was_used[0] = True
                if (position := found.end()) == len(data):
                    break
            return position

        return read


def _template(block: bytes, holes: list[_Hole]) -> tuple[bytes, list[bytes | None]]:
    """Return the expression, and what each of its groups must be: a literal, or None for any."""
    expression = b"(?s)"
    groups: list[bytes | None] = []
    position = 0
    for start, end, hole in holes:
        if start > position:
            groups.append(block[position:start])
            expression += b"(.{%d}+)" % (start - position)
        if hole is _DELTA:
            groups.append(None)
        expression += hole
        position = end
    return expression, groups


def _find_holes(block: bytes, event: Object, paths: list[Path]) -> list[_Hole] | None:
    """Find the values at these paths in the bytes, and prove that they are those.

    The proof: with a sentinel in each hole, the parser finds each sentinel at its path.
    """
    holes, stand_ins, expected = [], {}, []
    for number, path in enumerate(paths, _FIRST_SENTINEL):
        value = _at(event, path)
        is_integer = type(value) is int
        expected.append(number if is_integer else str(number))
        found = _value_of(str(path[-1]), is_integer).search(block)
        if not found or value == expected[-1]:
            return None
        hole = _DELTA if path is paths[0] else _FREE_INTEGER if is_integer else _FREE_STRING
        holes.append((*found.span(1), hole))
        stand_ins[found.start(1)] = (b"%d" if is_integer else b'"%d"') % number
    holes.sort()

    probe = block
    for start, end, _ in reversed(holes):
        probe = probe[:start] + stand_ins[start] + probe[end:]
    _, data, _ = read_fields(probe.decode(errors="replace"))
    parsed = parse(data or "")
    return holes if [_at(parsed, path) for path in paths] == expected else None


def _needs_hole(value: object, has_changed: bool) -> bool:
    return (type(value) is str and has_changed) or (type(value) is int and value > 0)


@lru_cache(maxsize=64)
def _value_of(key: str, is_integer: bool) -> re.Pattern[bytes]:
    return re.compile(b'"%s": ?(%s)' % (key.encode(), rb"[0-9]+" if is_integer else _DELTA))


def _at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
