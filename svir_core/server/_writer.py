"""The part of writing an answer that is the same on every protocol.

svir's events are a flat run of deltas. On the wire, most protocols group text into *blocks*, which
are opened, added to and closed one at a time. `BaseWriter` decides when each of those happens, and
a protocol's subclass says what bytes that takes. Three rules keep a client from acting on half an
answer:

1. A delta is always written inside a block of its own part.
2. Tool calls are written only from `Completed`, since agents run a call as soon as it closes.
3. A failure closes nothing, so no client takes what came before it for complete.

What makes this hard is signatures. A backend signs its reasoning, and wants the signature back with
the next request. The signature is known only when the part ends, and a protocol can only attach it
as the block closes. There are three cases:

- The part ends while its block is open, and is of the caller's own protocol. The block is closed
  with the signature.
- The part is of another protocol. Its signature is packed into a *carrier* (see `_carrier`), which
  takes the place of the block's signature. Where blocks have no signature, or the part is not
  reasoning, the part joins an outline, which goes out in the next carrier or with the tool calls.
- The block had to be *closed early*, because a delta of another part came before this one ended.
  The part is then *late*: it joins the outline too, even if it is of the caller's own protocol.
"""

import json
import os
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from json.encoder import encode_basestring_ascii
from typing import Any, ClassVar

from .._building.open_parts import OpenParts, PartEnd
from .._values.answer import (
    Completed,
    Completion,
    Event,
    FinishReason,
    PartCompleted,
    ReasoningDelta,
    TextDelta,
    TokenLogprob,
    image_in,
)
from .._values.checks import check
from .._values.errors import Error
from .._values.jsontext import Object, parse
from .._values.parts import AnswerPart, Image, Opaque, Reasoning, Text, ToolCall, split_data_url
from .._values.request import Request
from .._values.usage import Usage
from ._carrier import opaque_of, outline, seal
from ._failures import Failure, failure_of, retry_headers

# All output is ASCII, since some clients split lines at U+2028.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
GAP = "\0"  # stands for the text in the event that is given to `around_gap`


