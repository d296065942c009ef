"""The part of writing an answer that is the same on every protocol.

`BaseWriter` decides what may be written when. `_blocks` groups text into blocks, `_tool_calls` lays
the tool calls among those, and a protocol's subclass supplies the bytes. These rules keep a client
from acting on half an answer:

1. No tool call is closed before `Completed`, since agents run a call as soon as it closes. From the
   first call on, everything is held, and is then written from the completion, in its order.
2. The exception is a first call that grows long. It is opened and passed on as it comes (see
   `_first_call`), and the completion must then confirm what was sent.
3. A failure closes nothing, so no client takes what came before it for complete.

Where the backend speaks the caller's protocol, its own JSON comes along (see `_values.wire`), and
the subclass lays the text and the tool calls into that.
"""

import os
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from .._encoding.context import is_search_tool
from .._values.answer import (
    Completed,
    Completion,
    Event,
    FinishReason,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    final_text,
    is_commentary,
)
from .._values.checks import EMPTY, check
from .._values.citations import Citation, citations_in_extra, search_queries
from .._values.errors import Error
from .._values.jsontext import Object, parse
from .._values.parts import AnswerPart, Opaque, Reasoning, Text, ToolCall
from .._values.repairs import Repair
from .._values.request import Message, Request
from .._values.tokens import estimate_tokens
from .._values.usage import Usage
from .._values.wire import Provenance
from ._carrier import outline
from ._events import to_json
from ._failures import Failure, failure_of, passed_headers, retry_headers
from ._first_call import FirstCall
from ._tool_calls import ToolCallWriter, cut_calls_of

_ITEM = Event | Error


