"""Fitting a caller's request to a backend of another protocol."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._encoding.fitted import Fitted, renamed
from .._protocol import WireProtocol
from .._values.errors import Error
from .._values.origin import AllowedTools, Origin
from .._values.parts import Opaque, Part, Text, make_call_id
from .._values.request import Message, Request, Tool
from ._role import role_named

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # of a tool, as every vendor takes it


def fit_request(request: Request, protocol: WireProtocol) -> Fitted:
    """Fit a request that has an `origin` to a backend's protocol, or raise `unsupported`.

    A `Client` does this by itself, just before it encodes. Layers may have changed the request
    since it was read, so what the origin says of an option counts only while the request has it.
    """
    if not (origin := request.origin):
        return Fitted(request)
    if request.max_tokens is None and protocol.api.needs_max_tokens:
        request = request.replace(max_tokens=origin.default_max_tokens)
    if protocol.name == origin.protocol:
        return Fitted(request, _unique(origin.lost))
    dropped = [*origin.hints, *(name for name in origin.headers if name in request.headers)]
    request = _translate(request, origin, dropped)
    short_names = _short_names(request)
    request = _with_short_names(request, short_names)
    request = role_named(protocol.name).from_other_protocol(request, dropped)
    return Fitted(request, _unique(dropped), {new: old for old, new in short_names.items()})


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _translate(request: Request, origin: Origin, dropped: list[str]) -> Request:
    """Take out what only the caller's protocol can carry, and add its names to `dropped`."""
    options = request.extra_for.get(origin.protocol, {})
    if origin.demands and options:
        raise _cannot_carry(origin.demands[0], "asks for what")
    if (allowed := origin.allowed_tools) and allowed.key in options:
        request = _with_only(allowed, request)
    request = role_named(origin.protocol).for_other_protocol(request, dropped)
    system, messages = _with_one_system(request.system, _with_stand_ins(request.messages, origin))
    if request.tool_choice == "required" and not request.tools:  # they were all hosted
        dropped.append("tool_choice")
        request = request.replace(tool_choice=None)
    headers = {name: value for name, value in request.headers.items() if name not in origin.headers}
    return request.replace(system=system, messages=[*_in_turns(messages)], headers=headers)


def _cannot_carry(path: str, words: str) -> Error:
    detail = f"`{path}` {words} the backend's protocol cannot carry"
    return Error("unsupported", detail, param=path, unsent=True)


def _with_only(allowed: AllowedTools, request: Request) -> Request:
    """A model cannot call a tool that it is not offered."""
    names = set(allowed.names)
    mode: Any = allowed.mode
    tools = tuple(tool for tool in request.tools if tool.name in names)
    return request.replace(tools=tools, tool_choice=mode)


def _with_stand_ins(messages: Sequence[Message], origin: Origin) -> Iterator[Message]:
    def portable(part: Part) -> Sequence[Part]:
        if not isinstance(part, Opaque) or part.protocol != origin.protocol:
            return [part]
        if (parts := role_named(origin.protocol).stand_in(part)) is None:
            path = next((path for known, path in origin.content_paths if known == part), "messages")
            raise _cannot_carry(path, "is content that")
        return parts

    for message in messages:
        if Opaque not in map(type, message.parts):
            yield message
        elif parts := [new for part in message.parts for new in portable(part)]:
            yield Message(message.role, parts)


def _with_one_system(
    system: str | None, messages: Iterable[Message]
) -> tuple[str | None, list[Message]]:
    """Many chat templates take one system message, at the start.

    A later one becomes a user's, in its place: to move it up would spoil the prompt's cache.
    """
    texts = [system]
    others: list[Message] = []
    for message in messages:
        if message.role != "system":
            others.append(message)
        elif not others:
            texts += [part.text for part in message.parts if isinstance(part, Text)]
        elif parts := [part for part in message.parts if not isinstance(part, Opaque)]:
            others.append(Message("user", parts))
    return "\n\n".join(filter(None, texts)) or None, others


def _in_turns(messages: Iterable[Message]) -> Iterator[Message]:
    """Join an answer that came as several messages, and let its results follow it at once."""
    answer: list[Message] = []
    after: list[Message] = []
    for message in messages:
        if message.role != "assistant":
            after.append(message)
            continue
        if after:
            yield from _turn(answer, after)
            answer, after = [], []
        answer.append(message)
    yield from _turn(answer, after)


def _turn(answer: list[Message], after: list[Message]) -> list[Message]:
    if len(answer) > 1:
        answer = [Message("assistant", [part for piece in answer for part in piece.parts])]
    return answer + sorted(after, key=lambda message: message.role != "tool")


def _short_names(request: Request) -> dict[str, str]:
    """A new name depends on the old one alone, so it is the same on every turn."""
    used = {tool.name for tool in request.tools}
    used.update(c.name for m in request.messages if m.role == "assistant" for c in m.calls)
    return {name: _shorten(name) for name in used if not _NAME.fullmatch(name)}


def _with_short_names(request: Request, short: Mapping[str, str]) -> Request:
    if not short:
        return request

    def shortened(tool: Tool) -> Tool:
        return replace(tool, name=short.get(tool.name, tool.name))

    choice = request.tool_choice
    return request.replace(
        tools=[*map(shortened, request.tools)],
        tool_choice=shortened(choice) if isinstance(choice, Tool) else choice,
        messages=[Message(m.role, [renamed(p, short) for p in m.parts]) for m in request.messages],
    )


def _shorten(name: str) -> str:
    """The end of a long name says most, after the prefix that a server's tools share."""
    end = re.sub(r"[^A-Za-z0-9_-]", "_", name[-53:])
    return f"t{make_call_id(name)}_{end}"
