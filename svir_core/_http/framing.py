"""The ways in which a response's body is divided into JSON events."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Framing:
    """A stream's media type, and the text that stands before and after the JSON of each event."""

    media_type: str
    before: str
    after: str

    @property
    def content_type(self) -> str:
        """The header's value. JSON is always UTF-8, but text has to say so."""
        is_text = self.media_type.startswith("text/")
        return f"{self.media_type}; charset=utf-8" if is_text else self.media_type

    def frame(self, json: str, name: str = "") -> str:
        """Return one event. Only server-sent events can have a `name`."""
        event = f"{self.before}{json}{self.after}"
        return f"event: {name}\n{event}" if name else event


SERVER_SENT_EVENTS = Framing("text/event-stream", "data: ", "\n\n")
JSON_LINES = Framing("application/x-ndjson", "", "\n")
# Its writer adds the brackets, and leaves out the comma after the last event.
JSON_ARRAY = Framing("application/json", "", ",\r\n")
