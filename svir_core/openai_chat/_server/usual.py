"""The usual items of a Chat Completions request. `server._usual` explains this shortcut."""

from typing import Any

from ..._values.jsontext import Object
from ..._values.parts import Part, Reasoning, ToolCall
from ..._values.request import Message, Tool
from ...server._carrier import MARK
from ...server._usual import function, message, text, tool_call, tool_result

_ANSWER_KEYS = {"role", "content", "reasoning_content", "tool_calls"}


def read_usual(item: Any) -> Message | None:
    if type(item) is not dict:
        return None
    role, content = item.get("role"), item.get("content")
    if role == "assistant":
        return _answer(item, content) if item.keys() <= _ANSWER_KEYS else None
    if type(content) is not str:
        return None
    if role == "tool" and len(item) == 3 and _is_plain_id(id := item.get("tool_call_id", "")):
        return message(role, tool_result(id, content))
    return message(role, text(content)) if role in ("user", "system") and len(item) == 2 else None


def read_usual_tool(item: Any) -> Tool | None:
    if type(item) is not dict or len(item) != 2 or item.get("type") != "function":
        return None
    return function(inner, "parameters") if type(inner := item.get("function")) is dict else None


def _answer(item: Object, content: object) -> Message | None:
    parts: list[Part] = []
    if "reasoning_content" in item:
        if type(reasoning := item["reasoning_content"]) is not str:
            return None
        parts.append(Reasoning(reasoning, "reasoning_content"))
    if content:
        if type(content) is not str:
            return None
        parts.append(text(content))
    if calls := item.get("tool_calls"):
        if type(calls) is not list:
            return None
        for each in calls:
            if not (call := _call(each)):
                return None
            parts.append(call)
    return message("assistant", *parts)


def _call(call: Any) -> ToolCall | None:
    if type(call) is not dict or len(call) != 3 or call.get("type") != "function":
        return None
    id, inner = call.get("id", ""), call.get("function")
    if type(inner) is not dict or len(inner) != 2 or not _is_plain_id(id):
        return None
    name, arguments = inner.get("name"), inner.get("arguments")
    is_usual = name and type(name) is str and type(arguments) is str
    return tool_call(id, inner["name"], inner["arguments"]) if is_usual else None


def _is_plain_id(id: object) -> bool:
    """Say whether it is an id that has no carrier in it."""
    return type(id) is str and id != "" and MARK not in id
