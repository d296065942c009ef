"""From the framer's blocks to JSON events, which go to the protocol's reader."""

import json
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

from .._building.builder import AnswerBuilder
from .._building.calls import is_cut
from .._building.finish import Ending
from .._http.error_body import is_failure, parse_body
from .._http.status import error_in_stream
from .._values.errors import Error
from .._values.jsontext import Object, parse_at
from .._values.repairs import Repair
from .fast_path import FastPath
from .reader import Reader
from .recorder import Recorder
from .sse import Framer, Token, check_value_count, event_too_long, read_fields, split_data


class EventParser:
    """Parses events. Methods return the answer's `Ending` once it arrives, or raise `Error`."""

    def __init__(
        self, reader: Reader, answer: AnswerBuilder, event_bytes: int, recorder: Recorder | None
    ) -> None:
        self.framer = Framer(event_bytes)
        self.fast_path = FastPath(event_bytes)
        self._reader = reader
        self._receiver = recorder or reader  # of the JSON
        self._answer = answer
        self._event_bytes = event_bytes
        self._has_data = False
        self._whole = bytearray()  # collects a body that is plain JSON instead of events

    def feed(self, data: bytes, position: int) -> Ending | None:
        """Read `data` from `position` on."""
        framer, fast_path, size = self.framer, self.fast_path, len(data)
        while position < size:
            ending = None
            if not self._whole and (plain := framer.cut_plain(data, position)):
                name, event, block, position = plain
                ending = self._read_only_event(event, name, block)
            else:
                began_earlier = bool(framer.held)  # so the fast path has not seen this block whole
                block, position = framer.cut(data, position)
                if block and not (began_earlier and fast_path.read(block, 0)):
                    ending = self._read_block(block)
            if ending:
                return ending
            if position < size:
                position = fast_path.read(data, position)
        return None

    def finish(self) -> Ending:
        """Read the end of the input."""
        self.fast_path.forget()
        if ending := self._read_unterminated(self.framer.take()):
            return ending
        ending = self._read_whole() if self._whole else self._reader.read_end_of_input()
        return ending or self._raise_truncated()

    def close(self) -> None:
        self.framer.held.clear()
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

    # Blocks that are not the usual event.

    def _read_block(self, block: bytes, may_be_cut: bool = False) -> Ending | None:
        if block == b"data: [DONE]\n\n" and not self._whole:
            return self._read_done_marker()
        if self._holds_as_json(block):
            return None
        text = self._to_text(block)
        name, data, others = read_fields(text)
        if name == "error" or "error" in others:
            report = parse_body(others.get("error") or data or "")
            if may_be_cut and isinstance(report, str) and report.lstrip()[:1] in ("", "{"):
                self._raise_truncated()
            raise error_in_stream(report)
        if others:
            _raise_if_error_body(text)
            self._answer.repair(Repair.UNKNOWN_FIELD)
        if name and self._reader.has_unnamed_events:
            self._check_name(name)
        if data is None:
            return self._raise_truncated() if may_be_cut else None
        self._has_data = True
        self.fast_path.forget()
        data = data.strip()
        parsed = parse_at(data, 0, self._json) if data.startswith("{") else None
        if parsed and parsed[1] == len(data):
            return self._read_only_event(parsed[0], name, block)
        return self._read_other_data(name, data, may_be_cut)

    def _read_other_data(self, name: str, data: str, may_be_cut: bool) -> Ending | None:
        """Read data that is not just one JSON object."""
        if data.startswith("[") and data != "[DONE]":
            _raise_if_error_body(data)
        for value, is_last in split_data(data, self._json):
            if may_be_cut and (value is Token.BROKEN or (value is Token.JUNK and is_last)):
                self._raise_truncated()
            if value is Token.BROKEN:
                raise Error("protocol", "an event opens a JSON object that does not parse")
            if value is Token.JUNK:
                self._answer.repair(Repair.JUNK_DATA)
                continue
            if not is_last:
                self._answer.repair(Repair.SEVERAL_VALUES)
            if value is Token.DONE:
                return self._read_done_marker()
            if is_failure(value):
                self._raise_reported(value)
            if isinstance(outcome := self._receiver.read(value, name), Ending):
                return outcome
        return None

    def _read_done_marker(self) -> Ending:
        self._has_data = True
        self.fast_path.forget()
        return self._reader.read_done_marker() or self._raise_truncated()

    def _read_unterminated(self, block: bytes) -> Ending | None:
        """Read what the input ends with, where no blank line follows it."""
        if all(line.startswith(b":") for line in block.strip().splitlines()):
            return None
        if self._holds_as_json(block):
            return None
        if self._answer.strict:
            self._has_data |= b"data:" in block
            self._raise_truncated()
        self._answer.repair(Repair.UNTERMINATED_EVENT)
        ending = self._read_block(block, may_be_cut=True)
        self.fast_path.forget()
        return ending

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

    # A body that is one JSON value.

    def _holds_as_json(self, block: bytes) -> bool:
        """Buffer a block if it is part of a plain JSON body, and say whether it was.

        Some servers ignore the request to stream. The framer splits their JSON at any blank line,
        so the blocks are joined again here and parsed when the body ends.
        """
        if self._has_data or self._answer.strict:
            return False
        start = block.lstrip()[:1]
        if not self._whole and start not in (b"", b"{", b"["):
            return False
        if block.rstrip().endswith(b"data: [DONE]"):  # which some relays add to any body
            block = block.rstrip().removesuffix(b"data: [DONE]")
        if block.startswith(b"data:") or b"\ndata:" in block:  # events follow, so it was junk
            if self._whole:
                self._answer.repair(Repair.UNKNOWN_FIELD)
            self._whole.clear()
            return False
        if start and not self._whole:
            _raise_if_error_body(self._to_text(block))
        if start:
            self._whole += block
        if len(self._whole) > self._event_bytes:
            raise event_too_long(self._event_bytes)
        return True

    def _read_whole(self) -> Ending | None:
        text = self._to_text(self._whole).strip()
        parsed = parse_at(text, 0, self._json)
        if not parsed and is_cut(text):
            raise Error("truncated_stream", "the response's JSON ended before the answer did")
        if not parsed or parsed[1] < len(text):
            raise Error("protocol", "the response is neither server-sent events nor one JSON value")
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
        raise Error("truncated_stream", "no event came; server-sent events in UTF-8 were expected")


def _raise_if_error_body(text: str) -> None:
    """Some servers send the body of a failing response where an event is due."""
    if isinstance(body := parse_body(text), dict) and is_failure(body):
        raise error_in_stream(body)