class BaseWriter(ABC):
    """Writes one answer. A protocol's subclass fills in the methods under "The protocol's own"."""

    _protocol: ClassVar[str]
    _id_prefix: ClassVar[str]
    _finishes: ClassVar[Collection[FinishReason]]  # those that the protocol can say exactly
    # If not, all reasoning waits for the one carrier that `_write_calls` gets.
    _signs_blocks: ClassVar[bool] = True

    def __init__(self, request: Request) -> None:
        """Make a writer for the answer to `request`, as `read_request` gave it."""
        check("request", request, Request)
        self._request = request
        self._id = self._id_prefix + os.urandom(12).hex()
        self._model = request.model
        self._created = int(time.time())
        self._output: list[str] = []
        self._is_streaming = True
        self._has_started = self._is_done = False
        self._is_scripted = False  # a test's answer: see `write_scripted`
        self._in_pieces: Callable[[str], list[str]] = _in_one_piece
        self._finish: FinishReason | None = None  # once it is known
        self._input = Usage(0, 0)  # as far as it is known at the start

        self._open_kind: type[Text] | type[Reasoning] | None = None
        self._source = ""  # of the reasoning that is open
        self._pieces: list[str] = []  # of the block that is open
        self._open_id: int | None = None  # of the part whose deltas the open block holds
        self._closed_early: set[int | None] = set()  # the ids of parts whose blocks were
        self._open_parts = OpenParts()
        self._outline: list[Object] = []  # for the next carrier

    @property
    def is_done(self) -> bool:
        """Whether `Completed` or an `Error` has been written. Nothing more is written then."""
        return self._is_done

    def start(self) -> bytes:
        """Return the events that open the stream. If you do not ask, `push` begins with them."""
        self._start()
        return self._flush()

    def push(self, item: Event | Error) -> bytes:
        """Return the bytes for an event, which may be none, or the error event for an `Error`.

        Text and reasoning are written as they come, and calls with `Completed`. Give it the
        `PartCompleted` events too (`parts=True`), so that a block ends with its own signature.
        """
        if self._is_done:
            return b""
        if type(item) is TextDelta or type(item) is ReasoningDelta:
            if (part_id := self._open_parts.add(item)) != self._open_id:
                kind = Text if type(item) is TextDelta else Reasoning
                self._begin_block(kind, getattr(item, "source", ""))
                self._open_id = part_id
            self._append(item.text)
        else:
            check("item", item, Event | Error)
            try:
                self._take(item)
            except Error as error:  # the answer has what this protocol cannot say
                self._take(error)
        return self._flush()

    def keep_alive(self) -> bytes:
        """Return what tells the client, and proxies on the way, that a quiet stream is alive."""
        if not self._is_done:
            self._start()
            self._write_keep_alive()
        return self._flush()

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
        failure = failure_of(error)
        headers = {"content-type": "application/json", **retry_headers(error)}
        return failure.status, headers, write_failure(cls, failure)

    # The protocol's own.

    @abstractmethod
    def _write_start(self) -> None: ...

    @abstractmethod
    def _open_block(self, part: Text | Reasoning | None) -> None:
        """Open a block of the `_open_kind`. `part` is known only if none of it came in deltas."""

    @abstractmethod
    def _write_delta(self, text: str) -> None: ...

    @abstractmethod
    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        """Reasoning is signed with the `carrier`, or if there is none, with its own signature."""

    @abstractmethod
    def _write_own(self, data: Mapping[str, Any]) -> None:
        """Write an `Opaque` part of this protocol."""

    @abstractmethod
    def _write_image(self, image: Image) -> None: ...

    @abstractmethod
    def _write_calls(self, calls: Sequence[ToolCall], carrier: str | None) -> None:
        """The carrier must come back after all text and before the calls, which may be none."""

    @abstractmethod
    def _write_end(self, completion: Completion) -> None: ...

    @abstractmethod
    def _write_failure(self, failure: Failure) -> None: ...

    @abstractmethod
    def _write_keep_alive(self) -> None: ...

    @abstractmethod
    def _whole(self, completion: Completion) -> Object:
        """Return the answer of which all has been written, with nothing sent."""

    @staticmethod
    @abstractmethod
    def _error_body(failure: Failure) -> Object: ...

    def _is_signed_here(self, part: Reasoning) -> bool:
        """Say whether the reasoning that is open needs no carrier."""
        return bool(self._own(part.opaque))

    # For the protocols.

    def _send(self, data: Object, name: str = "") -> None:
        if self._is_streaming:
            self._output.append(event_text(data, name))

    def _send_text(self, before: str, text: str, after: str) -> None:
        """Send an event that `around_gap` has written once. That is far quicker than `_send`."""
        self._output.append(f"{before}{encode_basestring_ascii(text)}{after}")

    def _own(self, opaque: Opaque | None) -> Mapping[str, Any]:
        return opaque.data if opaque and opaque.protocol == self._protocol else {}

    def _arguments_object(self, call: ToolCall) -> Object:
        """For a protocol whose calls have parsed arguments. Its clients would guess at others."""
        arguments = parse(call.arguments)
        if not isinstance(arguments, dict) and not self._is_scripted:
            raise self._cannot_say("a call whose arguments are no JSON object")
        return arguments if isinstance(arguments, dict) else {}

    def _inline(self, image: Image) -> tuple[str, str] | None:
        """Return an image's media type and its base64, or None if it is only at its URL."""
        if image.path is not None:
            raise self._cannot_say("an image that is a path")
        if image.data is None:
            return split_data_url(image.url or "")
        return image.media_type or "", b64encode(image.data).decode()

    def _cannot_say(self, what: str) -> Error:
        detail = f"the answer has {what}, which the {self._protocol} protocol cannot carry"
        return Error("invalid_output", detail)

    # From events to blocks.

    def _flush(self) -> bytes:
        data = "".join(self._output).encode()
        self._output.clear()
        return data

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._write_start()

    def _take(self, item: Event | Error) -> None:
        if isinstance(item, PartCompleted):
            self._start()
            self._end_part(item.part)
        elif isinstance(item, Completed):
            self._complete(item.completion)
        elif isinstance(item, Error):
            self._start()
            self._is_done = True
            self._write_failure(failure_of(item))

    def _complete(self, completion: Completion) -> None:
        if not self._has_started:
            self._id, self._model = completion.id or self._id, completion.model or self._model
            if completion.usage:
                self._input = replace(completion.usage, output=0, reasoning=None, raw={})
            self._start()
        self._finish = completion.finish
        for part in self._open_parts.unannounced(completion):
            if not isinstance(part, ToolCall):
                self._end_part(part)
        self._close_early()
        for call in (calls := completion.calls):
            self._add_to_carrier(call)
        self._write_calls(calls, seal(self._outline))
        self._write_end(completion)
        self._is_done = True

    def _begin_block(
        self,
        kind: type[Text] | type[Reasoning],
        source: str,
        part: Text | Reasoning | None = None,
    ) -> None:
        self._start()
        self._close_early()
        self._open_kind, self._source = kind, source
        self._open_block(part)

    def _append(self, text: str) -> None:
        self._pieces.append(text)
        if self._is_streaming:
            self._write_delta(text)

    def _end_part(self, part: Text | Reasoning | Image | Opaque) -> None:
        end = self._open_parts.end(part)
        if isinstance(part, Text | Reasoning):
            self._end_prose(part, end)
        elif isinstance(part, Opaque) and self._own(part):
            self._close_early()
            self._write_own(part.data)
        elif image := image_in(part):
            self._close_early()
            self._write_image(image)
        else:
            self._add_to_carrier(part)

    def _end_prose(self, part: Text | Reasoning, end: PartEnd) -> None:
        """Write what no delta brought of a text or reasoning part, and close its block."""
        if isinstance(part, Text) and not part.text and not self._own(part.opaque):
            self._add_to_carrier(part)  # it is nothing but another protocol's signature
            return
        is_open = end.part_id == self._open_id
        is_late = bool(end.streamed) and not (
            is_open and end.is_aligned and end.part_id not in self._closed_early
        )
        missing = part.text[len(end.streamed) :]
        if not is_open and (missing or not is_late):
            self._begin_block(type(part), getattr(part, "source", ""), None if is_late else part)
            self._open_id, is_open = end.part_id, True
        for piece in self._in_pieces(missing):
            self._append(piece)
        if not is_late:
            self._close(part)
            return
        if is_open:
            self._close_early()
        if part.opaque or isinstance(part, Text):
            self._add_to_carrier(part, is_late=self._signs_blocks)

    def _close(self, part: Text | Reasoning) -> None:
        carrier = None
        if isinstance(part, Text) or not self._signs_blocks:
            self._add_to_carrier(part)
        elif not self._is_signed_here(part):
            carrier = seal([*self._outline, outline(part, is_shown=True)])
            self._outline = []
        self._close_block(part, carrier)
        self._open_kind, self._open_id, self._pieces = None, None, []

    def _close_early(self) -> None:
        """Close the block that is open, if any, though its part has not been announced."""
        if kind := self._open_kind:
            text = "".join(self._pieces)
            self._closed_early.add(self._open_id)
            part = Text(text) if kind is Text else Reasoning(text, self._source or "reasoning")
            is_signed = isinstance(part, Reasoning) and self._signs_blocks
            self._close_block(part, seal([outline(part, is_shown=True)]) if is_signed else None)
            self._open_kind, self._open_id, self._pieces = None, None, []

    def _add_to_carrier(self, part: AnswerPart, *, is_late: bool = False) -> None:
        """Leave out reasoning that its own block brings back.

        `is_late` says that the block was closed before the part's signature came.
        """
        is_foreign = bool(opaque := opaque_of(part)) and not self._own(opaque)
        if isinstance(part, Reasoning) and not (is_foreign or is_late or self._needs_carrier(part)):
            return
        self._outline.append(outline(part, with_opaque=is_foreign or is_late))

    def _needs_carrier(self, part: Reasoning) -> bool:
        """Say whether unsigned reasoning would be lost, where blocks have no signatures."""
        return not part.opaque


def _in_one_piece(text: str) -> list[str]:
    return [text] if text else []


def event_text(data: Object, name: str = "") -> str:
    return f"event: {name}\ndata: {to_json(data)}\n\n" if name else f"data: {to_json(data)}\n\n"


def around_gap(data: Object, name: str = "") -> tuple[str, str]:
    """Return what an event has before and after the `GAP`, which must be its last string."""
    before, _, after = event_text(data, name).rpartition(to_json(GAP))
    return before, after


def write_logprobs(tokens: Sequence[TokenLogprob]) -> list[Object]:
    """For both of OpenAI's protocols."""
    return [{**_token(token), "top_logprobs": [*map(_token, token.top)]} for token in tokens]


def _token(token: TokenLogprob) -> Object:
    return {
        "token": token.token,
        "logprob": max(token.logprob, -9999.0),  # OpenAI's word for minus infinity
        "bytes": None if token.bytes is None else list(token.bytes),
    }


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
