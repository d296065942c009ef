"""What every protocol's decoder shares: the push interface, framing, limits and failure."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import ClassVar, Literal, Self, TypeAlias

from .._http.error_body import is_failure, parse_body
from .._http.status import error_in_stream
from .._values.answer import Completed, Event, FinishReason, Timing
from .._values.checks import check, check_choice, check_number
from .._values.errors import Error, Partial
from .._values.jsontext import Object, field, parse_at
from .._values.repairs import Repair
from .builder import Draft
from .fast_path import Lane, Shortcut
from .finish import settle
from .sse import Framer, read_fields
from .think import Think

Mode: TypeAlias = Literal["lenient", "strict"]

_TOKEN = re.compile(r"\s*(?:(?P<object>\{)|(?P<done>\[DONE\])|null\b|[^\n]*)")
_MAY_FOLLOW_A_VALUE = re.compile(r"[ \t]*(?:[\n{\[]|null\b)")


@dataclass(frozen=True)
class Limits:
    """How much of a response is read. Passing a limit is `response_limit`."""

    wire_bytes: int = 256 * 1024 * 1024
    event_bytes: int = 16 * 1024 * 1024
    tool_calls: int = 128

    def __post_init__(self) -> None:
        check_number("wire_bytes", self.wire_bytes, least=1)
        check_number("event_bytes", self.event_bytes, least=1)
        check_number("tool_calls", self.tool_calls)


DEFAULT_LIMITS = Limits()


class BaseDecoder(ABC):
    """Reads one response. The outcome never depends on how its bytes were cut."""

    _protocol: ClassVar[str]

    def __init__(
        self,
        mode: Mode = "lenient",
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
    ) -> None:
        check_choice("mode", mode, Mode)
        check_choice("think", think, Think)
        check("limits", limits, Limits)
        check_number("max_tokens", max_tokens, int | None, least=1)
        self._draft = draft = Draft(mode == "strict", think, limits.tool_calls)
        self._framer = Framer(limits.event_bytes)
        self._shortcut: Shortcut | None = Shortcut(draft, limits.event_bytes)
        self._parser = json.JSONDecoder(parse_constant=lambda _: draft.repair(Repair.NOT_A_NUMBER))
        self._limits = limits
        self._room = limits.wire_bytes
        self._max_tokens = max_tokens
        self._is_done = False
        self._has_data = False
        self._created = monotonic()
        self._first_delta = self._last_delta = 0.0
        self._start()

    @classmethod
    def strict(
        cls,
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
    ) -> Self:
        """Make a decoder that holds the server to the protocol."""
        return cls("strict", limits=limits, think=think, max_tokens=max_tokens)

    @classmethod
    def lenient(
        cls,
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
    ) -> Self:
        """Make a decoder that repairs a dialect where it has exactly one sensible reading."""
        return cls("lenient", limits=limits, think=think, max_tokens=max_tokens)

    @property
    def is_done(self) -> bool:
        """Whether `Completed` or an `Error` has come out."""
        return self._is_done

    @property
    def partial(self) -> Partial:
        """What has been delivered so far."""
        return self._draft.partial()

    def decode(self, pieces: Iterable[bytes]) -> Iterator[Event]:
        """Read a whole response: yield its events, which end in `Completed`, or raise `Error`."""
        for piece in pieces:
            for item in self.push(piece):
                if isinstance(item, Error):
                    raise item
                yield item
            if self._is_done:
                return
        yield from self.finish()

    def push(self, data: bytes) -> list[Event | Error]:
        """Return what these bytes complete. Bad input gives an `Error`, as the last item."""
        if type(data) is not bytes:
            check("data", data, bytes | bytearray | memoryview)
            data = bytes(data)
        if self._is_done:
            return []
        events = self._draft.events = []
        self._room -= (size := len(data))
        try:
            if self._room < 0:
                self._feed_to_limit(data[: self._room])
            elif self._framer.held or not self._shortcut:
                self._feed(data, 0)
            elif (position := self._shortcut.read(data, 0)) < size:
                self._feed(data, position)
        except Error as error:
            events.append(self._fail(error))
        if events:
            self._last_delta = monotonic()
            if not self._first_delta:
                self._first_delta = self._last_delta
        return events

    def finish(self) -> list[Event]:
        """End the input, and return what that completes. Raises the `Error` if it fails."""
        if self._is_done:
            return []
        events = self._draft.events = []
        try:
            self._read_unterminated(self._framer.take())
            if not self._is_done:
                self._read_end()
        except Error as error:
            failure = self._fail(error)
        else:
            return events
        raise failure

    def abort(self, error: Error) -> Error:
        """End the answer for an outside reason, such as a broken connection or a deadline.

        Return `error`, with what had arrived as its `partial`.
        """
        check("error", error, Error)
        self._draft.events = []
        return self._fail(error)

    # What a protocol adds.

    @abstractmethod
    def _start(self) -> None:
        """Set up the protocol's own state."""

    @abstractmethod
    def _read(self, event: Object, name: str) -> Lane | None:
        """Read an event that is no error. Return a `Lane` if all it did was add one string."""

    def _check_name(self, name: str) -> None:  # noqa: B027
        """Judge the name of an event."""

    def _read_done_marker(self) -> None:
        raise self._truncated()

    def _read_end(self) -> None:
        """The input has ended between two events."""
        raise self._truncated()

    # What a protocol calls.

    def _type_of(self, event: Object, name: str) -> str:
        """Go by the data's `type`, since some servers send no names."""
        kind = field(event, "type", str)
        if kind is None:
            self._draft.repair(Repair.MISSING_TYPE)
        return kind or name

    def _truncated(self) -> Error:
        if self._has_data:
            return Error("truncated_stream", "the stream ended before the answer did")
        return Error("truncated_stream", "no event came; server-sent events in UTF-8 were expected")

    def _complete(self, finish: FinishReason, raw: str | None, *, is_sure: bool = True) -> None:
        """End the answer. A finish that is not sure gives way to a used-up `max_tokens`."""
        draft = self._draft
        draft.release()
        # A server may drop a call that the limit cut, and report the others as all there is.
        is_sure = is_sure and not draft.calls and finish is not FinishReason.TOOL_CALLS
        at_limit = self._max_tokens is not None and draft.output_tokens == self._max_tokens
        if at_limit and not is_sure and finish in (FinishReason.STOP, FinishReason.TOOL_CALLS):
            draft.repair(Repair.TOKEN_LIMIT)
            finish = FinishReason.LENGTH
        last = monotonic() if draft.events else self._last_delta
        first = self._first_delta or last
        timing = Timing(first - self._created, last - self._created) if last else None
        draft.events.append(Completed(settle(draft, self._protocol, finish, raw, timing)))
        self._is_done = True

    # From bytes to `_read`.

    def _feed(self, data: bytes, position: int) -> None:
        framer, shortcut = self._framer, self._shortcut
        while position < len(data):
            was_cut = bool(framer.held)
            block, position = framer.cut(data, position)
            if block and not (shortcut and was_cut and shortcut.read(block, 0)):
                self._read_block(block)
            if self._is_done:
                return
            if shortcut and position < len(data):
                position = shortcut.read(data, position)

    def _feed_to_limit(self, data: bytes) -> None:
        self._feed(data, 0)
        if not self._is_done:
            raise Error(
                "response_limit",
                f"the response is longer than {self._limits.wire_bytes} bytes; raise "
                "Limits.wire_bytes to read it",
            )

    def _read_unterminated(self, block: bytes) -> None:
        if all(line.startswith(b":") for line in block.strip().splitlines()):
            return
        if self._draft.strict:
            self._has_data |= b"data:" in block
            raise self._truncated()
        self._draft.repair(Repair.UNTERMINATED_EVENT)
        self._read_block(block, is_last=True)

    def _read_block(self, block: bytes, is_last: bool = False) -> None:
        try:
            text = block.decode()
        except UnicodeDecodeError:
            self._draft.repair(Repair.INVALID_UTF8)
            text = block.decode(errors="replace")
        name, data, others = read_fields(text)
        if name == "error" or "error" in others:
            report = parse_body(others.get("error") or data or "")
            if is_last and isinstance(report, str) and report.lstrip()[:1] in ("", "{"):
                raise self._truncated()
            raise error_in_stream(report)
        if others:
            _raise_if_error_body(text)
            self._draft.repair(Repair.UNKNOWN_FIELD)
        if name:
            self._check_name(name)
        if data is None:
            if is_last:
                raise self._truncated()
            return
        self._has_data = True
        for event in self._values(data.strip(), is_last):
            if event is None:
                self._read_done_marker()
            elif is_failure(event):
                raise error_in_stream(event)
            else:
                mark = len(self._draft.events)
                lane = self._read(event, name)
                if self._shortcut:
                    self._shortcut.learn(block, event, lane, self._draft.events[mark:])
            if self._is_done:
                return

    def _values(self, data: str, is_last: bool) -> Iterable[Object | None]:
        """Return the objects in an event's data, and None for [DONE]."""
        parsed = parse_at(data, 0, self._parser) if data.startswith("{") else None
        if parsed and parsed[1] == len(data):
            return [parsed[0]]
        return self._odd_values(data, is_last)

    def _odd_values(self, data: str, is_last: bool) -> Iterator[Object | None]:
        if data.startswith("[") and data != "[DONE]":
            _raise_if_error_body(data)
        end = 0
        while token := _TOKEN.match(data, end):
            value, end = None, token.end()
            if token.lastgroup == "object":
                value, end = parse_at(data, end - 1, self._parser) or (None, end)
                if value is None or (end < len(data) and not _MAY_FOLLOW_A_VALUE.match(data, end)):
                    broken = Error("protocol", "an event opens a JSON object that does not parse")
                    raise self._truncated() if is_last else broken
            if token.lastgroup is None:
                if is_last and end == len(data):
                    raise self._truncated()
                self._draft.repair(Repair.JUNK_DATA)
            else:
                if end < len(data):
                    self._draft.repair(Repair.SEVERAL_VALUES)
                yield value
            if end == len(data):
                return

    def _fail(self, error: Error) -> Error:
        self._is_done = True
        self._framer.held.clear()
        with suppress(Error):  # the first fault is the one to report
            self._draft.release()
        error.partial = self._draft.partial()
        error.__context__ = None
        return error.with_traceback(None)


def _raise_if_error_body(text: str) -> None:
    """Some servers send the body of a failing response where an event is due."""
    if isinstance(body := parse_body(text), dict) and is_failure(body):
        raise error_in_stream(body)
