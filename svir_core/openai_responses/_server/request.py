"""Reading a Responses request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from ..._encoding.freeform import FREEFORM_PARAMETERS, freeform_description
from ..._values.answer import image_in
from ..._values.jsontext import Object, present, serialise
from ..._values.origin import AllowedTools
from ..._values.parts import Opaque, Part, Reasoning, Text, ToolCall, make_call_id
from ..._values.request import Message, Request, Tool
from ...server._carrier import Carrier, is_carrier, restore
from ...server._fields import Fields
from ...server._pieces import (
    EFFORTS,
    NO_PARAMETERS,
    TOOL_MODES,
    check_names,
    make_message,
    make_result,
    read_audio,
    read_file,
    read_image_url,
    read_options,
    read_schema,
    refuse_several_answers,
    tool_named,
    with_the_rest,
)
from .._encoder import LOGPROBS, is_self_contained
from .._tools import IN_THE_INPUT, NAMESPACE, fields_of_a_call, flat_name
from .compaction import read_summary
from .writer import MADE_UP

_MAY_REPLACE_INPUT = {"previous_response_id", "conversation", "prompt"}
_CALLABLE = ("function", "custom")  # the types of the tools that the caller runs
# What a hosted tool leaves in a history. The model's text follows, so other protocols can skip it.
_TRACES = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "configuration_update", "reasoning_deadline"),
    "current_time_reminder",
)
# An unknown item whose type ends in one of these is the client's. Any other is the model's.
_RESULTS = ("_output", "_response", "compaction_trigger")

# An item's role, and what it was read as: a whole message, a piece of one, or nothing.
_Read = tuple[str, Message | Part | Carrier | None]


def read_fields(body: Fields) -> Request:
    body.get("stream", bool)
    refuse_several_answers(body)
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
    if not effort and "effort" not in reasoning.raw and reasoning.raw.get("summary"):
        effort = "auto"
    for key, fields in ("text", text), ("reasoning", reasoning):
        if others := fields.leftover():
            extra[key] = others
    include = body.strings("include")
    if also_included := [name for name in include if name != LOGPROBS]:
        extra["include"] = also_included
    # `store` is not passed on: a gateway keeps its own store, and its backend keeps nothing.
    is_stored = body.get("store", bool)
    if is_stored and any(_is_only_an_id(part) for m in messages for part in m.parts):
        body.notes.references.append("store")  # otherwise, the encoder takes such an id off
    request = Request(
        model,
        messages,
        system=body.get("instructions", str),
        tools=tools,
        tool_choice=_tool_choice(body, tools, extra),
        parallel_tool_calls=body.get("parallel_tool_calls", bool),
        response_format=format,
        **read_options(body),
        reasoning_effort=effort,
        logprobs=(body.integer("top_logprobs") or 0) if LOGPROBS in include else None,
    )
    return with_the_rest(request, body, extra)


def _is_only_an_id(part: Part) -> bool:
    """Say whether this is reasoning that a server would have to look up."""
    if not (isinstance(part, Reasoning) and part.opaque and part.opaque.protocol == "responses"):
        return False
    return "id" in part.opaque.data and not is_self_contained(part.opaque.data)


def _format(text: Fields) -> Any:
    if text.raw.get("format") is None:
        return None
    format = text.object("format")
    kind = format.choice("type", ("text", "json_object", "json_schema"))
    if kind == "json_schema":
        return read_schema(format, "text.format.")
    format.rest("text.format.")
    return "json" if kind == "json_object" else None


def _tool_choice(body: Fields, tools: list[Tool], extra: Object) -> Any:
    raw = body.raw.get("tool_choice")
    if not isinstance(raw, dict):
        return None if raw is None else body.choice("tool_choice", TOOL_MODES)
    if raw.get("type") == "allowed_tools":
        limit = body.object("tool_choice")
        names = _allowed_by(limit.objects("tools"), tools)
        mode = limit.choice("mode", TOOL_MODES, "auto")
        body.notes.allowed_tools = AllowedTools("tool_choice", mode, names)
        extra["tool_choice"] = raw
        return None
    if raw.get("type") not in _CALLABLE:
        return None  # it stays among the rest
    if not (tool := tool_named(_name_in(body.object("tool_choice")), tools)):
        raise body.fault("tool_choice", "names a tool that is not among the tools")
    return tool


def _allowed_by(entries: list[Fields], tools: list[Tool]) -> list[str]:
    namespaces = {entry.name("name") for entry in entries if entry.raw.get("type") == NAMESPACE}
    names = [_name_in(entry) for entry in entries if entry.raw.get("type") in _CALLABLE]
    for tool in tools:
        if tool.opaque and fields_of_a_call(tool.opaque.data).get("namespace") in namespaces:
            names.append(tool.name)
    return names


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
    extra.setdefault("tools", []).append(entry.whole().data)
    return []


def _members(namespace: Fields) -> Iterator[Tool]:
    """Yield a namespace's tools. Each one's opaque data is the namespace with only that tool."""
    name, members = namespace.short_name("name"), namespace.objects("tools")
    # Only the first member has these, or a small body could be copied into a huge request.
    others = present({"description": namespace.get("description", str)}) | namespace.rest()
    for member in members:
        is_function = member.choice("type", _CALLABLE) == "function"
        tool = _function(member) if is_function else _freeform(member)
        inner = tool.opaque.data if tool.opaque else {}
        declaration, others = {"type": NAMESPACE, "name": name, **others, "tools": [inner]}, {}
        opaque = member.build("", Opaque, "responses", declaration)
        yield replace(tool, name=flat_name(name, tool.name), opaque=opaque)


def _function(entry: Fields) -> Tool:
    name, description = entry.name("name"), entry.get("description", str) or ""
    schema, strict = entry.get("parameters", dict), entry.get("strict", bool)
    # Without `strict`, the server makes a best effort, which is neither true nor false.
    opaque = entry.opaque(type="function") if strict is None else entry.opaque()
    schema = NO_PARAMETERS if schema is None else schema
    return entry.build(
        "parameters", Tool, name, description, schema, strict=bool(strict), opaque=opaque
    )


def _freeform(entry: Fields) -> Tool:
    name, description = entry.name("name"), entry.get("description", str)
    format = entry.object("format")
    syntax, definition = format.get("syntax", str), format.get("definition", str)
    description = freeform_description(description, syntax, definition)
    entry.rest()
    return Tool(name, description, FREEFORM_PARAMETERS, opaque=entry.whole())


def _added_tools(item: Fields) -> Iterator[Tool]:
    hosted: Object = {}
    for entry in item.objects("tools"):
        for tool in _tools(entry, hosted):
            inner = tool.opaque.data if tool.opaque else {}
            declaration = Opaque("responses", {"type": IN_THE_INPUT, "tools": [inner]})
            yield replace(tool, opaque=declaration)
    item.notes.hints += (entry["type"] for entry in hosted.get("tools", ()))


# The input.


def _input(body: Fields, added: list[Tool]) -> list[Message]:
    """Read the history. Adjacent items of an answer become one message, and so do its results."""
    notes = body.notes
    if isinstance(body.raw.get("input"), str):
        text = body.need("input", str)
        return [*notes.add_span([Message("user", [text])], [{"role": "user", "content": text}])]
    read = []
    for item in body.objects("input", needed=not body.raw.keys() & _MAY_REPLACE_INPUT):
        role, value = _item(item, added)
        read.append((role, value, item.raw, notes.is_made_up))
        notes.is_made_up = False
    messages: list[Message] = []
    for role, run in groupby(read, key=itemgetter(0)):
        for span in [[*run]] if role in ("assistant", "tool") else [[each] for each in run]:
            _, values, items, made_up = zip(*span, strict=True)
            notes.is_made_up = any(made_up)
            messages += notes.add_span([_joined(role, values)], items)
    return messages


def _joined(role: str, values: Sequence[Any]) -> Message:
    if role == "assistant":
        return Message("assistant", restore(filter(None, values)))
    return Message("tool", values) if role == "tool" else cast(Message, values[0])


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
        # Codex opens a delegated thread with an output that belongs to no call.
        call_id = item.get("call_id", str) or make_call_id(item.path())
        parts = _content(item, "output")
        return "tool", make_result(item, call_id, parts, "\n", own=own)
    if kind == "compaction" and is_carrier(item.raw.get("encrypted_content")):
        return "user", read_summary(item)
    if kind == IN_THE_INPUT:
        added += _added_tools(item)
        return "tool", item.as_content()
    if kind == "image_generation_call" and MADE_UP in str(item.raw.get("id")):
        item.notes.is_made_up = True
        return "assistant", image_in(item.whole()) or item.as_hint(kind)
    if kind == "web_search_call" and MADE_UP in str(item.raw.get("id")):
        item.notes.is_made_up = True  # for the caller's sake, so no server knows it
        return "assistant", None
    if is_trace(item.raw):
        return "assistant", item.as_hint(kind)
    return "tool" if kind.endswith(_RESULTS) else "assistant", item.as_content()


def is_trace(item: Mapping[str, Any]) -> bool:
    """Say whether other protocols can skip an item. They cannot skip an update of the tools."""
    kind = item.get("type")
    return kind in _TRACES and not (kind == "configuration_update" and item.get("tools"))


def _identity(item: Fields) -> Object:
    """Take the fields that say which item this was, but no id that a `Writer` made up."""
    fields = {key: value for key in ("id", "status") if (value := item.get(key, str))}
    item.notes.is_made_up |= (is_made_up := MADE_UP in fields.get("id", ""))
    return {} if is_made_up else fields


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
        # The annotations of an item that a `Writer` made up are no loss to any server.
        is_made_up = item.notes.is_made_up
        others = [part.leftover() if is_made_up else part.rest("output_text.") for part in parts]
        is_refusal = any(part.raw.get("refusal") for part in parts)
        is_plain = not is_refusal and not any(fields.get("annotations") for fields in others)
    if not (item.rest() or identity) and is_plain:
        return role, Text(text)
    own = _as_given(item, identity) | {"type": "message"}
    return role, Text(text, opaque=item.build("", Opaque, "responses", own))


def _answer_text(part: Fields) -> str:
    if (kind := part.need("type", str)) == "refusal":
        return part.need(kind, str)
    if kind.endswith("text"):
        return part.need("text", str)
    part.notes.hints.append(kind)
    return ""


def _reasoning(item: Fields) -> Reasoning | Carrier:
    texts = {
        source: "".join(part.get("text", str) or "" for part in item.objects(key))
        for source, key in (("summary", "summary"), ("reasoning_text", "content"))
    }
    source = "reasoning_text" if texts["reasoning_text"] else "summary"
    if is_carrier(sealed := item.get("encrypted_content", str) or ""):
        item.notes.is_made_up = True
        return Carrier(sealed, texts[source])
    own = _as_given(item, _identity(item))
    item.notes.is_made_up |= "id" in own and not is_self_contained(own)  # the id must come off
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
    return read_audio(part) if kind == "input_audio" else part.as_content()
