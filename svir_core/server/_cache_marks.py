"""Carrying a caller's marks for the prompt cache to another protocol."""

from dataclasses import replace
from typing import Any

from .._values.parts import Opaque, Reasoning
from .._values.request import Message, Request, with_fields

_ANTHROPIC, _OPENAI = "cache_control", "prompt_cache_breakpoint"
_MAX_MARKS = 4  # on Messages


def has_mark(holder: object, protocol: str) -> bool:
    opaque = getattr(holder, "opaque", None)
    return bool(
        opaque and opaque.protocol == protocol and opaque.data.keys() & {_ANTHROPIC, _OPENAI}
    )


def carry_marks(request: Request, source: str, target: str, dropped: list[str]) -> Request:
    """Give each marked part and tool the target protocol's mark, if it has one.

    Routers accept Anthropic's mark on chat, so callers of any protocol send it. The other way,
    OpenAI's and Google's servers cache without marks, and would refuse one that they do not know.
    """
    holders: list[tuple[Any, str]] = [(tool, "") for tool in request.tools if tool.opaque]
    holders += [
        (part, message.role)
        for message in request.messages
        for part in message.parts
        if getattr(part, "opaque", None)
    ]
    marked = [(holder, role) for holder, role in holders if has_mark(holder, source)]
    marks = {id(each): mark for each, role in marked if (mark := _mark_for(each, role, target))}
    if not marks:
        return request
    if target == "messages":
        marks = dict([*marks.items()][-_MAX_MARKS:])
    if len(marks) == len(marked):
        dropped[:] = [name for name in dropped if name not in (_ANTHROPIC, _OPENAI)]

    def carried(holder: Any) -> Any:
        mark = marks.get(id(holder))
        return replace(holder, opaque=Opaque(target, mark)) if mark else holder

    messages = [Message(message.role, map(carried, message.parts)) for message in request.messages]
    return with_fields(request, tools=[*map(carried, request.tools)], messages=messages)


def _mark_for(holder: Any, role: str, target: str) -> dict[str, Any] | None:
    """Anthropic takes a mark anywhere but on thinking; OpenAI only in user and system messages."""
    own = holder.opaque.data
    if target == "messages" and not isinstance(holder, Reasoning):
        given = own.get(_ANTHROPIC)
        ttl = given.get("ttl") if isinstance(given, dict) else None
        return {_ANTHROPIC: {"type": "ephemeral"} | ({"ttl": ttl} if isinstance(ttl, str) else {})}
    is_breakpoint = _OPENAI in own and target in ("chat", "responses")
    return {_OPENAI: own[_OPENAI]} if is_breakpoint and role in ("user", "system") else None
