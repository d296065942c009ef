"""From server-sent events to JSON events, which go to the protocol's reader."""

from .._building.builder import AnswerBuilder
from .._building.finish import Ending
from .._http.error_body import is_failure, parse_body
from .._http.framing import SERVER_SENT_EVENTS
from .._http.status import error_in_stream
from .._values.errors import Error
from .._values.jsontext import parse_at
from .._values.repairs import Repair
from .base_parser import Parser
from .reader import Reader
from .recorder import Recorder
from .sse import Framer, Token, event_too_long, read_fields, split_data


class EventParser(Parser):
    """Parses server-sent events."""

    framing = SERVER_SENT_EVENTS
    _expected = "server-sent events"

    def __init__(
        self, reader: Reader, answer: AnswerBuilder, event_bytes: int, recorder: Recorder | None
    ) -> None:
        super().__init__(reader, answer, event_bytes, recorder)
        self._framer = Framer(event_bytes)
        self.held = self._framer.held

    def feed(self, data: bytes, position: int) -> Ending | None:
        framer, fast_path, size = self._framer, self.fast_path, len(data)
        while position < size:
            ending = None
            if not self._whole and (plain := framer.cut_plain(data, position)):
                name, event, block, position = plain
                ending = self._read_only_event(event, name, block)
            elif not self._whole and framer.has_done_marker(data, position):
                return self._read_done_marker()
            else:
                began_earlier = bool(framer.held)  # so the fast path has not seen this block whole
                block, position = framer.cut(data, position)
                if block and not (began_earlier and fast_path.read(block, 0)):
                    ending = self._read_block(block)
            if ending:
                return ending
            if position < size and fast_path.has_template:
                position = fast_path.read(data, position)
        return None

    def finish(self) -> Ending:
        self.fast_path.forget()
        if ending := self._read_unterminated(self._framer.take()):
            return ending
        ending = self._read_whole() if self._whole else self._reader.read_end_of_input()
        return ending or self._raise_truncated()

    # Blocks that are not the usual event.

    def _read_block(self, block: bytes, may_be_cut: bool = False) -> Ending | None:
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


def _raise_if_error_body(text: str) -> None:
    """Some servers send the body of a failing response where an event is due."""
    if isinstance(body := parse_body(text), dict) and is_failure(body):
        raise error_in_stream(body)
