"""The responses that a test scripts, and the requests that its server received."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from svir_core import FinishReason, ToolCall, Usage
from svir_core._values.checks import assign, check, check_number, each, header_dict


@dataclass(frozen=True)
class Reply:
    """One response, written in whichever protocol the client uses.

        Reply("Hello.")
        Reply(calls=[ToolCall("call_1", "weather", '{"city": "Oslo"}')])
        Reply("Slow down.", status=429, headers={"retry-after": "1"})
        Reply("One two three four", cut_after=3)

    By default it is an answer with `reasoning`, `text` (one word in each event) and tool `calls`.
    With an error `status`, `text` is the error's message. With `body`, exactly those bytes are
    sent. `finish` and `usage` override the values that svir works out, and `headers` are added.

    `delay` comes before the headers and `pace` before each event. After `cut_after` events the
    connection breaks; after `stall_after` events nothing more is sent.
    """

    text: str = ""
    _: KW_ONLY
    reasoning: str = ""
    calls: Sequence[ToolCall] = ()
    finish: FinishReason | str | None = None
    usage: Usage | None = None
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    delay: float = 0
    pace: float = 0
    cut_after: int | None = None
    stall_after: int | None = None

    def __post_init__(self) -> None:
        check("text", self.text, str)
        check("reasoning", self.reasoning, str)
        check("usage", self.usage, Usage | None)
        check("body", self.body, bytes | None)
        check_number("status", self.status, least=200, most=599)
        check_number("delay", self.delay, int | float)
        check_number("pace", self.pace, int | float)
        check_number("cut_after", self.cut_after, int | None)
        check_number("stall_after", self.stall_after, int | None)
        assign(self, "calls", each("calls", self.calls, ToolCall))
        assign(self, "headers", header_dict(self.headers))
        if self.finish is not None:
            assign(self, "finish", FinishReason(self.finish))
        if self.cut_after is not None and self.stall_after is not None:
            raise ValueError("give a reply either cut_after or stall_after, not both")


@dataclass(frozen=True)
class Received:
    """A request as it arrived. The names of the headers are in lower case."""

    method: str
    path: str = field(repr=False)  # with its query
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    def json(self) -> Any:
        """Parse the body."""
        return json.loads(self.body)
