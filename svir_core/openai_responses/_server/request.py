"""Reading a Responses request."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from ..._encoding.context import present
from ..._values.jsontext import Object, serialise
from ..._values.origin import AllowedTools
from ..._values.parts import Opaque, Part, Reasoning, Text, ToolCall
from ..._values.request import Message, Request, Tool
from ...server._carrier import Carrier, is_carrier, restore
from ...server._fields import Fields
from ...server._pieces import (
    EFFORTS,
    NO_PARAMETERS,
    TOOL_MODES,
    UNKNOWN_CONTENT,
    check_names,
    make_message,
    make_result,
    read_file,
    read_image_url,
    read_schema,
    refuse_several_answers,
    tool_named,
    with_the_rest,
)
from .._encoder import ENCRYPTED_REASONING, LOGPROBS
from .._tools import FREEFORM_PARAMETERS, IN_THE_INPUT, NAMESPACE, flat_name
from .writer import MADE_UP

_STORED = ("previous_response_id", "conversation", "prompt", "background")
_CALLABLE = ("function", "custom")  # the types of the tools that the caller runs
_KEPT_CONTENT = ("input_audio", "input_video")
# What a hosted tool leaves in a history. The model's own words follow, so others can do without.
TRACES = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "configuration_update", "reasoning_deadline"),
    "current_time_reminder",
)
# Items of the model's, and the client's answers to them, by how their types end.
_KEPT_ANSWERS = ("_call", "_request", "compaction", "program")
_KEPT_RESULTS = ("_output", "_response", "compaction_trigger")
_LONGEST_NAMESPACE = 256  # each member's name repeats it, so a small body could take much memory

_Read = tuple[str, Message | Part | Carrier]  # with the role of the message that it is, or is in


def read_fields(body: Fields) -> Request:
    body.get("stream", bool)
    refuse_several_answers(body)
    body.note_stored(*_STORED)
    model = body.name("model")
    extra: Object = {}
    tools = [tool for entry in body.objects("tools") for tool in _tools(entry, extra)]
    check_names(body, tools)
    added: list[Tool] = []
    messages = _input(body, added)
    by_name = {tool.name: tool for tool in [*added, *tools]}  # the last of a name counts
    tools = list(by_name.values())
    text, reasoning = body.object("text"), body.object("reasoning")
    format, effort = _format(text), reasoning.if_among("effort", EFFORTS)
    for key, fields in ("text", text), ("reasoning", reasoning):
        if others := fields.rest(f"{key}."):
            extra[key] = others
    has_logprobs = _read_include(body, extra)
    if extra.get("store") and any(_is_only_an_id(part) for m in messages for part in m.parts):
        body.note_stored("store")  # without it, the encoder leaves such reasoning out
    request = Request(
        model,
        messages,
        system=body.get("instructions", str),
        tools=tools,
        tool_choice=_tool_choice(body, tools, extra),
        parallel_tool_calls=body.get("parallel_tool_calls", bool),
        response_format=format,
        max_tokens=body.integer("max_output_tokens", least=1),
        temperature=body.number("temperature"),
        top_p=body.number("top_p", most=1),
        reasoning_effort=effort,
        logprobs=(body.integer("top_logprobs") or 0) if has_logprobs else None,
    )
    return with_the_rest(request, body, extra)


def _read_include(body: Fields, extra: Object) -> bool:
    """Leave out what the encoder asks for by itself. Say whether logprobs are wanted."""
    include, is_stored = body.strings("include"), body.get("store", bool)
    implied = [LOGPROBS] if is_stored else [LOGPROBS, ENCRYPTED_REASONING]
    if others := [name for name in include if name not in implied]:
        extra["include"] = others
    if is_stored:
        extra["store"] = True
    if is_stored is not None:
        body.notes.hints.append("store")
    if any(name != LOGPROBS for name in include):
        body.notes.hints.append("include")
    return LOGPROBS in include


def _is_only_an_id(part: Part) -> bool:
    """Say whether this is reasoning that a server would have to look up."""
    if not (isinstance(part, Reasoning) and part.opaque and part.opaque.protocol == "responses"):
        return False
    item = part.opaque.data
    return "id" in item and not (item.get("encrypted_content") or item.get("content"))


def _format(text: Fields) -> Any:
    if text.raw.get("format") is None:
        return None
    format = text.object("format")
    kind = format.choice("type", ("text", "json_object", "json_schema"))
    if kind == "json_schema":
        return read_schema(format, "text.format.")
    format.drop_rest("text.format.")
    return "json" if kind == "json_object" else None


def _tool_choice(body: Fields, tools: list[Tool], extra: Object) -> Any:
    raw = body.raw.get("tool_choice")
    if not isinstance(raw, dict):
        return None if raw is None else body.choice("tool_choice", TOOL_MODES)
    if raw.get("type") == "allowed_tools":
        limit = body.object("tool_choice")
        names = [name for entry in limit.objects("tools") for name in _allowed_by(entry, tools)]
        mode = limit.choice("mode", TOOL_MODES, "auto")
        body.notes.allowed_tools = AllowedTools("tool_choice", mode, names)
        extra["tool_choice"] = raw
        return None
    if raw.get("type") not in _CALLABLE:
        return None  # it stays among the rest
    if not (tool := tool_named(_name_in(body.object("tool_choice")), tools)):
        raise body.fault("tool_choice", "names a tool that is not among the tools")
    return tool


def _allowed_by(entry: Fields, tools: list[Tool]) -> list[str]:
    if entry.raw.get("type") == NAMESPACE:
        start = flat_name(entry.name("name"), "")
        return [tool.name for tool in tools if tool.name.startswith(start)]
    return [_name_in(entry)] if entry.raw.get("type") in _CALLABLE else []


def _name_in(choice: Fields) -> str:
    return flat_name(choice.get("namespace", str), choice.name("name"))


# Tools.


def _tools(entry: Fields, extra: Object) -> list[Tool]:
    """Read an entry as plain tools. A hosted one goes to `extra`."""
    kind = entry.need("type", str)
    if kind == "function":
        return [_function(entry)]
    if kind == "custom":
        return [_freeform(entry)]
    if kind == NAMESPACE:
        return [*_members(entry)]
    extra.setdefault("tools", []).append(entry.as_hosted_tool(kind))
    return []


def _members(namespace: Fields) -> Iterator[Tool]:
    """Each tool's opaque data is a copy of the namespace that holds only that tool."""
    name, members = namespace.name("name"), namespace.objects("tools")
    if len(name) > _LONGEST_NAMESPACE:
        raise namespace.fault("name", f"must have at most {_LONGEST_NAMESPACE} characters")
    head = {"type": NAMESPACE, "name": name, "description": namespace.get("description", str)}
    others = namespace.rest()  # with the first member only, or each would have a copy
    for member in members:
        is_function = member.choice("type", _CALLABLE) == "function"
        tool = _function(member) if is_function else _freeform(member)
        declaration, others = {**present(head), **others, "tools": [member.raw]}, {}
        opaque = member.build("", Opaque, "responses", declaration)
        yield replace(tool, name=flat_name(name, tool.name), opaque=opaque)


