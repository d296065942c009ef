"""The decoder: it takes bytes, keeps the limits, and gives each event to the protocol's reader."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING, ClassVar, Literal, NoReturn, Self, TypeAlias

from .._http.error_body import is_failure, parse_body
from .._http.status import error_in_stream
from .._values.answer import Event, Timing
from .._values.checks import check, check_choice, check_number, make_unchecked
from .._values.errors import Error, Partial
from .._values.jsontext import Object, parse_at
from .._values.repairs import Repair
from .builder import AnswerBuilder
from .calls import is_cut
from .fast_path import FastPath
from .finish import Ending, make_completion
from .reader import Reader, Repeat
from .sse import (
    Framer,
    Token,
    check_value_count,
    event_too_long,
    read_fields,
    split_data,
)
from .think import Think

Mode: TypeAlias = Literal["lenient", "strict"]


@dataclass(frozen=True)
class Limits:
    """How much of a response is read. Passing a limit is `response_limit`.

    `wire_bytes` is for the whole body, `event_bytes` for one event, and `tool_calls` for the
    number of calls in an answer.
    """

    wire_bytes: int = 256 * 1024 * 1024
    event_bytes: int = 16 * 1024 * 1024
    tool_calls: int = 128

    def __post_init__(self) -> None:
        check_number("wire_bytes", self.wire_bytes, least=1)
        check_number("event_bytes", self.event_bytes, least=1)
        check_number("tool_calls", self.tool_calls)


DEFAULT_LIMITS = Limits()


class BaseDecoder:
    """Reads one response. Each protocol's package has its own `Decoder`."""

    if TYPE_CHECKING:  # which keeps it out of help()
        _reader_class: ClassVar[type[Reader]]  # all that a protocol's subclass sets

    def __init__(
        self,
        mode: Mode = "lenient",
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
        parts: bool = False,
    ) -> None:
        """Make a decoder for one response. Its outcome never depends on how the bytes are cut.

        mode: "lenient" repairs a server's dialect where it has one sensible reading, and names
            each repair in the completion. "strict" holds the server to its protocol.
        limits: how much is read before the error `response_limit`.
        think: which `<think>` spans in the text are reasoning: one that is "leading", all
            ("split") or none ("keep").
        max_tokens: the request's. Some servers call an answer whole that this limit cut.
        parts: whether to announce each part that has ended with a `PartCompleted`.
        """
        check_choice("mode", mode, Mode)
        check_choice("think", think, Think)
        check("limits", limits, Limits)
        if max_tokens is not None:
            check_number("max_tokens", max_tokens, least=1)
        check("parts", parts, bool)
        reader = self._reader_class
        self._framer = Framer(limits.event_bytes)
        self._held = self._framer.held
        self._answer = answer = AnswerBuilder(
            reader.protocol, mode == "strict", think, limits.tool_calls, parts
        )
        self._reader = reader(answer)
        self._fast_path: FastPath | None = FastPath(limits.event_bytes)
        self._limits = limits
        self._bytes_left = limits.wire_bytes
        self._max_tokens = max_tokens
        self._is_done = False
        self._has_data = False
        self._whole = bytearray()  # a body that is JSON in place of events, so far
        self._created = monotonic()
        self._first_delta = self._last_delta = 0.0

    @classmethod
    def strict(
        cls,
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
        parts: bool = False,
    ) -> Self:
        """Make a decoder that holds the server to the protocol."""
        return cls("strict", limits=limits, think=think, max_tokens=max_tokens, parts=parts)

    @classmethod
    def lenient(
        cls,
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
        parts: bool = False,
    ) -> Self:
        """Make a decoder that repairs a dialect where it has exactly one sensible reading."""
        return cls("lenient", limits=limits, think=think, max_tokens=max_tokens, parts=parts)

    @property
    def is_done(self) -> bool:
        """Whether `Completed` or an `Error` has come out."""
        return self._is_done

    @property
    def partial(self) -> Partial:
        """What has been delivered so far."""
        if self._fast_path:
            self._fast_path.catch_up()
        return self._answer.partial()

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
        events = self._answer.events = []
        self._bytes_left -= (size := len(data))
        fast_path, position = self._fast_path, 0
        try:
            if fast_path and fast_path.has_template and self._bytes_left >= 0 and not self._held:
                position = fast_path.read(data, 0)
            if position < size and not self._is_done:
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
        events = self._answer.events = []
        try:
            self._leave_fast_path()
            self._read_unterminated(self._framer.take())
            if self._whole:
                self._read_whole()
            elif not self._is_done:
                self._end(self._reader.read_end_of_input())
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
        self._answer.events = []
        return self._fail(error)

    # From bytes to blocks.

    def _feed(self, data: bytes, position: int) -> None:
        if self._bytes_left < 0:
            data = data[: self._bytes_left]  # what comes before the limit is still read
        framer, fast_path, size = self._framer, self._fast_path, len(data)
        while position < size:
            if not self._whole and (plain := framer.cut_plain(data, position)):
                name, event, end = plain
                self._read_only_event(event, name, data[position:end])
                position = end
            else:
                began_earlier = bool(framer.held)  # so the fast path has not seen this block whole
                block, position = framer.cut(data, position)
                if block and not (began_earlier and fast_path and fast_path.read(block, 0)):
                    self._read_block(block)
            if self._is_done:
                return
            if position < size and fast_path:
                position = fast_path.read(data, position)
        if self._bytes_left < 0:
            raise Error(
                "response_limit",
                f"the response is longer than {self._limits.wire_bytes} bytes; raise "
                "Limits.wire_bytes to read it",
            )

    def _read_unterminated(self, block: bytes) -> None:
        """Read what the input ends with, where no blank line follows it."""
        if all(line.startswith(b":") for line in block.strip().splitlines()):
            return
        if self._holds_as_json(block):
            return
        if self._answer.strict:
            self._has_data |= b"data:" in block
            raise self._truncated()
        self._answer.repair(Repair.UNTERMINATED_EVENT)
        self._read_block(block, may_be_cut=True)

    # A body that is one JSON value.

    def _holds_as_json(self, block: bytes) -> bool:
        """Keep a block that belongs to a body of JSON, whose blank lines cut it into several."""
        if self._has_data or self._answer.strict:
            return False
        start = block.lstrip()[:1]
        if not (self._whole or start in b"{["):
            return False
        if block.startswith(b"data:") or b"\ndata:" in block:  # events follow, so it was junk
            if self._whole:
                self._answer.repair(Repair.UNKNOWN_FIELD)
            self._whole.clear()
            return False
        if start and not self._whole:
            _raise_if_error_body(self._to_text(block))
        if start:
            self._whole += block
        if len(self._whole) > self._limits.event_bytes:
            raise event_too_long(self._limits.event_bytes)
        return True

    def _read_whole(self) -> None:
        text = self._to_text(self._whole).strip()
        parsed = parse_at(text, 0, self._parser)
        if not parsed and is_cut(text):
            raise Error("truncated_stream", "the response's JSON ended before the answer did")
        if not parsed or parsed[1] < len(text):
            raise Error("protocol", "the response is neither server-sent events nor one JSON value")
        if isinstance(body := parsed[0], dict) and is_failure(body):
            self._raise_reported(body)
        self._has_data = True
        self._answer.repair(Repair.WHOLE_ANSWER)
        self._end(self._reader.read_whole(body))

    # From a block to the reader.

    @cached_property
    def _parser(self) -> json.JSONDecoder:
        repair = self._answer.repair
        return json.JSONDecoder(parse_constant=lambda _: repair(Repair.NOT_A_NUMBER))

    def _to_text(self, block: bytes | bytearray) -> str:
        try:
            text = block.decode()
        except UnicodeDecodeError:
            self._answer.repair(Repair.INVALID_UTF8)
            text = block.decode(errors="replace")
        check_value_count(text, self._limits.event_bytes)
        return text

    def _read_block(self, block: bytes, may_be_cut: bool = False) -> None:
        if block == b"data: [DONE]\n\n" and self._has_data:
            self._leave_fast_path()
            self._end(self._reader.read_done_marker())
            return
        if self._holds_as_json(block):
            return
        text = self._to_text(block)
        name, data, others = read_fields(text)
        if name == "error" or "error" in others:
            report = parse_body(others.get("error") or data or "")
            if may_be_cut and isinstance(report, str) and report.lstrip()[:1] in ("", "{"):
                raise self._truncated()
            raise error_in_stream(report)
        if others:
            _raise_if_error_body(text)
            self._answer.repair(Repair.UNKNOWN_FIELD)
        if name and self._reader.has_unnamed_events:
            self._check_name(name)
        if data is not None:
            self._read_data(block, name, data.strip(), may_be_cut)
        elif may_be_cut:
            raise self._truncated()

    def _read_data(self, block: bytes, name: str, data: str, may_be_cut: bool) -> None:
        self._has_data = True
        self._leave_fast_path()
        parsed = parse_at(data, 0, self._parser) if data.startswith("{") else None
        if parsed and parsed[1] == len(data):
            self._read_only_event(parsed[0], name, block)
        else:
            self._read_other_data(name, data, may_be_cut)

    def _read_only_event(self, event: Object, name: str, block: bytes) -> None:
        """Read an event that is all of its block, and so can be the fast path's template."""
        self._has_data = True
        fast_path = self._fast_path
        if fast_path and fast_path.has_template:
            fast_path.forget()
        if name and self._reader.has_unnamed_events:
            self._check_name(name)
        if (repeat := self._read_event(event, name)) and fast_path:
            fast_path.learn(block, event, repeat)

    def _check_name(self, name: str) -> None:
        if name != "message":  # which is the name of an event without one
            self._answer.repair(Repair.UNKNOWN_FIELD)

    def _leave_fast_path(self) -> None:
        if self._fast_path and self._fast_path.has_template:
            self._fast_path.forget()

    def _read_other_data(self, name: str, data: str, may_be_cut: bool) -> None:
        """Read data that is not just one JSON object."""
        if data.startswith("[") and data != "[DONE]":
            _raise_if_error_body(data)
        for value, is_last in split_data(data, self._parser):
            if may_be_cut and (value is Token.BROKEN or (value is Token.JUNK and is_last)):
                raise self._truncated()
            if value is Token.BROKEN:
                raise Error("protocol", "an event opens a JSON object that does not parse")
            if value is Token.JUNK:
                self._answer.repair(Repair.JUNK_DATA)
                continue
            if not is_last:
                self._answer.repair(Repair.SEVERAL_VALUES)
            if value is Token.DONE:
                self._end(self._reader.read_done_marker())
            else:
                self._read_event(value, name)
            if self._is_done:
                return

    def _read_event(self, event: Object, name: str) -> Repeat | None:
        if is_failure(event):
            self._raise_reported(event)
        outcome = self._reader.read(event, name)
        if isinstance(outcome, Ending):
            self._end(outcome)
            return None
        return outcome

    def _raise_reported(self, event: Object) -> NoReturn:
        with suppress(Error):
            self._reader.salvage(event)
        raise error_in_stream(event)

    # The end of the answer.

    def _end(self, ending: Ending | None) -> None:
        if ending is None:
            raise self._truncated()
        answer = self._answer
        answer.release()
        last = monotonic() if answer.events else self._last_delta
        first = self._first_delta or last
        timing = None
        if last:
            start = self._created
            timing = make_unchecked(Timing, first_delta=first - start, last_delta=last - start)
        answer.complete(make_completion(answer, ending, self._max_tokens, timing))
        self._stop()

    def _truncated(self) -> Error:
        if self._has_data:
            return Error("truncated_stream", "the stream ended before the answer did")
        return Error("truncated_stream", "no event came; server-sent events in UTF-8 were expected")

    def _fail(self, error: Error) -> Error:
        for step in (self._stop, partial(self._reader.salvage, {}), self._answer.release):
            with suppress(Error):  # the first fault is the one to report
                step()
        error.partial = self._answer.partial()
        error.__context__ = None
        return error.with_traceback(None)

    def _stop(self) -> None:
        self._is_done = True
        self._framer.held.clear()
        self._whole.clear()
        self._leave_fast_path()  # its loop refers back to it, and would keep the answer alive


def _raise_if_error_body(text: str) -> None:
    """Some servers send the body of a failing response where an event is due."""
    if isinstance(body := parse_body(text), dict) and is_failure(body):
        raise error_in_stream(body)
