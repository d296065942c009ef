"""The events of a stream, and the completed answer."""

import builtins
import math
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum, auto
from operator import attrgetter
from typing import Any, TypeAlias

from .checks import assign, check, check_name, check_number, each, freeze, frozen_headers
from .citations import Citation, citations_in_extra, citations_of_part
from .errors import CutCall, Error
from .jsontext import parse
from .parts import AnswerPart, Image, Opaque, Reasoning, Text, ToolCall
from .repairs import Repair
from .stored import load, store, stored_as
from .usage import Usage
from .wire import Traceable, Wire

_MAYBE_STR = str | None
_MAYBE_INT = int | None
_ANNOUNCED_PART = Text | Reasoning | Image | Opaque
# In seconds. Over a shorter time, a speed would measure network batching and not the model.
_MIN_TIMING_WINDOW = 0.05


class FinishReason(StrEnum):
    """Why an answer ended. Later versions may add members."""

    STOP = auto()
    TOOL_CALLS = auto()
    LENGTH = auto()
    CONTENT_FILTER = auto()
    REFUSAL = auto()
    PAUSED = auto()


@stored_as("timing")
@dataclass(frozen=True)
class Timing:
    """Seconds from the decoder's creation to the first and to the last delta."""

    first_delta: float
    last_delta: float

    def __post_init__(self) -> None:
        check_number("first_delta", self.first_delta, int | float)
        check_number("last_delta", self.last_delta, int | float, least=self.first_delta)


@stored_as("token_logprob")
@dataclass(frozen=True)
class TokenLogprob:
    """A token, its log probability (which may be minus infinity), and the likeliest others."""

    token: str
    logprob: float
    bytes: builtins.bytes | None
    top: Sequence["TokenLogprob"]

    def __post_init__(self) -> None:
        check("token", self.token, str)
        if not isinstance(self.logprob, float) or not self.logprob < math.inf:
            check_number("logprob", self.logprob, int | float, least=-math.inf)
        if type(self.bytes) is not bytes:  # an answer may have a million of these
            check("bytes", self.bytes, bytes | None)
        assign(self, "top", each("top", self.top, TokenLogprob))


