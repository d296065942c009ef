"""Reading a Chat Completions request."""

from dataclasses import replace
from typing import Any

from ..._encoding.freeform import FREEFORM_PARAMETERS, freeform_description
from ..._values.jsontext import Object, serialise, without
from ..._values.origin import AllowedTools
from ..._values.parts import Part, Reasoning, Text, ToolCall
from ..._values.request import Message, Request, Tool
from ...server._carrier import Carrier, restore, split_id
from ...server._fields import Fields
from ...server._pieces import (
    EFFORTS,
    TOOL_MODES,
    check_names,
    make_message,
    make_result,
    read_audio,
    read_file,
    read_function,
    read_history,
    read_image_url,
    read_limit,
    read_options,
    read_schema,
    refuse_several_answers,
    split_system,
    tool_named,
    with_the_rest,
)
from .._choice import REASONING_KEYS
from .usual import read_usual, read_usual_tool

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_NO_ID = "call"  # some servers give their tool calls empty ids, and take those back


def read_fields(body: Fields) -> Request:
    body.get("stream", bool)
    refuse_several_answers(body)
    model = body.name("model")
    history = read_history(body, body.need("messages", list), _message, read_usual)
    system, messages = split_system(history)
    extra: Object = {}
    tools = _tools(body, extra)
    if body.raw.get("functions"):  # the older form of tools, which svir only passes on
        body.notes.demands.append("functions")
    options = body.object("stream_options")
    include_usage = options.get("include_usage", bool)
    if others := options.leftover():
        extra["stream_options"] = others
    request = Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=_tool_choice(body, tools, extra),
        parallel_tool_calls=body.get("parallel_tool_calls", bool),
        response_format=_format(body, extra),
        **_with_either_limit(read_options(body), body),
        reasoning_effort=body.if_among("reasoning_effort", EFFORTS),
        logprobs=(body.integer("top_logprobs") or 0) if body.get("logprobs", bool) else None,
        include_usage=include_usage,
    )
    return with_the_rest(request, body, extra)


def _with_either_limit(options: Object, body: Fields) -> Object:
    """If there are two limits, take the higher, which an operator's ceiling must be held to."""
    limits = options.get("max_tokens"), read_limit(body, "max_completion_tokens")
    return options | {"max_tokens": max(filter(None, limits), default=None)}


def _tools(body: Fields, extra: Object) -> list[Tool]:
    tools = []
    for n, item in enumerate(body.get("tools", list) or ()):
        if usual := body.notes.read_usual(item, read_usual_tool):
            tools.append(usual)
            continue
        entry = Fields(item, body.notes, body, f"tools[{n}]")
        if (kind := entry.get("type", str) or "function") == "function":
            tool = read_function(entry.object("function"), "parameters")
            inner = {"function": tool.opaque.data} if tool.opaque else {}
            opaque = entry.opaque(**inner)
            tools.append(replace(tool, opaque=opaque) if opaque else tool)
        elif kind == "custom":
            tools.append(_custom_tool(entry, entry.object("custom")))
        else:
            extra.setdefault("tools", []).append(entry.whole().data)
    check_names(body, tools)
    return tools


def _custom_tool(entry: Fields, custom: Fields) -> Tool:
    name, description = custom.name("name"), custom.get("description", str)
    own = without(custom.raw, ("name", "description"))
    grammar = custom.object("format").object("grammar")
    syntax, definition = grammar.get("syntax", str), grammar.get("definition", str)
    description = freeform_description(description, syntax, definition)
    return Tool(
        name, description, FREEFORM_PARAMETERS, opaque=entry.opaque(type="custom", custom=own)
    )


def _tool_choice(body: Fields, tools: list[Tool], extra: Object) -> Any:
    choice = body.raw.get("tool_choice")
    if not isinstance(choice, dict):
        return None if choice is None else body.choice("tool_choice", TOOL_MODES)
    if choice.get("type") == "allowed_tools":
        limit = body.object("tool_choice").object("allowed_tools")
        names = [name for entry in limit.objects("tools") if (name := _name_in(entry))]
        mode = limit.choice("mode", TOOL_MODES, "auto")
        body.notes.allowed_tools = AllowedTools("tool_choice", mode, names)
        extra["tool_choice"] = choice
        return None
    if choice.keys().isdisjoint(("function", "custom")):
        return None  # it stays among the rest
    name = _name_in(body.object("tool_choice"))
    if not (tool := tool_named(name, tools)):
        raise body.fault("tool_choice", "names a function that is not among the tools")
    return tool


