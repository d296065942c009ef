"""What comes back: the events of a stream and the completed answer."""

import builtins
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum, auto
from typing import Any, TypeAlias

from .checks import assign, check, check_name, check_number, each, freeze
from .errors import CutCall, Error
from .jsontext import parse
from .parts import AnswerPart, Reasoning, Text, ToolCall
from .repairs import Repair

_MAYBE_STR = str | None
_SHORTEST_HONEST_WINDOW = 0.05  # seconds; below it, the network's batching sets the figure


class FinishReason(StrEnum):
    """Why an answer ended. Later versions may add members."""

    STOP = auto()
    TOOL_CALLS = auto()
    LENGTH = auto()
    CONTENT_FILTER = auto()
    REFUSAL = auto()
    PAUSED = auto()


@dataclass(frozen=True)
class Usage:
    """Token counts as the server reported them. `input` includes the `cached` ones."""

    input: int
    output: int
    _: KW_ONLY
    total: int | None = None
    reasoning: int | None = None
    cached: int | None = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_number("input", self.input)
        check_number("output", self.output)
        for name in ("total", "reasoning", "cached"):
            check_number(name, getattr(self, name), int | None)
        assign(self, "raw", freeze("raw", self.raw))


@dataclass(frozen=True)
class Timing:
    """Seconds from the decoder's creation to the first and to the last delta."""

    first_delta: float
    last_delta: float

    def __post_init__(self) -> None:
        check_number("first_delta", self.first_delta, int | float)
        check_number("last_delta", self.last_delta, int | float, least=self.first_delta)


@dataclass(frozen=True)
class TokenLogprob:
    """A token, its log probability (which may be minus infinity), and the likeliest others."""

    token: str
    logprob: float
    bytes: builtins.bytes | None
    top: Sequence["TokenLogprob"]

    def __post_init__(self) -> None:
        check("token", self.token, str)
        if self.logprob != -math.inf:
            check_number("logprob", self.logprob, int | float, least=-math.inf)
        check("bytes", self.bytes, bytes | None)
        assign(self, "top", each("top", self.top, TokenLogprob))


@dataclass(frozen=True)
class Completion:
    """A whole answer. `text`, `reasoning` and `calls` are views of its `parts`."""

    finish: FinishReason
    parts: Sequence[AnswerPart]
    _: KW_ONLY
    cut_calls: Sequence[CutCall] = ()
    usage: Usage | None = None
    timing: Timing | None = field(default=None, compare=False)
    logprobs: Sequence[TokenLogprob] = ()
    id: str | None = None
    model: str | None = None
    request_id: str | None = None
    raw_finish: str | None = None
    repairs: Sequence[Repair] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        assign(self, "finish", FinishReason(self.finish))
        assign(self, "parts", each("parts", self.parts, AnswerPart))
        assign(self, "cut_calls", each("cut_calls", self.cut_calls, CutCall))
        assign(self, "logprobs", each("logprobs", self.logprobs, TokenLogprob))
        assign(self, "repairs", tuple(map(Repair, each("repairs", self.repairs, str))))
        assign(self, "extra", freeze("extra", self.extra))
        check("usage", self.usage, Usage | None)
        check("timing", self.timing, Timing | None)
        for name in ("id", "model", "request_id", "raw_finish"):
            check(name, getattr(self, name), _MAYBE_STR)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tokens_per_second(self) -> float | None:
        """The speed of output, or None where the counts and the timing cannot tell it."""
        if self.usage is None or self.timing is None or not 2 <= self.usage.output < 2**53:
            return None
        if self.usage.reasoning and not any(
            isinstance(part, Reasoning) and part.text and part.source != "summary"
            for part in self.parts
        ):
            return None  # the count has tokens that were made before the first delta
        window = self.timing.last_delta - self.timing.first_delta
        return (self.usage.output - 1) / window if window >= _SHORTEST_HONEST_WINDOW else None

    def json(self) -> Any:
        """Parse the text. Raises `invalid_output` unless it is JSON and the finish is `stop`."""
        if self.finish is not FinishReason.STOP:
            raise Error(
                "invalid_output",
                f"the answer finished with {self.finish}, so it is no whole JSON text; "
                "look at `finish` first",
            )
        value = parse(self.text, default=...)
        if value is ...:
            raise Error(
                "invalid_output",
                "the answer is not JSON; set a response_format, and see that the server follows it",
            )
        return value

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON, which `from_dict` of this and every later version reads."""
        from .stored import store

        return store(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allow_paths: bool = False) -> "Completion":
        """Read what `to_dict` gave. Raises `ValueError` for anything else."""
        from .stored import load

        return load(cls, data, allow_paths)


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of the answer's text."""

    text: str

    def __post_init__(self) -> None:
        check("text", self.text, str)


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """More of the model's reasoning."""

    text: str
    source: str

    def __post_init__(self) -> None:
        check("text", self.text, str)
        check("source", self.source, str)


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """What is new of the call at position `index`. For display: run only `Completion.calls`."""

    index: int
    id: str | None
    name: str | None
    arguments: str

    def __post_init__(self) -> None:
        check_number("index", self.index)
        check("id", self.id, str | None)
        check("name", self.name, str | None)
        check("arguments", self.arguments, str)


@dataclass(frozen=True, slots=True)
class Completed:
    """The last event of a stream that succeeded."""

    completion: Completion

    def __post_init__(self) -> None:
        check("completion", self.completion, Completion)


Event: TypeAlias = TextDelta | ReasoningDelta | ToolCallDelta | Completed


@dataclass(frozen=True)
class Model:
    """An entry of a server's list of models."""

    id: str
    _: KW_ONLY
    context_tokens: int | None = None

    def __post_init__(self) -> None:
        check_name("id", self.id)
        check_number("context_tokens", self.context_tokens, int | None)
