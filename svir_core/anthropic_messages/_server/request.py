"""Reading a Messages request."""

from typing import Any

from ..._values.jsontext import Object
from ..._values.parts import PDF, Document, Image, Opaque, Part, Reasoning, Text, TextFile, ToolCall
from ..._values.request import Message, Request, Schema, Tool
from ...server._carrier import Carrier, is_carrier, restore
from ...server._fields import Fields, Notes
from ...server._pieces import (
    EFFORTS,
    UNKNOWN_CONTENT,
    UNNAMED_PDF,
    check_names,
    make_message,
    make_result,
    read_arguments,
    read_function,
    refuse_several_answers,
    split_system,
    tool_named,
    with_the_rest,
)
from .._encoder import LACKED_EFFORTS

_MODES = {"auto": "auto", "none": "none", "any": "required"}
_EFFORTS = [effort for effort in EFFORTS if effort not in LACKED_EFFORTS]
_KEPT_CONTENT = ("search_result", "container_upload", "tool_reference", "compaction")
# What a hosted tool leaves in a history. The model's own words follow, so others can do without.
_TRACES = ("_tool_use", "_tool_result", "tool_addition", "tool_removal", "tool_listing", "fallback")


def read_fields(body: Fields, model: str | None) -> Request:
    body.get("stream", bool)
    body.skip("anthropic_version")  # which only Vertex takes
    refuse_several_answers(body)
    model = model or body.name("model")
    opening = [Message("system", parts)] if (parts := _content(body, "system")) else []
    system, messages = split_system(opening)
    for message in body.objects("messages", needed=True):
        messages += _messages(message)
    extra: Object = {}
    tools = _tools(body, extra)
    choice, parallel = _tool_choice(body, tools)
    config = body.object("output_config")
    format, effort = _format(config), config.if_among("effort", _EFFORTS)
    if others := config.rest("output_config."):
        extra["output_config"] = others
    request = Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=choice,
        parallel_tool_calls=parallel,
        response_format=format,
        max_tokens=body.integer("max_tokens", least=1),
        temperature=body.number("temperature"),
        top_p=body.number("top_p", most=1),
        stop=body.strings("stop_sequences"),
        reasoning_effort=effort,
    )
    return with_the_rest(request, body, extra)


def _tools(body: Fields, extra: Object) -> list[Tool]:
    tools = []
    for entry in body.objects("tools"):
        if (kind := entry.get("type", str) or "custom") == "custom":
            tools.append(read_function(entry, "input_schema"))
        else:
            extra.setdefault("tools", []).append(entry.as_hosted_tool(kind))
    check_names(body, tools)
    return tools


def _tool_choice(body: Fields, tools: list[Tool]) -> tuple[Any, bool | None]:
    """Return the choice, and whether calls may be parallel."""
    if (raw := body.raw.get("tool_choice")) is None:
        return None, None
    if isinstance(raw, dict) and raw.get("name") and not tool_named(raw["name"], tools):
        if all(entry.get("name") != raw["name"] for entry in body.raw.get("tools") or ()):
            raise body.fault("tool_choice", "names a tool that is not among the tools")
        return None, None  # it names a hosted tool, and stays among the rest
    choice = body.object("tool_choice")
    kind = choice.choice("type", [*_MODES, "tool"])
    parallel = False if choice.get("disable_parallel_tool_use", bool) else None
    return _MODES.get(kind) or tool_named(choice.name("name"), tools), parallel


def _format(config: Fields) -> Schema | None:
    if config.raw.get("format") is None:
        return None
    format = config.object("format")
    format.choice("type", ["json_schema"])
    schema = format.build("schema", Schema, "answer", format.need("schema", dict))
    format.drop_rest("output_config.format.")
    return schema


