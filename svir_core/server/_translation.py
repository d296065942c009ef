"""Translating a caller's request for a backend of another protocol.

This deals with what the caller said in its own protocol's terms: its opaque parts, its hosted
tools, and the options that wait in `extra_for`. What comes out is a request such as a program could
have written, which `_fitting` then fits to the backend like any other.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from .._fitting.fitted import Fitted, renamed
from .._values.jsontext import without
from .._values.origin import Origin
from .._values.parts import Image, Opaque, Part, Reasoning, Text, ToolCall, make_call_id
from .._values.request import Message, Request, Tool, with_fields
from ._cache_marks import carry_marks, has_mark
from ._counterparts import cannot_carry, translate_options
from ._role import role_named

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # of a tool, as every vendor accepts it


def translate(request: Request, origin: Origin, protocol: str, may_drop: bool) -> Fitted:
    """Return the request for a backend of `protocol`, or raise `unsupported`.

    Layers may have changed the request since it was read, so what the origin says of an option
    counts only while the request has it. `may_drop` allows preferences to be left out.
    """
    dropped = [*origin.hints]
    if origin.demands and request.extra_for.get(origin.protocol):
        raise cannot_carry(origin.demands[0])
    request, carried = translate_options(request, origin, protocol, dropped, may_drop)
    request = role_named(origin.protocol).for_other_protocol(request, dropped)
    # An agent's long history mostly has none of these kinds of part, and is spared their passes.
    kinds = {type(part) for message in request.messages for part in message.parts}
    if Opaque in kinds:
        request = with_fields(request, messages=[*_with_stand_ins(request.messages, origin)])
    if Reasoning in kinds and _has_own_reasoning(request.messages, origin.protocol):
        dropped.append("returned_reasoning")
    request = carry_marks(request, origin.protocol, protocol, dropped)

    system, messages = _with_one_system(request.system, request.messages, protocol)
    messages = _with_answers_joined(messages)
    if protocol in ("messages", "responses") and kinds & {Image, Opaque}:
        messages = _with_images_from_user(messages)
    request = with_fields(request, system=system, messages=(*messages,))
    if origin.headers:
        dropped += (name for name in origin.headers if name in request.headers and "beta" in name)
        request = with_fields(request, headers=without(request.headers, origin.headers))
    role_named(protocol).check_other_protocol(request)

    short_names = _short_names(request)
    return Fitted(
        _with_short_names(request, short_names),
        tuple(dict.fromkeys(dropped)),
        tool_names={new: old for old, new in short_names.items()},
        carried=carried,
    )


def _with_stand_ins(messages: Sequence[Message], origin: Origin) -> Iterator[Message]:
    def portable(part: Part) -> Sequence[Part]:
        if not isinstance(part, Opaque) or part.protocol != origin.protocol:
            return [part]
        if (parts := role_named(origin.protocol).stand_in(part)) is None:
            path = next((path for known, path in origin.content_paths if known == part), "messages")
            raise cannot_carry(path, "is content that")
        return parts

    for message in messages:
        if Opaque not in map(type, message.parts):
            yield message
        elif parts := [new for part in message.parts for new in portable(part)]:
            try:
                yield Message(message.role, parts)
            except TypeError:  # such as a search result's image in a system message
                raise cannot_carry("messages", "has content that") from None


def _has_own_reasoning(messages: Sequence[Message], protocol: str) -> bool:
    """Say whether there is reasoning that only a backend of the caller's protocol takes back."""
    return any(
        isinstance(part, Reasoning)
        and (part.opaque.protocol if part.opaque else "chat") == protocol
        for message in messages
        for part in message.parts
    )


def _with_one_system(
    system: str | None, messages: Sequence[Message], protocol: str
) -> tuple[str | None, Iterable[Message]]:
    """Join the opening system messages, since many chat templates accept only one, at the start.

    A later one becomes a user's, in its place, since moving it up would spoil the prompt's cache.
    """
    opening: list[Part] = [Text(system)] if system else []
    others: list[Message] = []
    for message in messages:
        if message.role != "system":
            others.append(message)
        elif parts := [part for part in message.parts if not isinstance(part, Text) or part.text]:
            if others:
                others.append(Message("user", parts))
            else:
                opening += parts
    if all(isinstance(part, Text) and not has_mark(part, protocol) for part in opening):
        return "\n\n".join(part.text for part in opening if isinstance(part, Text)) or None, others
    return None, [Message("system", opening), *others]


def _with_answers_joined(messages: Iterable[Message]) -> Iterator[Message]:
    """Some clients keep one answer as several messages."""
    for role, run in groupby(messages, lambda message: message.role):
        if len(pieces := [*run]) > 1 and role == "assistant":
            yield Message(role, [part for piece in pieces for part in piece.parts])
        else:
            yield from pieces


def _with_images_from_user(messages: Iterable[Message]) -> Iterator[Message]:
    """Where an answer cannot hold an image, show the model its image in the next message."""
    for message in messages:
        yield message
        if message.role == "assistant" and Image in map(type, message.parts):
            images = [part for part in message.parts if isinstance(part, Image)]
            yield Message("user", ["This is the image from your last answer:", *images])


def _short_names(request: Request) -> dict[str, str]:
    """Map each tool name that a vendor could refuse to a new one, the same on every turn."""
    used = {tool.name for tool in request.tools}
    used |= {part.name for m in request.messages for part in m.parts if isinstance(part, ToolCall)}
    return {name: _shorten(name) for name in used if not _NAME.fullmatch(name)}


def _with_short_names(request: Request, short: Mapping[str, str]) -> Request:
    if not short:
        return request

    def shortened(tool: Tool) -> Tool:
        return replace(tool, name=short[tool.name]) if tool.name in short else tool

    choice = request.tool_choice
    return with_fields(
        request,
        tools=[*map(shortened, request.tools)],
        tool_choice=shortened(choice) if isinstance(choice, Tool) else choice,
        messages=[Message(m.role, [renamed(p, short) for p in m.parts]) for m in request.messages],
    )


def _shorten(name: str) -> str:
    """Keep a hash of the name and its end, since the tools of one server share their start."""
    end = re.sub(r"[^A-Za-z0-9_-]", "_", name[-53:])
    return f"t{make_call_id(name)}_{end}"