def _name_in(choice: Fields) -> str | None:
    kind = next((kind for kind in ("function", "custom") if kind in choice.raw), None)
    return kind and choice.object(kind).name("name")


def _format(body: Fields, extra: Object) -> Any:
    if body.raw.get("response_format") is None:
        return None
    format = body.object("response_format")
    kind = format.need("type", str)
    if kind == "json_schema":
        schema = read_schema(format.object(kind), "json_schema.")
        format.rest("response_format.")
        return schema
    # llama.cpp accepts a schema here, and vLLM other types. Those must not be lost.
    if format.leftover() or kind not in ("text", "json_object"):
        extra["response_format"] = format.raw
        body.notes.demands.append("response_format")
        return None
    return "json" if kind == "json_object" else None


def _message(message: Fields) -> Message:
    role = message.choice("role", _ROLES)
    if role == "assistant":
        return Message(role, restore(_assistant(message)))
    if role == "function":  # the older form of a result
        return Message("tool", [message.as_content()])
    if role != "tool":
        return make_message(role, _content(message), message)
    call_id, carrier = split_id(message.need("tool_call_id", str) or _NO_ID)
    message.notes.is_made_up |= bool(carrier)
    message.skip("name")  # it only repeats the name in the call
    return Message(role, [make_result(message, call_id, _content(message), "")])


def _assistant(message: Fields) -> list[Part | Carrier]:
    message.skip("parsed", "annotations")  # which the SDK's messages have, and no server takes
    items: list[Part | Carrier] = []
    for key in REASONING_KEYS:
        if key in message.raw and (text := message.get(key, str)) is not None:
            items.append(Reasoning(text, key))
    if message.raw.get("content"):
        items += _content(message, is_answer=True)
    if refusal := message.get("refusal", str):
        items.append(Text(refusal))
    if "images" in message.raw:
        items += [_part(image, is_answer=True) for image in message.objects("images")]
    for call in message.objects("tool_calls") if message.raw.get("tool_calls") else ():
        items += _call(call)
    message.skip("content", "tool_calls")  # where they were empty
    if not (opaque := message.opaque()):
        return items
    if "function_call" in opaque.data:  # the older form of a tool call
        message.notes.content.append((opaque, message.path("function_call")))
    return [*items, opaque]


def _call(call: Fields) -> list[Part | Carrier]:
    call.skip("type", "index")
    id, carrier = split_id(call.need("id", str) or _NO_ID)
    call.notes.is_made_up |= bool(carrier)
    if call.raw.get("type") == "custom":
        custom = call.object("custom")
        name, arguments = custom.name("name"), serialise({"input": custom.need("input", str)})
        part = ToolCall(id, name, arguments, opaque=call.opaque(type="custom"))
    else:
        function = call.object("function")
        name, arguments = function.name("name"), function.need("arguments", str)
        function.skip("parsed_arguments")
        function.rest("function.")
        part = ToolCall(id, name, arguments, opaque=call.opaque())
    return [carrier, part] if carrier else [part]


def _content(message: Fields, *, is_answer: bool = False) -> list[Part]:
    if isinstance(message.raw.get("content"), str):
        return [Text(message.take("content"))]
    needed = message.raw["role"] not in ("assistant", "tool")
    return [_part(part, is_answer) for part in message.objects("content", needed=needed)]


def _part(part: Fields, is_answer: bool) -> Part:
    kind = part.need("type", str)
    if kind in ("text", "refusal"):
        return Text(part.need(kind, str), opaque=part.opaque())
    if kind == "image_url":
        if isinstance(part.raw.get(kind), str):
            return read_image_url(part, kind, part)
        image = read_image_url(fields := part.object(kind), "url", part)
        fields.rest("image_url.")
        return image
    if kind == "thinking" and is_answer:
        if isinstance(part.raw.get(kind), str):
            return Reasoning(part.take(kind), kind)
        texts = [piece.need("text", str) for piece in part.objects(kind)]
        return Reasoning("".join(texts), kind)
    if kind == "file" and not is_answer:
        return read_file(part.object(kind), part)
    if kind == "input_audio" and not is_answer:
        return read_audio(part)
    return part.as_content()
