"""The public decoder, which takes bytes, enforces the limits, and completes or fails the answer."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import ClassVar, Literal, Self, TypeAlias, TypedDict, Unpack

from .._building.builder import AnswerBuilder
from .._building.finish import Ending, make_completion
from .._building.think import Think
from .._http.status import add_headers
from .._values.answer import Completion, Event, FinishReason, Timing
from .._values.checks import (
    Headers,
    check,
    check_choice,
    check_number,
    frozen_headers,
    make_unchecked,
)
from .._values.errors import Error, Partial
from .._values.request import Request
from .._values.wire import Provenance
from .base_parser import Parser
from .parser import EventParser
from .reader import Reader
from .recorder import Recorder

Mode: TypeAlias = Literal["lenient", "strict"]


@dataclass(frozen=True)
class Limits:
    """How much of a response is read. Passing a limit is `response_limit`.

    `wire_bytes` is for the whole body, `event_bytes` for one event, and `tool_calls` for the
    number of calls in an answer.
    """

    wire_bytes: int = 256 * 1024 * 1024
    event_bytes: int = 64 * 1024 * 1024
    tool_calls: int = 128

    def __post_init__(self) -> None:
        check_number("wire_bytes", self.wire_bytes, least=1)
        check_number("event_bytes", self.event_bytes, least=1)
        check_number("tool_calls", self.tool_calls)


DEFAULT_LIMITS = Limits()
_MAYBE_STR = str | None


class _Options(TypedDict, total=False):
    limits: Limits
    think: Think
    max_tokens: int | None
    parts: bool
    headers: Headers
    relay_to: str | None


class BaseDecoder:
    """Reads one response. Each protocol's package has its own `Decoder`.

    A decoder does no I/O. Give the body to `decode`, or to `push` and then `finish`.
    """

    _reader_class: ClassVar[type[Reader]]  # these two are all that a protocol's subclass sets
    _parser_class: ClassVar[type[Parser]] = EventParser

    def __init__(
        self,
        mode: Mode = "lenient",
        *,
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        max_tokens: int | None = None,
        parts: bool = False,
        headers: Headers = (),
        relay_to: str | None = None,
    ) -> None:
        """Make a decoder for one response. Its outcome never depends on how the bytes are split.

        mode: "lenient" repairs a server's dialect where it has one sensible reading, and names
            each repair in the completion. "strict" holds the server to its protocol.
        limits: how much is read before the error `response_limit`.
        think: which `<think>` spans in the text are reasoning: one that is "leading", all
            ("split") or none ("keep").
        max_tokens: the request's limit, used to detect truncation that a server does not report.
        parts: whether to announce each part that has ended with a `PartCompleted`.
        headers: the response headers. They and their request id go on the completion or error.
        relay_to: the name of the protocol whose `Writer` will get the events. They then carry what
            it needs to pass on the backend's ids, and on the same protocol all its other fields.
        """
        check_choice("mode", mode, Mode)
        check_choice("think", think, Think)
        check("limits", limits, Limits)
        if max_tokens is not None:
            check_number("max_tokens", max_tokens, least=1)
        check("parts", parts, bool)
        check("relay_to", relay_to, _MAYBE_STR)
        reader = self._reader_class
        self._answer = answer = AnswerBuilder(
            reader.protocol, mode == "strict", think, limits.tool_calls, parts
        )
        answer.is_relayed = relay_to == reader.protocol
        self._reader = reader(answer)
        self._recorder = Recorder(self._reader, answer, answer.is_relayed) if relay_to else None
        self._parser = parser = self._parser_class(
            self._reader, answer, limits.event_bytes, self._recorder
        )
        self._fast_path, self._held = parser.fast_path, parser.held
        self._limits = limits
        self._bytes_left = limits.wire_bytes
        self._max_tokens = max_tokens
        self._headers = frozen_headers(headers)
        self._is_done = False
        self._created = monotonic()
        self._first_delta = self._last_delta = 0.0

    @classmethod
    def strict(cls, **options: Unpack[_Options]) -> Self:
        """Make a decoder that holds the server to the protocol."""
        return cls("strict", **options)

    @classmethod
    def lenient(cls, **options: Unpack[_Options]) -> Self:
        """Make a decoder that repairs a dialect where it has exactly one sensible reading."""
        return cls("lenient", **options)

    @property
    def is_done(self) -> bool:
        """Whether `Completed` or an `Error` has come out."""
        return self._is_done

    @property
    def partial(self) -> Partial:
        """What has been delivered so far."""
        self._fast_path.catch_up()
        with suppress(Error):  # the end of the answer reports it
            self._reader.update_usage()
        return self._answer.partial()

    @property
    def opening(self) -> Provenance | None:
        """With `relay_to`, how the backend opened its answer, for a `Writer`'s `keep_alive`."""
        return self._recorder.opening if self._recorder else None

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
        """Return the events that these bytes complete. On failure the last item is an `Error`.

        The error is returned, not raised, so that the events before it are not lost.
        """
        if type(data) is not bytes:
            check("data", data, bytes | bytearray | memoryview)
            data = bytes(data)
        events = self._answer.events = []
        self._bytes_left -= (size := len(data))
        try:
            # Most pushes are one whole event that the fast path takes.
            position = 0 if self._held or self._bytes_left < 0 else self._fast_path.read(data, 0)
            if position < size and not self._is_done:
                self._feed(data, position)
        except Error as error:
            events.append(self._fail(error))
            self._answer.events = []  # once raised, the error would be in a cycle with the decoder
        if events:
            self._last_delta = monotonic()
            if not self._first_delta:
                self._first_delta = self._last_delta
        return events

    def finish(self) -> list[Event]:
        """Signal the end of the body, and return the last events. Raises `Error` on failure."""
        if self._is_done:
            return []
        events = self._answer.events = []
        try:
            self._complete(self._parser.finish())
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

    def so_far(self) -> Completion:
        """End the answer here, as if a limit had cut it, and return what has arrived of it."""
        self._stop()
        self._answer.release()
        ending = Ending(FinishReason.LENGTH, None)
        return make_completion(self._answer, ending, None, None, self._headers)

    def _hide_changes(self, request: Request, client_extra: Mapping[str, object]) -> None:
        """Keep what the operator put into a caller's request out of the relayed answer.

        This is for a protocol whose answers repeat the request.
        """

    def _feed(self, data: bytes, position: int) -> None:
        is_over_limit = self._bytes_left < 0
        if ending := self._parser.feed(
            data[: self._bytes_left] if is_over_limit else data, position
        ):
            self._complete(ending)
        elif is_over_limit:
            raise Error(
                "response_limit",
                f"the response is longer than {self._limits.wire_bytes} bytes; raise "
                "Limits.wire_bytes to read it",
            )

    def _complete(self, ending: Ending) -> None:
        answer = self._answer
        answer.release()
        last = monotonic() if answer.events else self._last_delta
        first = self._first_delta or last
        timing = None
        if last:
            start = self._created
            timing = make_unchecked(Timing, first_delta=first - start, last_delta=last - start)
        completion = make_completion(answer, ending, self._max_tokens, timing, self._headers)
        answer.complete(completion)
        if self._recorder:
            self._recorder.complete(completion)
        self._stop()

    def _fail(self, error: Error) -> Error:
        for step in (self._stop, partial(self._reader.salvage, {}), self._answer.release):
            with suppress(Error):  # the first fault is the one to report
                step()
        error.partial = self._answer.partial()
        error.protocol = self._answer.protocol
        error.__context__ = None
        if self._headers:
            add_headers(error, self._headers)
        return error.with_traceback(None)

    def _stop(self) -> None:
        self._is_done = True
        self._parser.close()