def _function(entry: Fields) -> Tool:
    name, description = entry.name("name"), entry.get("description", str) or ""
    schema, strict = entry.get("parameters", dict), entry.get("strict", bool)
    opaque = entry.opaque()
    if strict is None:  # the server is then strict where it can be, which no flag says
        opaque = entry.whole()
    schema = NO_PARAMETERS if schema is None else schema
    strict = strict is not False
    return entry.build("parameters", Tool, name, description, schema, strict=strict, opaque=opaque)


def _freeform(entry: Fields) -> Tool:
    name, words = entry.name("name"), [entry.get("description", str)]
    words.append("Here, pass the tool's raw text as the string `input`.")
    format = entry.object("format")
    if definition := format.get("definition", str):
        syntax = format.get("syntax", str) or "formal"
        words.append(f"That text must follow this {syntax} grammar:\n{definition}")
    description = "\n\n".join(filter(None, words))
    return Tool(name, description, FREEFORM_PARAMETERS, opaque=entry.whole())


def _added_tools(item: Fields) -> Iterator[Tool]:
    for entry in item.objects("tools"):
        for tool in _tools(entry, {}):
            inner = tool.opaque.data if tool.opaque else {}
            declaration = Opaque("responses", {"type": IN_THE_INPUT, "tools": [inner]})
            yield replace(tool, opaque=declaration)


# The input.


def _input(body: Fields, added: list[Tool]) -> list[Message]:
    """Adjacent items of an answer are one message, and so are its results."""
    if isinstance(body.raw.get("input"), str):
        return [Message("user", [body.need("input", str)])]
    items = body.objects("input", needed=not body.notes.stored)
    messages: list[Message] = []
    for role, run in groupby((_item(item, added) for item in items), key=lambda read: read[0]):
        values: list[Any] = [value for _, value in run]
        if role == "assistant":
            messages.append(Message("assistant", restore(values)))
        else:
            messages += [Message("tool", values)] if role == "tool" else values
    return messages


