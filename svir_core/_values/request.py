"""What is asked: a request, its messages and its tools."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack

from .._protocol_table import PROTOCOL_NAMES
from .answer import Completion
from .checks import (
    EMPTY,
    FrozenDict,
    assign,
    check,
    check_choice,
    check_name,
    check_number,
    copy_unchecked,
    each,
    freeze,
    frozen_headers,
)
from .errors import Partial
from .origin import Origin
from .parts import (
    AnswerPart,
    Attachment,
    Opaque,
    Part,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
    UserPart,
)
from .stored import load, store, stored_as

R = TypeVar("R", bound="Request")

Role: TypeAlias = Literal["user", "assistant", "tool", "system"]
ToolMode: TypeAlias = Literal["auto", "none", "required"]
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "auto"]

_PARTS_OF_ROLE = {
    "user": str | UserPart,
    "assistant": str | AnswerPart,
    "tool": ToolResult | Opaque,
    "system": str | Text | TextFile | Opaque,
}

# What to try, for those who pass what the official SDKs take.
_FOR_MESSAGES = "; add one with .user(), or read dicts with Request.from_openai()"
_FOR_TOOLS = "; svir_adapters.typed.Tools() makes them from functions"
_FOR_SCHEMAS = "; svir_adapters.typed.schema_of() makes a Schema from a type"


@stored_as("tool")
@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is a JSON Schema.

    With `strict`, the server holds the arguments to it. `opaque` holds fields for one protocol,
    such as `cache_control`.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]
    _: KW_ONLY
    strict: bool = False
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        check_name("name", self.name)
        check("description", self.description, str)
        check("opaque", self.opaque, Opaque | None)
        check("strict", self.strict, bool)
        assign(self, "parameters", freeze("parameters", self.parameters))


@stored_as("schema")
@dataclass(frozen=True)
class Schema:
    """A JSON Schema that the answer is to follow. With `strict`, the server holds it to that.

    `description` tells the model what the answer is for.
    """

    name: str
    schema: Mapping[str, Any]
    _: KW_ONLY
    strict: bool = False
    description: str | None = None

    def __post_init__(self) -> None:
        check_name("name", self.name)
        check("strict", self.strict, bool)
        check("description", self.description, str | None)
        assign(self, "schema", freeze("schema", self.schema))


@stored_as("message")
@dataclass(frozen=True, init=False)
class Message:
    """One turn of a conversation. A string among the parts is taken as `Text`."""

    role: Role
    parts: tuple[Part, ...]

    def __init__(self, role: Role, parts: Iterable[Part | str]) -> None:
        check_choice("role", role, Role)
        parts = each(f"the parts of a {role} message", parts, _PARTS_OF_ROLE[role])
        if not parts and role != "assistant":
            raise ValueError(f"a {role} message needs at least one part")
        assign(self, "role", role)
        assign(self, "parts", tuple([Text(p) if isinstance(p, str) else p for p in parts]))

    @property
    def text(self) -> str:
        """The text of its `Text` parts, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls among its parts."""
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON, which `from_dict` of this and every later version reads."""
        return store(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allow_paths: bool = False) -> "Message":
        """Read what `to_dict` gave. Raises `ValueError` for anything else."""
        return load(cls, data, allow_paths)


def _empty() -> Mapping[str, Any]:
    return EMPTY


class _Changes(TypedDict, total=False):
    """The fields of `Request` once more, so that a type checker can check `replace`."""

    model: str
    messages: Sequence[Message]
    system: str | None
    tools: Sequence[Tool]
    tool_choice: ToolMode | Tool | None
    parallel_tool_calls: bool | None
    response_format: Literal["json"] | Schema | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: Sequence[str]
    seed: int | None
    reasoning_effort: Effort | None
    logprobs: int | None
    prompt_cache: bool | None
    web_search: bool | None
    include_usage: bool | None
    extra: Mapping[str, Any]
    extra_for: Mapping[str, Mapping[str, Any]]
    headers: Mapping[str, str]
    context: Mapping[str, Any]
    origin: Origin | None