@stored_as("completion")
@dataclass(frozen=True)
class Completion:
    """A finished answer. `text`, `reasoning`, `calls` and `images` are views of its `parts`.

    >>> completion = Completion(FinishReason.STOP, [Text('{"city": '), Text('"Oslo"}')])
    >>> completion.text
    '{"city": "Oslo"}'
    >>> completion.json()
    {'city': 'Oslo'}

    finish: why the answer ended. Check it before you use the text, which may have been cut off.
    raw_finish: the finish reason as the server sent it.
    cut_calls: tool calls that began but must not be run, usually because the answer was cut off.
    repairs: the ways in which the server deviated from its protocol.
    adjustments: the name of each change that svir made to the request. `==` ignores them.
    extra: other fields that the server sent.
    headers: the response headers, with lower-case names. `==` and `to_dict` ignore them.
    wire: behind a gateway, the backend's other fields, which a `Writer` passes on. `==` ignores it,
        and it is dropped if you change the answer, since it may repeat what you removed.
    """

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
    adjustments: Sequence[str] = field(default=(), compare=False)
    extra: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    wire: Wire | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        assign(self, "finish", FinishReason(self.finish))
        assign(self, "parts", each("parts", self.parts, AnswerPart))
        assign(self, "cut_calls", each("cut_calls", self.cut_calls, CutCall))
        assign(self, "logprobs", each("logprobs", self.logprobs, TokenLogprob))
        assign(self, "repairs", tuple(map(Repair, each("repairs", self.repairs, str))))
        assign(self, "adjustments", each("adjustments", self.adjustments, str))
        assign(self, "extra", freeze("extra", self.extra))
        assign(self, "headers", frozen_headers(self.headers))
        check("usage", self.usage, Usage | None)
        check("timing", self.timing, Timing | None)
        for name in ("id", "model", "request_id", "raw_finish"):
            check(name, getattr(self, name), _MAYBE_STR)
        if self.wire is not None:
            check("wire", self.wire, Wire)
            assign(self, "wire", self.wire.still_true_of(content_of(self), self.usage))

    @property
    def text(self) -> str:
        """All text, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        """All reasoning, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls to run. None of them was cut off."""
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def images(self) -> tuple[Image, ...]:
        """The images that the model made."""
        return tuple(filter(None, map(image_in, self.parts)))

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that the server gave for the text, such as the pages of a web search."""
        found: list[Citation] = []
        offset = 0
        for part in self.parts:
            if isinstance(part, Text):
                if part.opaque:
                    found += [citation.moved(offset) for citation in citations_of_part(part)]
                offset += len(part.text)
        if self.extra:
            found += citations_in_extra(self.parts, self.extra)
        return tuple(dict.fromkeys(found))

    @property
    def tokens_per_second(self) -> float | None:
        """The output speed, or None if the usage and the timing are not enough to measure it."""
        if self.usage is None or self.timing is None or not 2 <= self.usage.output < 2**53:
            return None
        if self.usage.reasoning and not any(
            isinstance(part, Reasoning) and part.text and part.source != "summary"
            for part in self.parts
        ):
            return None  # the count includes hidden reasoning from before the first delta
        window = self.timing.last_delta - self.timing.first_delta
        return (self.usage.output - 1) / window if window >= _MIN_TIMING_WINDOW else None

    def json(self) -> Any:
        """Parse the final answer, without the model's commentary before it.

        Raises `invalid_output` unless it is JSON and the finish is `stop`.
        """
        if self.finish is not FinishReason.STOP:
            raise Error(
                "invalid_output",
                f"the answer finished with {self.finish}, so it is not complete JSON; "
                "look at `finish` first",
            )
        text = final_text(self)
        value = parse(text, default=...)
        if value is ...:
            raise Error("invalid_output", _why_not_json(text))
        return value

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON, which `from_dict` of this and every later version reads."""
        return store(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allow_paths: bool = False) -> "Completion":
        """Read what `to_dict` gave. Raises `ValueError` for anything else."""
        return load(cls, data, allow_paths)


# Returns the fields of a completion that a `Wire` may repeat, apart from the usage.
content_of = attrgetter("finish", "parts", "cut_calls", "logprobs", "id", "model", "extra")


def image_in(part: AnswerPart) -> Image | None:
    """Return the image that a part holds, if any.

    Responses needs its image items sent back unchanged, so they are kept as `Opaque` parts.
    """
    if not isinstance(part, Opaque) or part.data.get("type") != "image_generation_call":
        return part if isinstance(part, Image) else None
    with suppress(TypeError, ValueError):  # the tool failed, and made none
        if data := b64decode(part.data.get("result") or ""):
            media_type = f"image/{part.data.get('output_format') or 'png'}"
            return Image.from_bytes(data, media_type=media_type)
    return None


def final_text(completion: Completion) -> str:
    """Return the text without the model's commentary on its own work.

    That is text which the server marks so, or which is followed by a tool that the server ran.
    """
    texts = [part for part in completion.parts if isinstance(part, Text)]
    if any(_phase(part) for part in texts):
        final = [part for part in texts if _phase(part) == "final_answer"]
        texts = final or [part for part in texts if not is_commentary(part)]
        return "".join(part.text for part in texts)
    runs = [""]
    for part in completion.parts:
        if isinstance(part, Text):
            runs[-1] += part.text
        elif isinstance(part, Opaque):
            runs.append("")
    whole, last = "".join(runs), next((run for run in reversed(runs) if run.strip()), "")
    return last if last != whole and parse(whole, default=...) is ... else whole


def is_commentary(part: object) -> bool:
    return isinstance(part, Text) and _phase(part) == "commentary"


def _phase(part: Text) -> object:
    return part.opaque and part.opaque.data.get("phase")


def _why_not_json(text: str) -> str:
    if not text.strip():
        return "the answer has no text; see whether the model only reasoned"
    if "```" in text:
        return "the answer is in a Markdown fence, so the server did not enforce a schema"
    return "the answer is not JSON, so the server did not enforce a schema"


@dataclass(frozen=True, slots=True)
class TextDelta(Traceable):
    """More of the answer's text.

    `part_id` says which part of the answer the text belongs to. All deltas of a part share it with
    that part's `PartCompleted`. It is a label, not an index into `Completion.parts`, and `==`
    ignores it. You may leave it out of events that you make yourself.
    """

    text: str
    part_id: int | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        check("text", self.text, str)
        check_number("part_id", self.part_id, _MAYBE_INT)


@dataclass(frozen=True, slots=True)
class ReasoningDelta(Traceable):
    """More of the model's reasoning. `part_id` is as on `TextDelta`."""

    text: str
    source: str
    part_id: int | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        check("text", self.text, str)
        check("source", self.source, str)
        check_number("part_id", self.part_id, _MAYBE_INT)


@dataclass(frozen=True, slots=True)
class ToolCallDelta(Traceable):
    """A fragment of the tool call at `index`. Use it for display; run only `Completion.calls`."""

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
class PartCompleted(Traceable):
    """A part has ended, and has its signature if any. It is sent only with `parts=True`.

    `part_id` matches that of the part's deltas. Tool calls have no such event, because only
    `Completed` shows whether they are complete.
    """

    part: Text | Reasoning | Image | Opaque
    part_id: int | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        check("part", self.part, _ANNOUNCED_PART)
        check_number("part_id", self.part_id, _MAYBE_INT)


@dataclass(frozen=True, slots=True)
class Completed:
    """The last event of a stream that succeeded."""

    completion: Completion

    def __post_init__(self) -> None:
        check("completion", self.completion, Completion)


Event: TypeAlias = TextDelta | ReasoningDelta | ToolCallDelta | PartCompleted | Completed


@dataclass(frozen=True)
class Model:
    """An entry of a server's list of models. `id` is for requests, and `name` for people."""

    id: str
    _: KW_ONLY
    context_tokens: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        check_name("id", self.id)
        check_number("context_tokens", self.context_tokens, int | None)
        check("name", self.name, str | None)
