"""From lines of JSON to events, which go to the protocol's reader.

The format is newline-delimited JSON: https://github.com/ndjson/ndjson-spec
"""

from codecs import BOM_UTF8

from .._building.builder import AnswerBuilder
from .._building.calls import is_cut
from .._building.finish import Ending
from .._http.framing import JSON_LINES
from .._values.errors import Error
from .._values.jsontext import parse_at
from .._values.repairs import Repair
from .base_parser import Parser
from .reader import Reader
from .recorder import Recorder
from .sse import event_too_long


class LineParser(Parser):
    """Parses a stream that has one JSON object on each line. Blank lines are skipped.

    A lenient parser also reads a body that is one indented object. It knows that by a first line
    which stops in the middle of the object, and then collects the rest until the body ends.
    """

    framing = JSON_LINES
    _expected = "lines of JSON"

    def __init__(
        self, reader: Reader, answer: AnswerBuilder, event_bytes: int, recorder: Recorder | None
    ) -> None:
        super().__init__(reader, answer, event_bytes, recorder)
        self.held = bytearray()

    def feed(self, data: bytes, position: int) -> Ending | None:
        while position < len(data):
            end = 0 if self._whole else data.find(b"\n", position) + 1
            unfinished = self._whole or self.held
            if len(unfinished) + (end or len(data)) - position > self._event_bytes:
                raise event_too_long(self._event_bytes)
            if not end:
                unfinished += data[position:]
                break
            line = b"".join((self.held, data[position:end]))
            self.held.clear()
            if ending := self._read_line(line):
                return ending
            position = self.fast_path.read(data, end)
        return None

    def finish(self) -> Ending:
        self.fast_path.forget()
        if self.held.strip() and self._answer.strict:
            self._has_data = True
            self._raise_truncated()
        if self.held.strip() and (ending := self._read_line(bytes(self.held))):
            return ending
        ending = self._read_whole() if self._whole else self._reader.read_end_of_input()
        return ending or self._raise_truncated()

    def _read_line(self, line: bytes) -> Ending | None:
        """Read one line. Only the last line of the body can lack its line feed."""
        is_first, is_terminated = not self._has_data, line.endswith(b"\n")
        line = line.removeprefix(BOM_UTF8) if is_first else line
        if not (text := self._to_text(line).strip()):
            return None
        if not text.startswith("{"):
            self._answer.repair(Repair.JUNK_DATA)
            return None
        parsed = parse_at(text, 0, self._json)
        may_be_whole = is_first and not self._answer.strict
        if may_be_whole and (not is_terminated if parsed else is_cut(text)):
            self._whole += line
            return None
        if not parsed and not is_terminated:
            self._raise_truncated()
        if not parsed or parsed[1] < len(text):
            raise Error("protocol", "a line opens a JSON object that does not parse")
        if not is_terminated:
            self._answer.repair(Repair.UNTERMINATED_EVENT)
        return self._read_only_event(parsed[0], "", line)
