"""Fitting a caller's request to a back end of another protocol."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from .._values.answer import Completion
from .._values.errors import Error
from .._values.parts import Opaque, Part, Text, ToolCall, make_call_id
from .._values.request import Message, Request, Tool
from ._fields import AllowedTools, Notes
from ._role import role_named

P = TypeVar("P", bound=Part)

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # of a tool, as every vendor takes it


def refuse_stored(notes: Notes) -> None:
    """What a back end stores is under the operator's key, and so may be another caller's."""
    if notes.stored:
        path = notes.stored[0]
        problem = "refers to what a server stores, and this one keeps nothing; do without it"
        raise Error("invalid_request", f"`{path}` {problem}", param=path, unsent=True)


def translate(request: Request, notes: Notes, protocol: str, dropped: list[str]) -> Request:
    """Return the request for a back end of `protocol`, or raise `unsupported`.

    The names of hints that it loses are added to `dropped`. They are the caller's own text.

    The request may have been translated before, or be a layer's own. So what the `notes` say of an
    option counts only while the request has that option.
    """
    if protocol == notes.protocol:
        dropped += notes.lost
        return request
    options = request.extra_for.get(notes.protocol, {})
    if notes.demands and options:
        raise _cannot_carry(notes.demands[0], "asks for what")
    dropped += notes.hints
    if (allowed := notes.allowed_tools) and allowed.key in options:
        others = {key: value for key, value in options.items() if key != allowed.key}
        request = request.replace(extra_for={**request.extra_for, notes.protocol: others})
        request = _with_only(allowed, request)
    request = role_named(notes.protocol).for_other_protocol(request, dropped)
    messages = _with_stand_ins(request.messages, notes) if notes.content else request.messages
    system, messages = _with_one_system(request.system, messages)
    request = request.replace(system=system, messages=tuple(_in_turns(messages)))
    if request.tool_choice == "required" and not request.tools:  # they were all hosted
        dropped.append("tool_choice")
        request = request.replace(tool_choice=None)
    return role_named(protocol).from_other_protocol(_with_short_names(request), dropped)


def with_callers_names(completion: Completion, request: Request) -> Completion:
    """Undo in an answer what `translate` does to the names of the request's tools."""
    if not completion.calls or not (short := _short_names(request)):
        return completion
    names = {new: old for old, new in short.items()}
    return replace(completion, parts=[_renamed(part, names) for part in completion.parts])


def _cannot_carry(path: str, words: str) -> Error:
    detail = f"`{path}` {words} the back end's protocol cannot carry"
    return Error("unsupported", detail, param=path, unsent=True)


def _with_only(allowed: AllowedTools, request: Request) -> Request:
    """A model cannot call a tool that it is not offered."""
    names = set(allowed.names)
    tools = tuple(tool for tool in request.tools if tool.name in names)
    return request.replace(tools=tools, tool_choice=allowed.mode)


def _with_stand_ins(messages: Sequence[Message], notes: Notes) -> list[Message]:
    def portable(part: Part) -> Sequence[Part]:
        if not (own := notes.content.get(id(part))):
            return [part]
        if own.stand_in is None:
            raise _cannot_carry(own.path, "is content that")
        return own.stand_in

    kept = [(m.role, [new for part in m.parts for new in portable(part)]) for m in messages]
    return [Message(role, parts) for role, parts in kept if parts]


def _with_one_system(
    system: str | None, messages: Sequence[Message]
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


def _with_short_names(request: Request) -> Request:
    if not (short := _short_names(request)):
        return request

    def shortened(tool: Tool) -> Tool:
        return replace(tool, name=short.get(tool.name, tool.name))

    choice = request.tool_choice
    return request.replace(
        tools=[*map(shortened, request.tools)],
        tool_choice=shortened(choice) if isinstance(choice, Tool) else choice,
        messages=[Message(m.role, [_renamed(p, short) for p in m.parts]) for m in request.messages],
    )


def _shorten(name: str) -> str:
    """The end of a long name says most, after the prefix that a server's tools share."""
    end = re.sub(r"[^A-Za-z0-9_-]", "_", name[-53:])
    return f"t{make_call_id(name)}_{end}"


def _renamed(part: P, names: Mapping[str, str]) -> P:
    if isinstance(part, ToolCall) and part.name in names:
        return replace(part, name=names[part.name])
    return part