@stored_as("request")
@dataclass(frozen=True)
class Request:
    """What a model is asked. An option left at None is not sent.

        request = Request("my-model", system="Be brief.", max_tokens=500).user("Hello!")
        request = request.assistant(await client.complete(request)).user("Say more.")

    model: the model's id at the server.
    messages: the conversation. `user()`, `assistant()` and `tool_results()` add to it.
    system: the instructions that come before it.
    tools: the functions that the model may call.
    tool_choice: "auto", "none", "required", or the one `Tool` to call.
    parallel_tool_calls: False asks for at most one call in an answer.
    response_format: "json" for any JSON object, or a `Schema`.
    max_tokens: the most tokens of output, reasoning included. Messages needs it.
    temperature, top_p, seed: how tokens are sampled.
    stop: strings that end the answer.
    reasoning_effort: turns thinking on, and says how deep it goes. "auto" leaves that to the model,
        and "none" turns it off.
    logprobs: asks for each token's log probability, and for so many of the likeliest others.
    prompt_cache: places the marks that the protocol needs for the next turn to hit its cache.
    web_search: lets the model use the server's own search.
    include_usage: whether to ask a Chat Completions server for the usage.
    extra: fields that are merged into the body, on every protocol.
    extra_for: the same by protocol, such as `{"messages": {"top_k": 5}}`. It wins over `extra`.
    headers: HTTP headers for this request only.
    context: anything, for layers. Like `headers`, it is not in the body, `repr` or `to_dict()`.
    origin: set by `read_request`, for a request that a caller sent. It is not compared or stored.
    """

    model: str
    messages: Sequence[Message] = ()
    _: KW_ONLY
    system: str | None = None
    tools: Sequence[Tool] = ()
    tool_choice: ToolMode | Tool | None = None
    parallel_tool_calls: bool | None = None
    response_format: Literal["json"] | Schema | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: Sequence[str] = ()
    seed: int | None = None
    reasoning_effort: Effort | None = None
    logprobs: int | None = None
    prompt_cache: bool | None = None
    web_search: bool | None = None
    include_usage: bool | None = None
    extra: Mapping[str, Any] = field(default_factory=_empty)
    extra_for: Mapping[str, Mapping[str, Any]] = field(default_factory=_empty)
    headers: Mapping[str, str] = field(default_factory=_empty, repr=False)
    context: Mapping[str, Any] = field(default_factory=_empty, repr=False)
    origin: Origin | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._check(_CHECKS)

    def _check(self, names: Iterable[str]) -> None:
        fields = vars(self)
        for name in names:
            if (value := fields[name]) is not _DEFAULTS[name]:
                normalised = _CHECKS[name](name, value)
                fields[name] = value if normalised is None else normalised

    @property
    def pending_calls(self) -> tuple[ToolCall, ...]:
        """The last answer's tool calls that have no result yet, which servers would refuse."""
        answered: set[str] = set()
        for message in reversed(self.messages):
            if message.role == "assistant":
                return tuple(call for call in message.calls if call.id not in answered)
            answered.update(p.call_id for p in message.parts if isinstance(p, ToolResult))
        return ()

    def replace(self, **changes: Unpack[_Changes]) -> Self:
        """Return a request with these fields changed.

        If the request has an `origin`, then a `model` or `max_tokens` that is set here counts as
        the operator's decision, even where the caller had asked for the same.
        """
        origin = changes.get("origin", self.origin)
        if origin and (fixed := changes.keys() & {"model", "max_tokens"} - origin.fixed):
            changes["origin"] = origin.replace(fixed=origin.fixed | fixed)
        return with_fields(self, **changes)

    def user(self, *parts: UserPart | str) -> Self:
        """Return a request with a user message added."""
        return self._add(Message("user", parts))

    def assistant(self, answer: Completion | Partial | str, /) -> Self:
        """Return a request with an answer added, and all that its server wants back.

        Of a `Partial`, only the text is added.
        """
        check("the answer", answer, Completion | Partial | str)
        if isinstance(answer, Completion):
            return self._add(Message("assistant", answer.parts))
        return self._add(Message("assistant", [answer if isinstance(answer, str) else answer.text]))

    def tool_results(self, results: Iterable[ToolResult]) -> Self:
        """Return a request with the results of the last answer's tool calls added.

        They go right after that answer and in the order of its calls, which is where servers want
        them, even if a user's message has been added since.
        """
        added = Message("tool", results)
        messages = [*self.messages]
        answers = (n for n in reversed(range(len(messages))) if messages[n].role == "assistant")
        start = next(answers, -1) + 1
        order = {call.id: n for n, call in enumerate(messages[start - 1].calls if start else ())}
        if not any(getattr(part, "call_id", None) in order for part in added.parts):
            return self._add(added)
        end = start
        while end < len(messages) and messages[end].role == "tool":
            end += 1
        earlier = [part for message in messages[start:end] for part in message.parts]
        parts = [*earlier, *added.parts]
        parts.sort(key=lambda part: order.get(getattr(part, "call_id", ""), len(order)))
        if parts[: len(earlier)] == earlier:  # the messages that were there can stay as they are
            start, parts = end, parts[len(earlier) :]
        messages[start:end] = [Message("tool", parts)]
        return self.replace(messages=messages)

    def _add(self, message: Message) -> Self:
        return self.replace(messages=(*self.messages, message))

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON, which `from_dict` of this and every later version reads."""
        return store(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allow_paths: bool = False) -> "Request":
        """Read what `to_dict` gave. Raises `ValueError` for anything else.

        A path attachment makes svir read that file, so it is refused unless `allow_paths` is set.
        """
        return load(cls, data, allow_paths)

    @classmethod
    def from_openai(cls, body: Mapping[str, Any]) -> "Request":
        """Read the arguments of the `openai` package's `chat.completions.create`.

        Raises `ValueError` for what it cannot keep.
        """
        from ..openai_chat._from_openai import request_from_openai

        return request_from_openai(body)


def with_fields(request: R, /, **changes: Any) -> R:
    """Do what `dataclasses.replace` does, but check only the fields that change.

    A gateway changes each request several times, and checking all fields is most of that work.
    """
    if type(request) is not Request or not changes.keys() <= _CHECKS.keys():
        return dataclasses.replace(request, **changes)
    changed = copy_unchecked(request, changes)
    changed._check(changes)
    return changed


def _check_tools(name: str, given: Iterable[Tool]) -> Sequence[Tool]:
    tools = each(name, given, Tool, _FOR_TOOLS)
    if len({tool.name for tool in tools}) < len(tools):
        raise ValueError("two tools have the same name")
    return tools


def _check_tool_choice(name: str, choice: object) -> None:
    if not isinstance(choice, Tool):
        check_choice(f"{name}, if not a Tool,", choice, ToolMode)


def _check_format(name: str, format: object) -> None:
    check(name, format, Schema | str | None, _FOR_SCHEMAS)
    if isinstance(format, str):
        check_choice(f"{name}, if not a Schema,", format, Literal["json"])


def _check_extra_for(name: str, given: object) -> FrozenDict:
    for protocol, fields in (extra_for := freeze(name, given)).items():
        if protocol not in PROTOCOL_NAMES:
            raise ValueError(f"each key of {name} must be one of {PROTOCOL_NAMES}")
        check(f"each value of {name}", fields, Mapping)
    return extra_for


def _check_context(name: str, context: Any) -> FrozenDict:
    check(name, context, Mapping)
    return FrozenDict(context)


# Each gets a field's name and its value. If it returns anything, the field holds that instead.
_CHECKS: Mapping[str, Callable[[str, Any], object]] = {
    "model": check_name,
    "messages": partial(each, kind=Message, hint=_FOR_MESSAGES),
    "system": partial(check, kind=str | None),
    "tools": _check_tools,
    "tool_choice": _check_tool_choice,
    "parallel_tool_calls": partial(check, kind=bool | None),
    "response_format": _check_format,
    "max_tokens": partial(check_number, kind=int | None, least=1),
    "temperature": partial(check_number, kind=int | float | None),
    "top_p": partial(check_number, kind=int | float | None, most=1),
    "stop": partial(each, kind=str),
    "seed": partial(check_number, kind=int | None, least=-math.inf),
    "reasoning_effort": partial(check_choice, literal=Effort),
    "logprobs": partial(check_number, kind=int | None),
    "prompt_cache": partial(check, kind=bool | None),
    "web_search": partial(check, kind=bool | None),
    "include_usage": partial(check, kind=bool | None),
    "extra": freeze,
    "extra_for": _check_extra_for,
    "headers": lambda name, headers: frozen_headers(headers),
    "context": _check_context,
    "origin": partial(check, kind=Origin | None),
}
# A field that is left at its default needs no check, and most fields are.
_DEFAULTS = {
    one.name: EMPTY if one.default_factory is _empty else one.default
    for one in dataclasses.fields(Request)
}


def map_attachments(message: Message, change: Callable[[Any], Any]) -> Message:
    """Return the message with `change(attachment)` in place of each, in results too."""

    def changed(part: Part) -> Any:
        if isinstance(part, ToolResult) and part.attachments:
            return dataclasses.replace(part, attachments=[*map(change, part.attachments)])
        return change(part) if isinstance(part, Attachment) else part

    return Message(message.role, map(changed, message.parts))
