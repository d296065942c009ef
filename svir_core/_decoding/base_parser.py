"""What the parsers of all framings share: the way from a JSON event to the protocol's reader."""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, NoReturn

from .._building.builder import AnswerBuilder
from .._building.calls import is_cut
from .._building.finish import Ending
from .._http.error_body import is_failure
from .._http.framing import Framing
from .._http.status import error_in_stream
from .._values.errors import Error
from .._values.jsontext import Object, parse_at
from .._values.repairs import Repair
from .fast_path import FastPath
from .reader import Reader
from .recorder import Recorder
from .sse import check_value_count


class Parser(ABC):
    """Parses events. Methods return the answer's `Ending` once it arrives, or raise `Error`.

    held: the start of an event whose end has not come. While it is empty, the decoder may offer
        new bytes to the `fast_path` first.
    """

    framing: ClassVar[Framing]
    _expected: ClassVar[str]  # the framing's name, for errors
    held: bytearray

    def __init__(
        self, reader: Reader, answer: AnswerBuilder, event_bytes: int, recorder: Recorder | None
    ) -> None:
        self.fast_path = FastPath(event_bytes)
        self._reader = reader
        self._receiver = recorder or reader  # of the JSON
        self._answer = answer
        self._event_bytes = event_bytes
        self._has_data = False
        self._whole = bytearray()  # collects a body that is one JSON value instead of events

    @abstractmethod
    def feed(self, data: bytes, position: int) -> Ending | None:
        """Read `data` from `position` on."""

    @abstractmethod
    def finish(self) -> Ending:
        """Read the end of the input."""

    def close(self) -> None:
        self.held.clear()
        self._whole.clear()
        self.fast_path.forget()  # its loop refers back to it, and would keep the answer alive

    def _read_only_event(self, event: Object, name: str, block: bytes) -> Ending | None:
        """Read an event that is all of its block, and so can be the fast path's template."""
        self._has_data = True
        if self.fast_path.has_template:
            self.fast_path.forget()
        if name and self._reader.has_unnamed_events:
            self._check_name(name)
        if is_failure(event):
            self._raise_reported(event)
        outcome = self._receiver.read(event, name)
        if outcome is None or isinstance(outcome, Ending):
            return outcome
        self.fast_path.learn(block, event, outcome)
        return None

    def _check_name(self, name: str) -> None:
        if name != "message":  # the default name of a server-sent event
            self._answer.repair(Repair.UNKNOWN_FIELD)

    def _to_text(self, block: bytes | bytearray) -> str:
        try:
            text = block.decode()
        except UnicodeDecodeError:
            self._answer.repair(Repair.INVALID_UTF8)
            text = block.decode(errors="replace")
        check_value_count(text, self._event_bytes)
        return text

    @cached_property
    def _json(self) -> json.JSONDecoder:
        repair = self._answer.repair
        return json.JSONDecoder(parse_constant=lambda _: repair(Repair.NOT_A_NUMBER))

    def _read_whole(self) -> Ending | None:
        text = self._to_text(self._whole).strip()
        parsed = parse_at(text, 0, self._json)
        if not parsed and is_cut(text):
            raise Error("truncated_stream", "the response's JSON ended before the answer did")
        if not parsed or parsed[1] < len(text):
            raise Error("protocol", f"the response is neither {self._expected} nor one JSON value")
        if isinstance(body := parsed[0], dict) and is_failure(body):
            self._raise_reported(body)
        self._has_data = True
        self._answer.repair(Repair.WHOLE_ANSWER)
        return self._receiver.read_whole(body)

    # Failures.

    def _raise_reported(self, event: Object) -> NoReturn:
        with suppress(Error):
            self._reader.salvage(event)
        raise error_in_stream(event)

    def _raise_truncated(self) -> NoReturn:
        if self._has_data:
            raise Error("truncated_stream", "the stream ended before the answer did")
        raise Error("truncated_stream", f"no event came; {self._expected} in UTF-8 were expected")
