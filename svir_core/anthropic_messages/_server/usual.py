"""The usual items of a Messages request. `server._usual` explains this shortcut."""

from typing import Any

from ..._values.errors import Error
from ..._values.jsontext import Object, serialise
from ..._values.parts import Opaque, Part, Reasoning, ToolCall
from ..._values.request import Message, Tool
from ...server._carrier import is_carrier
from ...server._usual import function, message, text, tool_call, tool_result
from .writer import DIRECT_CALLER, MADE_UP_SEARCH

_CALLED_DIRECTLY = Opaque("messages", DIRECT_CALLER)


def read_usual(item: Any) -> list[Message] | None:
    if type(item) is not dict or len(item) != 2:
        return None
    role, content = item.get("role"), item.get("content")
    if role != "user" and role != "assistant":
        return None
    if type(content) is str:
        return [message(role, text(content))]
    if type(content) is not list:
        return None
    results: list[Part] = []
    others: list[Part] = []
    for block in content:
        kind = block.get("type") if type(block) is dict else None
        if kind == "text" and len(block) == 2 and type(block.get("text")) is str:
            others.append(text(block["text"]))
        elif kind == "tool_result" and role == "user" and (part := _result(block)):
            results.append(part)
        elif role == "assistant" and (part := _call_or_thinking(block, kind)):
            others.append(part)
        else:
            return None
    messages = [message("tool", *results)] if results else []
    return [*messages, message(role, *others)] if others else messages


def read_usual_tool(item: Any) -> Tool | None:
    return function(item, "input_schema") if type(item) is dict else None


def _result(block: Object) -> Part | None:
    id, content, is_error = block.get("tool_use_id"), block.get("content"), block.get("is_error")
    if len(block) != (4 if type(is_error) is bool else 3):
        return None
    if id and type(id) is str and type(content) is str:
        return tool_result(id, content, is_error is True)
    return None


def _call_or_thinking(block: Object, kind: object) -> Part | None:
    if kind == "tool_use":
        return _call(block)
    if kind != "thinking" or len(block) != 3:
        return None
    thinking, signature = block.get(kind), block.get("signature")
    if type(thinking) is not str or type(signature) is not str or is_carrier(signature):
        return None
    return Reasoning(
        thinking, kind, opaque=Opaque("messages", {"type": kind, "signature": signature})
    )


def _call(block: Object) -> Part | None:
    id, name, input = block.get("id"), block.get("name"), block.get("input")
    is_direct = len(block) == 5 and block.get("caller") == DIRECT_CALLER["caller"]
    if not (len(block) == 4 or is_direct) or type(input) is not dict:
        return None
    if not (id and name and type(id) is str and type(name) is str) or MADE_UP_SEARCH in id:
        return None
    try:
        arguments = serialise(input)
    except (Error, TypeError, ValueError):  # the general reader names the field
        return None
    if is_direct:
        return ToolCall(id, name, arguments, opaque=_CALLED_DIRECTLY)
    return tool_call(id, name, arguments)