def _messages(message: Fields) -> list[Message]:
    """Results must follow their calls at once, so they go before the rest of their message."""
    role = message.choice("role", ("user", "assistant", "system"))
    if isinstance(message.raw.get("content"), str):
        text = [Text(message.take("content"))]
        return [Message(role, text) if role == "assistant" else make_message(role, text, message)]
    blocks = message.objects("content", needed=True)
    if role == "assistant":
        message.drop_rest()
        return [Message(role, restore(map(_answer_block, blocks)))]
    results = [
        _result(block, _content(block, "content"))
        for block in blocks
        if block.raw.get("type") == "tool_result"
    ]
    parts = [_block(block) for block in blocks if block.raw.get("type") != "tool_result"]
    messages = [Message("tool", results)] if results else []
    return [*messages, make_message(role, parts, message)] if parts or not results else messages


def _content(holder: Fields, key: str) -> list[Part]:
    if isinstance(holder.raw.get(key), str):
        return [Text(holder.take(key))]
    return [_block(block, in_message=False) for block in holder.objects(key)]


def _result(block: Fields, content: list[Part]) -> Part:
    block.skip("type")
    call_id, is_error = block.name("tool_use_id"), block.get("is_error", bool) or False
    return make_result(block, call_id, content, "\n", is_error=is_error)


def _block(block: Fields, *, in_message: bool = True) -> Part:
    kind = block.need("type", str)
    if kind == "text":
        return Text(block.need("text", str), opaque=block.opaque())
    if kind == "image":
        return _image(block, block.object("source"))
    if kind == "document":
        return _document(block, block.object("source"))
    if kind in _KEPT_CONTENT:
        return block.as_content()
    if kind.endswith(_TRACES) and in_message:
        return block.as_hint(kind)
    raise block.fault("type", UNKNOWN_CONTENT)


def _image(block: Fields, source: Fields) -> Image | Opaque:
    kind = source.choice("type", ("base64", "url", "file"))
    if kind == "file":
        return block.as_content()
    if kind == "url":
        return source.build("url", Image.from_url, source.need("url", str), opaque=block.opaque())
    data, media_type = source.base64("data"), source.need("media_type", str)
    opaque = block.opaque()
    return source.build("media_type", Image.from_bytes, data, media_type=media_type, opaque=opaque)


def _document(block: Fields, source: Fields) -> Document | Opaque:
    kind = source.choice("type", ("base64", "text", "content", "url", "file"))
    title = block.get("title", str)
    if kind == "base64":
        source.choice("media_type", [PDF])
        data = source.base64("data")
        return Document.from_bytes(data, name=title or UNNAMED_PDF, opaque=block.opaque())
    if kind == "text":
        source.need("data", str)
        block.rest()  # which notes the fields that its stand-in lacks
    return block.as_content()


def stand_in(part: Opaque) -> list[Part] | None:
    """Implement `ServerRole.stand_in`. A document of plain text is a text file elsewhere."""
    match part.data:
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            name = part.data.get("title") or "document"
            return [TextFile.from_bytes(text.encode(errors="replace"), name=name)]
        case {"type": "tool_result"}:
            block = Fields(part.data, Notes(part.protocol))
            content: list[Part] = []
            for inner in _content(block, "content"):
                if (others := stand_in(inner) if isinstance(inner, Opaque) else [inner]) is None:
                    return None
                content += others
            return [_result(block, content)]
        case {"type": str(kind)} if not kind.endswith(_TRACES):
            return None
    return []


def _answer_block(block: Fields) -> Part | Carrier:
    kind = block.need("type", str)
    if kind == "text":
        block.skip("parsed_output")  # which the SDK adds
        return Text(block.need("text", str), opaque=block.opaque())
    if kind == "image":
        return _image(block, block.object("source"))
    if kind == "tool_use":
        id, name, arguments = block.name("id"), block.name("name"), read_arguments(block, "input")
        return ToolCall(id, name, arguments, opaque=block.opaque())
    if kind in ("thinking", "redacted_thinking"):
        key = "signature" if kind == "thinking" else "data"
        text, signature = block.get("thinking", str) or "", block.get(key, str) or ""
        if is_carrier(signature):
            return Carrier(signature, text)
        return Reasoning(text, kind, opaque=block.opaque(**{"type": kind, key: signature}))
    if kind in _KEPT_CONTENT:
        return block.as_content()
    if kind.endswith(_TRACES):
        return block.as_hint(kind)
    raise block.fault("type", UNKNOWN_CONTENT)
