"""Reading a Chat Completions request as people already have them."""

import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from .._values.checks import check, freeze
from .._values.jsontext import Object, is_blank
from .._values.parts import (
    PDF,
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from .._values.request import Message, Request, Schema, Tool

_SAME_NAME = ("parallel_tool_calls", "temperature", "top_p", "seed", "reasoning_effort")


def read_request(body: Mapping[str, Any]) -> Request:
    try:
        return _request({k: v for k, v in freeze("the body", body).items() if v is not None})
    except KeyError as missing:
        raise ValueError(f"not a Chat Completions request: {missing} is missing") from None
    except TypeError as wrong:
        raise ValueError(f"not a Chat Completions request: {wrong}") from None


def _request(rest: Object) -> Request:
    """Take what svir knows out of `rest`. What is left is `extra`."""
    rest.pop("stream", None)
    if rest.pop("n", 1) != 1:
        raise ValueError("svir reads one answer, so it cannot keep an `n` other than 1")
    model = rest.pop("model")
    messages = [_message(message) for message in _objects(rest.pop("messages"), "messages")]
    system = None
    match messages:
        case [Message("system", (Text(text),)), *others]:
            system, messages = text, others

    entries = _objects(rest.pop("tools", []), "tools")
    tools = [_tool(entry) for entry in entries if entry.get("type", "function") == "function"]
    if own_tools := [entry for entry in entries if entry.get("type", "function") != "function"]:
        rest["tools"] = own_tools

    newer_limit = rest.pop("max_completion_tokens", None)
    max_tokens = rest.pop("max_tokens", newer_limit)
    if newer_limit not in (None, max_tokens):
        raise ValueError("`max_tokens` and `max_completion_tokens` differ; keep one")
    options = dict(_object(rest.pop("stream_options", {}), "stream_options"))
    include_usage = options.pop("include_usage", None)
    if options:
        rest["stream_options"] = options
    stop, logprobs = rest.pop("stop", ()), rest.pop("logprobs", False)
    check("logprobs", logprobs, bool)
    return Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=_tool_choice(rest.pop("tool_choice", None), tools),
        response_format=_format(rest.pop("response_format", {"type": "text"})),
        max_tokens=max_tokens,
        stop=[stop] if isinstance(stop, str) else stop,
        logprobs=rest.pop("top_logprobs", 0) if logprobs else None,
        include_usage=include_usage,
        **{name: rest.pop(name, None) for name in _SAME_NAME},
        extra=rest,
    )


def _object(value: object, what: str, *known: str) -> Object:
    """Require an object. Given its `known` keys, also require that no other says anything."""
    if not isinstance(value, dict):
        raise TypeError(f"{what} must be an object")
    if known and (lost := [k for k, v in value.items() if k not in known and not is_blank(v)]):
        raise ValueError(f"svir cannot keep {lost[0][:40]!r} of {what}")
    return value


def _objects(values: object, what: str) -> list[Object]:
    if not isinstance(values, list):
        raise TypeError(f"{what} must be a list")
    return [_object(value, f"each of {what}") for value in values]


def _message(message: Object) -> Message:
    role, content = message["role"], message.get("content")
    if role == "assistant":
        return Message(role, _assistant(message))
    if role == "tool":
        # Its `name` only repeats the name in the call.
        _object(message, "a tool message", "role", "content", "tool_call_id", "name")
        parts = Message("system", _content(content) or [""]).parts
        text = "".join(part.text for part in parts if isinstance(part, Text))
        return Message(role, [ToolResult(message["tool_call_id"], text)])
    _object(message, "a message", "role", "content")
    return Message("system" if role == "developer" else role, _content(content))


def _assistant(message: Object) -> list[Part]:
    reasoning, echoed = ("reasoning_content", "reasoning"), ("reasoning_details", "extra_content")
    known = ("role", "content", "refusal", "tool_calls", *reasoning, *echoed)
    _object(message, "an assistant message", *known)
    parts: list[Part] = [Reasoning(message[k], k) for k in reasoning if message.get(k) is not None]
    for key in ("content", "refusal"):
        parts += _content(message.get(key) or None)
    for call in _objects(message.get("tool_calls") or [], "tool_calls"):
        _object(call, "a tool call", "id", "type", "function", "index", "extra_content")
        function = _object(call["function"], "a call's function", "name", "arguments")
        opaque = _opaque(call, "extra_content")
        parts.append(ToolCall(call["id"], function["name"], function["arguments"], opaque=opaque))
    return [*parts, opaque] if (opaque := _opaque(message, *echoed)) else parts


def _opaque(source: Object, *keys: str) -> Opaque | None:
    data = {key: source[key] for key in keys if source.get(key)}
    return Opaque("chat", data) if data else None


def _content(content: object) -> list[Part]:
    if isinstance(content, str):
        return [Text(content)]
    return [] if content is None else [_part(part) for part in _objects(content, "content")]


def _part(part: Object) -> Part:
    kind = part["type"]
    if kind not in ("text", "refusal", "image_url", "file"):
        raise ValueError("svir keeps only text, images and PDF files as content")
    value = _object(part, "a part of the content", "type", kind)[kind]
    if kind == "image_url":
        image = _object({"url": value} if isinstance(value, str) else value, kind, "url", "detail")
        return Image.from_url(image["url"], detail=image.get("detail"))
    if kind == "file":
        file = _object(value, "a file", "filename", "file_data")
        if not (found := re.fullmatch(f"data:{PDF};base64,(.*)", file["file_data"], re.DOTALL)):
            raise ValueError("svir keeps a file only as a PDF in a data URL")
        return Document.from_bytes(b64decode(found[1], validate=True), name=file["filename"])
    return Text(value)


def _tool(entry: Object) -> Tool:
    function = _object(entry, "a tool", "type", "function")["function"]
    _object(function, "a tool's function", "name", "description", "parameters", "strict")
    parameters = function.get("parameters")
    return Tool(
        function["name"],
        function.get("description") or "",
        {"type": "object", "properties": {}} if parameters is None else parameters,
        strict=function.get("strict") or False,
    )


def _tool_choice(choice: Any, tools: list[Tool]) -> Any:
    if not isinstance(choice, dict):
        return choice
    function = _object(_object(choice, "tool_choice", "type", "function")["function"], "function")
    for tool in tools:
        if tool.name == function["name"]:
            return tool
    raise ValueError("tool_choice names a function that is not among the tools")


def _format(format: object) -> Any:
    format = _object(format, "response_format", "type", "json_schema")
    if format["type"] in ("text", "json_object"):
        _object(format, "response_format", "type")
        return "json" if format["type"] == "json_object" else None
    schema = _object(format["json_schema"], "json_schema", "name", "schema", "strict")
    return Schema(schema["name"], schema["schema"], strict=schema.get("strict") or False)