def _item(item: Fields, added: list[Tool]) -> _Read:
    is_reference = "id" in item.raw and "role" not in item.raw
    kind = item.get("type", str) or ("item_reference" if is_reference else "message")
    if kind == "message":
        return _message(item)
    if kind == "reasoning":
        return "assistant", _reasoning(item)
    if kind in ("function_call", "custom_tool_call"):
        return "assistant", _call(item, kind)
    if kind in ("function_call_output", "custom_tool_call_output"):
        own = _identity(item) | ({"type": kind} if kind.startswith("custom") else {})
        call_id, parts = item.name("call_id"), _content(item, "output")
        return "tool", make_result(item, call_id, parts, "\n", own=own)
    if kind == IN_THE_INPUT:
        added += _added_tools(item)
        return "tool", item.as_content()
    if kind == "item_reference":
        item.notes.stored.append(item.path())
        return "assistant", item.as_content()
    if kind in TRACES:
        item.note_stored("container_id")
        if kind == "image_generation_call" and not item.raw.get("result"):
            item.note_stored("id")  # by which the server finds an image that is to be edited
        return "assistant", item.as_hint(kind)
    if kind.endswith(_KEPT_ANSWERS + _KEPT_RESULTS):
        return "assistant" if kind.endswith(_KEPT_ANSWERS) else "tool", item.as_content()
    raise item.fault("type", UNKNOWN_CONTENT)


def _identity(item: Fields) -> Object:
    """Take the fields that say which item this was, but no id that a `Writer` made up."""
    fields = {key: value for key in ("id", "status") if (value := item.get(key, str))}
    return {} if MADE_UP in fields.get("id", "") else fields


def _as_given(item: Fields, identity: Object) -> Object:
    """Return all of the item's fields, with its id only if that is in its `identity`."""
    return {k: v for k, v in item.raw.items() if v is not None and (k != "id" or identity)}


def _message(item: Fields) -> _Read:
    role = item.choice("role", ("user", "assistant", "system", "developer"))
    identity = _identity(item)
    if role != "assistant":
        return role, make_message(role, _content(item, "content"), item)
    if isinstance(item.raw.get("content"), str):
        text, is_plain = item.need("content", str), True
    else:
        parts = item.objects("content", needed=True)
        text = "".join(map(_answer_text, parts))
        is_plain = not any(part.raw.get("annotations") or part.raw.get("refusal") for part in parts)
    if not (item.rest() or identity) and is_plain:
        return role, Text(text)
    own = _as_given(item, identity) | {"type": "message"}
    return role, Text(text, opaque=item.build("", Opaque, "responses", own))


def _answer_text(part: Fields) -> str:
    kind = part.choice("type", ("output_text", "refusal", "input_text"))
    return part.need("refusal" if kind == "refusal" else "text", str)


def _reasoning(item: Fields) -> Reasoning | Carrier:
    texts = {
        source: "".join(part.get("text", str) or "" for part in item.objects(key))
        for source, key in (("summary", "summary"), ("reasoning_text", "content"))
    }
    source = "reasoning_text" if texts["reasoning_text"] else "summary"
    if is_carrier(sealed := item.get("encrypted_content", str) or ""):
        return Carrier(sealed, texts[source])
    own = _as_given(item, _identity(item))
    own.pop("stored", None)  # svir's own mark, with which the server would look the id up
    return Reasoning(texts[source], source, opaque=item.build("", Opaque, "responses", own))


def _call(item: Fields, kind: str) -> ToolCall:
    own: Object = _identity(item)
    if namespace := item.get("namespace", str):
        own["namespace"] = namespace
    id, name = item.name("call_id"), flat_name(namespace, item.name("name"))
    if kind == "function_call":
        arguments = item.need("arguments", str)
        item.skip("parsed_arguments")
    else:
        arguments, own["type"] = serialise({"input": item.need("input", str)}), kind
    return ToolCall(id, name, arguments, opaque=item.opaque(**own))


def _content(item: Fields, key: str) -> list[Part]:
    if isinstance(item.raw.get(key), str):
        return [Text(item.take(key))]
    return [_part(part) for part in item.objects(key, needed=True)]


def _part(part: Fields) -> Part:
    kind = part.need("type", str)
    if kind in ("input_text", "output_text"):
        return Text(part.need("text", str), opaque=part.opaque())
    if kind == "input_image" and not part.raw.get("file_id"):
        return read_image_url(part, "image_url", part)
    if kind == "input_file" and not part.raw.get("file_id"):
        return read_file(part, part)
    if kind in ("input_image", "input_file", *_KEPT_CONTENT):
        return part.as_content()
    raise part.fault("type", UNKNOWN_CONTENT)