class BaseWriter(ToolCallWriter):
    """Writes one answer. Each protocol's `Writer` is a subclass."""

    _id_prefix: ClassVar[str]
    _finishes: ClassVar[Collection[FinishReason]]  # those that the protocol can say exactly
    _request_id_header: ClassVar[str] = "x-request-id"

    def __init__(self, request: Request) -> None:
        """Make a writer for the answer to `request`, as `read_request` gave it."""
        check("request", request, Request)
        super().__init__()
        self._request = request
        self._id = self._id_prefix + os.urandom(12).hex()
        self._model = request.model
        self._created = int(time.time())
        self._has_started = self._is_done = False
        self._error: Error | None = None
        self._is_scripted = False  # a test's answer: see `write_scripted`
        self._provenance: Provenance | None = None  # the latest
        self._is_relaying = False  # the backend's own events are coming, through `_hear`
        self._is_holding = False  # whether all further events wait for `Completed`
        self._first_call: FirstCall | None = None
        # The type and the `part_id` of the last event, if it was a delta that has been written.
        # Deltas that match both only continue it, so `push` writes them as one run.
        self._run_kind: type[TextDelta | ReasoningDelta] | None = None
        self._run_id: int | None = None
        # Commentary would spoil an answer that must be JSON.
        self._drops_commentary = bool(request.response_format) and not self._marks_commentary
        self._is_dropping = False  # whether the current deltas are such commentary

        # Known from `Completed` on.
        self._completion: Completion | None = None
        self._wire: Mapping[str, Any] = EMPTY  # the backend's fields, if it speaks this protocol
        self._raw_usage: Mapping[str, Any] = EMPTY  # likewise

    @property
    def is_done(self) -> bool:
        """Whether `Completed` or an `Error` has been written. Nothing more is written then."""
        return self._is_done

    @property
    def error(self) -> Error | None:
        """The error that ended the stream: one that was pushed, or the writer's own."""
        return self._error

    def start(self) -> bytes:
        """Return the events that open the stream, with an id that the writer makes up.

        If you do not ask, `push` begins with them, and can then use the backend's id and model.
        """
        self._start()
        return self.push()  # with no events, it only hands over what has been written

    def push(self, *items: Event | Error) -> bytes:
        """Return the bytes for events, which may be none, or the error event for an `Error`.

        Text and reasoning are written as they come, and tool calls are closed with `Completed`.
        Give it the `PartCompleted` events too (`parts=True`), so that a block ends with its own
        signature. Pushing several events at once gives the same bytes, and is quicker.
        """
        item: Any
        run: list[str] = []  # the texts of deltas that only continue the one before, as most do
        try:
            for item in items:
                if (
                    type(item) is self._run_kind
                    and item.part_id == self._run_id
                    and getattr(item, "_provenance", None) is None
                ):
                    run.append(item.text)
                elif not self._is_done:
                    if run:
                        self._append_more(run)
                        run = []
                    self._take(item)
            if run:
                self._append_more(run)
        except Error as error:  # the answer has what this protocol cannot say
            self._take(error)
        data = "".join(self._output).encode()
        self._output.clear()
        return data

    def keep_alive(self, opening: Provenance | None = None) -> bytes:
        """Return what tells the client, and proxies on the way, that a quiet stream is alive.

        opening: the stream's, for a protocol whose keep-alive has to name the answer.
        """
        if not self._is_done:
            self._write_keep_alive(opening)
        return self.push()

    def whole(self, completion: Completion) -> bytes:
        """Return the JSON of a whole answer, for a request that asked for no stream.

        Raises `invalid_output` if the answer has what this protocol cannot say.
        """
        check("completion", completion, Completion)
        if self._has_started:
            raise Error("config", "a Writer writes one answer; make another")
        self._is_streaming = False
        self._complete(completion)
        return to_json(self._whole(completion)).encode()

    @classmethod
    def error_response(cls, error: Error) -> tuple[int, dict[str, str], bytes]:
        """Return the status, the headers and the JSON for an error that comes before any answer."""
        check("error", error, Error)
        failure = failure_of(error, cls._protocol)
        headers = cls.response_headers(error.headers) | retry_headers(failure)
        headers["content-type"] = "application/json"
        return failure.status, headers, write_failure(cls, failure)

    @classmethod
    def response_headers(cls, backend_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the headers to pass on: the request id, `x-should-retry` and the rate limits."""
        return passed_headers(backend_headers, cls._request_id_header)

    # What a protocol's subclass implements.

    @abstractmethod
    def _hear(self, event: Object) -> None:
        """Take note of an event that a backend of this protocol sent. Do not change it."""

    @abstractmethod
    def _write_start(self) -> None: ...

    @abstractmethod
    def _write_end(self, completion: Completion) -> None: ...

    @abstractmethod
    def _write_failure(self, failure: Failure) -> None: ...

    @abstractmethod
    def _write_keep_alive(self, opening: Provenance | None) -> None: ...

    @abstractmethod
    def _whole(self, completion: Completion) -> Object:
        """Return the whole answer's JSON. The other methods have run, with streaming off."""

    @staticmethod
    @abstractmethod
    def _error_body(failure: Failure) -> Object: ...

    def _is_action(self, part: AnswerPart) -> bool:
        """Say whether a part asks the client to act, and so must wait as a tool call does."""
        return False

    def _search_record(self, query: str, sources: Sequence[Citation]) -> list[Object]:
        """Return the blocks or items by which this protocol shows that a web search was made."""
        return []

    def _pass_held_delta(self) -> None:
        """Note a delta of a tool call, to pass on what the backend sent beside it."""

    # Helpers for the subclasses.

    @property
    def _finish(self) -> FinishReason | None:
        return self._completion.finish if self._completion else None

    def _require_object(self, call: ToolCall) -> None:
        """Raise unless the arguments are an object, for a protocol that sends them parsed."""
        if not isinstance(parse(call.arguments), dict) and not self._is_scripted:
            raise self._cannot_say("a call whose arguments are no JSON object")

    def _usage_or_estimate(self, completion: Completion) -> Usage:
        """For a protocol that requires counts. Agents compact by them, so zeros would mislead."""
        if completion.usage:
            return completion.usage
        said = [Text(p.arguments) if isinstance(p, ToolCall) else p for p in completion.parts]
        texts = [part.text for part in said if isinstance(part, Text | Reasoning)]
        output = estimate_tokens(Request("-", [Message("assistant", texts)])) if texts else 0
        return Usage(estimate_tokens(self._request), output)

    # While the answer arrives.

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._write_start()

    def _follow(self, provenance: Provenance) -> None:
        if provenance is self._provenance:
            return
        self._provenance = provenance
        self._is_dropping = provenance.is_commentary and self._drops_commentary
        if provenance.is_whole:
            self._is_holding = True
            return
        is_own = provenance.protocol == self._protocol
        if not self._has_started:
            self._id = (is_own and provenance.id) or self._id
            self._model = provenance.model or self._model
        for event in provenance.events if is_own else ():
            self._is_relaying = True
            self._hear(event)

    def _take(self, item: Event | Error) -> None:
        self._run_kind = None
        if (provenance := getattr(item, "_provenance", None)) is not None:
            self._follow(provenance)
        if isinstance(item, ToolCallDelta):
            if not (self._provenance and self._provenance.is_whole):
                self._add_to_call(item)
        elif isinstance(item, (TextDelta, ReasoningDelta)):
            if not (self._is_holding or self._is_dropping):
                self._add_to_block(item)
        elif isinstance(item, Completed):
            self._complete(item.completion)
        elif isinstance(item, Error):
            self._start()
            self._is_done, self._error = True, item
            self._write_failure(failure_of(item, self._protocol))
        else:
            check("item", item, _ITEM)
            self._is_holding |= self._is_action(item.part) or self._awaits_sources(item.part)
            if not (self._is_holding or (self._drops_commentary and is_commentary(item.part))):
                self._start()
                self._end_part(item.part)

    def _add_to_block(self, delta: TextDelta | ReasoningDelta) -> None:
        if (part_id := self._open_parts.add(delta)) != self._open_id:
            self._start()
            kind = Text if isinstance(delta, TextDelta) else Reasoning
            self._begin_block(kind, getattr(delta, "source", ""))
            self._open_id = part_id
        self._append(delta.text)
        self._run_kind, self._run_id = type(delta), delta.part_id

    def _add_to_call(self, delta: ToolCallDelta) -> None:
        self._start()
        self._pass_held_delta()
        if not self._is_holding:
            self._is_holding, self._first_call = True, FirstCall(delta.index)
        if not (first := self._first_call) or delta.index != first.index:
            return
        call = first.add(delta)
        if call and self._can_stream(call) and not self._awaits_signature():
            self._close_early()
            self._outline.append(outline(call))
            self._open_call(call, self._take_carrier())
            first.opened = call
        if first.opened and (text := first.take()):
            self._write_arguments(text)

    def _awaits_sources(self, part: AnswerPart) -> bool:
        """Say whether to hold a text for its citations, which Gemini sends only at the end."""
        is_from_gemini = self._provenance and self._provenance.protocol == "gemini"
        if not is_from_gemini or self._is_relaying or not isinstance(part, Text):
            return False
        return _asks_for_search(self._request)

    def _awaits_signature(self) -> bool:
        """Say whether a signature that belongs before the tool calls is still to come."""
        source = self._provenance
        is_late = bool(source and source.is_signed_late and source.protocol != self._protocol)
        return is_late or self._open_parts.has_open(Reasoning)

    # At its end.

    def _complete(self, completion: Completion) -> None:
        self._completion = completion
        if (wire := completion.wire) and wire.protocol == self._protocol:
            self._wire = wire.body
            if completion.usage and Repair.SENSELESS_COUNT not in completion.repairs:
                self._raw_usage = completion.usage.raw
            for event in wire.last_events if self._is_relaying else ():
                self._hear(event)
        if not self._has_started:
            self._id, self._model = completion.id or self._id, completion.model or self._model
            self._start()
        if completion.extra.get("audio") and not self._wire:
            raise self._cannot_say("audio")
        for call in completion.calls:
            self._check_call(call)
        cut_calls = cut_calls_of(completion)
        parts = [*self._open_parts.unannounced(self._as_shown(completion)), *cut_calls]
        cut = cut_calls[-1] if cut_calls else None
        if not self._wire:
            self._add_sources(completion, parts)
        if (first := self._first_call) and first.opened:
            self._close_first_call(first.opened, first.sent, parts, cut, completion.finish)
        self._write_parts(self._in_writing_order(parts), cut)
        self._write_end(completion)
        self._is_done = True

    def _add_sources(self, completion: Completion, parts: list[AnswerPart]) -> None:
        """Prepare to write another protocol's citations, and the record of its web search."""
        if completion.extra:
            self._loose_citations = [*citations_in_extra(completion.parts, completion.extra)]
        if not _asks_for_search(self._request) or any(
            isinstance(part, Opaque) and self._own(part) for part in completion.parts
        ):
            return
        sources = {citation.url: citation for citation in completion.citations if citation.url}
        queries = search_queries(completion.parts, completion.extra)
        if sources or queries:
            record = self._search_record("; ".join(queries), [*sources.values()])
            at = len(parts) if self._open_kind else 0  # before the text, unless that has begun
            parts[at:at] = [Opaque(self._protocol, data) for data in record]

    def _as_shown(self, completion: Completion) -> Completion:
        """Take the commentary out of an answer that must be JSON, unless it has been sent."""
        if not self._drops_commentary or self._wire:
            return completion
        parts = [part for part in completion.parts if not is_commentary(part)]
        if not self._is_streaming and (text := final_text(completion)) != completion.text:
            others: list[AnswerPart] = [part for part in parts if not isinstance(part, Text)]
            parts = [*others, Text(text)] if text else others
        return replace(completion, parts=parts)


def _asks_for_search(request: Request) -> bool:
    tools = request.origin.body.get("tools") if request.origin else None
    return request.web_search or (isinstance(tools, list) and any(map(is_search_tool, tools)))


def write_failure(writer: type[BaseWriter], failure: Failure) -> bytes:
    return to_json(writer._error_body(failure)).encode()


def write_scripted(
    writer: BaseWriter, completion: Completion, split: Callable[[str], list[str]]
) -> bytes:
    """Write a test's answer, in the pieces that `split` makes.

    Its tool calls are written even if they are not whole, so that a test can script that fault.
    """
    if completion.finish not in writer._finishes:
        raise ValueError(f"this protocol has no finish {completion.finish}")
    writer._is_scripted, writer._in_pieces = True, split
    writer._created = 1  # so that its bytes do not depend on the clock
    return writer.push(Completed(completion))
