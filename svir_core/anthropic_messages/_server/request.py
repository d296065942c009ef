"""Reading a Messages request."""

from collections.abc import Mapping
from typing import Any

from ..._encoding.options import effort_for_budget
from ..._values.jsontext import Object, get_path
from ..._values.media import PDF
from ..._values.parts import Document, Image, Opaque, Part, Reasoning, Text, TextFile, ToolCall
from ..._values.request import Message, Request, Schema, Tool
from ...server._carrier import Carrier, is_carrier, restore
from ...server._fields import Fields, Notes
from ...server._pieces import (
    EFFORTS,
    UNNAMED,
    UNNAMED_PDF,
    check_names,
    decoded,
    is_web_url,
    make_message,
    make_result,
    media_or_opaque,
    read_arguments,
    read_function,
    read_options,
    refuse_several_answers,
    split_system,
    tool_named,
    with_the_rest,
)
from .usual import read_usual, read_usual_tool
from .writer import DIRECT_CALLER, MADE_UP_SEARCH

_MODES = {"auto": "auto", "none": "none", "any": "required"}
# What a hosted tool leaves in a history. The model's text follows, so other protocols can skip it.
_TRACES = ("_tool_use", "_tool_result", "tool_addition", "tool_removal", "tool_listing", "fallback")


def read_fields(body: Fields, model: str | None) -> Request:
    body.get("stream", bool)
    body.skip("anthropic_version")  # which only Vertex takes
    refuse_several_answers(body)
    model = model or body.name("model")
    opening = [Message("system", parts)] if (parts := _content(body, "system")) else []
    system, messages = split_system(opening)
    messages += _history(body)
    extra: Object = {}
    tools = _tools(body, extra)
    choice, parallel = _tool_choice(body, tools)
    config = body.object("output_config")
    # A limit of 0 asks only to fill the prompt's cache. svir's lowest is 1, which does that too.
    if only_fills_cache := body.raw.get("max_tokens") == 0:
        body.skip("max_tokens")
    options = read_options(body)
    if only_fills_cache:
        options["max_tokens"] = 1
    format = _format(config, "format") or _format(body, "output_format")
    effort = _effort(body, config.if_among("effort", EFFORTS))
    if others := config.leftover():
        extra["output_config"] = others
    request = Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=choice,
        parallel_tool_calls=parallel,
        response_format=format,
        **options,
        reasoning_effort=effort,
    )
    return with_the_rest(request, body, extra)


def _effort(body: Fields, level: str | None) -> Any:
    """Read `thinking` and the effort as one setting. A form that svir does not know is kept."""
    if get_path(body.raw, "thinking.type") not in ("disabled", "adaptive", "enabled"):
        return level
    thinking = body.object("thinking")
    kind, budget = thinking.take("type"), thinking.integer("budget_tokens")
    thinking.if_among("display", ["summarized"])  # which an effort asks for
    thinking.rest("thinking.")
    if kind == "disabled":
        return "none"
    return level or ("auto" if budget is None else effort_for_budget(budget))


def _tools(body: Fields, extra: Object) -> list[Tool]:
    tools = []
    for n, item in enumerate(body.get("tools", list) or ()):
        if usual := body.notes.read_usual(item, read_usual_tool):
            tools.append(usual)
            continue
        entry = Fields(item, body.notes, body, f"tools[{n}]")
        if entry.get("type", str) in (None, "", "custom"):
            tools.append(read_function(entry, "input_schema"))
        else:
            extra.setdefault("tools", []).append(entry.whole().data)
    check_names(body, tools)
    return tools


def _tool_choice(body: Fields, tools: list[Tool]) -> tuple[Any, bool | None]:
    """Return the choice, and whether tool calls may be parallel."""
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


def _format(holder: Fields, key: str) -> Schema | None:
    """Messages always holds the answer to the schema, so it is strict."""
    if holder.raw.get(key) is None:
        return None
    format = holder.object(key)
    format.choice("type", ["json_schema"])
    schema = format.build("schema", Schema, "answer", format.need("schema", dict), strict=True)
    format.rest("output_config.format.")
    return schema


def _history(body: Fields) -> list[Message]:
    notes = body.notes
    messages: list[Message] = []
    for n, item in enumerate(body.need("messages", list)):
        usual = notes.read_usual(item, read_usual)
        read = usual or _messages(Fields(item, notes, body, f"messages[{n}]"))
        messages += notes.add_span(read, [item])
    return messages


def _messages(message: Fields) -> list[Message]:
    """Read one item. Its tool results come first, since they must follow their tool calls."""
    role = message.choice("role", ("user", "assistant", "system"))
    if isinstance(message.raw.get("content"), str):
        text = [Text(message.take("content"))]
        if role != "assistant":
            return [make_message(role, text, message)]
        message.rest()
        return [Message(role, text)]
    blocks = message.objects("content", needed=role != "system")  # one may only set the effort
    if role == "assistant":
        message.rest()
        kept = [block for block in blocks if not _is_made_up_search(block.raw)]
        message.notes.is_made_up |= len(kept) < len(blocks)
        return [Message(role, restore(map(_answer_block, kept)))]
    results = [
        _result(block, _content(block, "content"))
        for block in blocks
        if block.raw.get("type") == "tool_result"
    ]
    parts = [_block(block) for block in blocks if block.raw.get("type") != "tool_result"]
    messages = [Message("tool", results)] if results else []
    if parts or not results:
        return [*messages, make_message(role, parts, message)]
    message.rest()
    return messages


def _content(holder: Fields, key: str) -> list[Part]:
    if isinstance(holder.raw.get(key), str):
        return [Text(holder.take(key))]
    return [_block(block, in_message=False) for block in holder.objects(key)]


def _result(block: Fields, content: list[Part]) -> Part:
    block.skip("type")
    call_id, is_error = block.name("tool_use_id"), block.get("is_error", bool) or False
    is_error |= bool(block.if_among("status", ["failed"]))
    return make_result(block, call_id, content, "\n", is_error=is_error)


def _block(block: Fields, *, in_message: bool = True) -> Part:
    kind = block.need("type", str)
    if kind == "text":
        return Text(block.need("text", str), opaque=block.opaque())
    if kind == "image":
        return _image(block, block.object("source"))
    if kind == "document":
        return _document(block, block.object("source"))
    return block.as_hint(kind) if _is_trace(block.raw) and in_message else _unread(block)


def _unread(block: Fields) -> Opaque:
    """Keep a block as content, and note the fields that its stand-in would lack."""
    block.skip("type", "source", "title", "content", "tool_name")
    block.rest()
    return block.as_content()


def _is_trace(block: Mapping[str, Any]) -> bool:
    """Say whether other protocols can skip a block. They cannot skip one that declares a tool."""
    declares_tool = get_path(block, "tool.definition") is not None
    return block["type"].endswith(_TRACES) and not declares_tool


def _image(block: Fields, source: Fields) -> Image | Opaque:
    if (kind := source.need("type", str)) not in ("base64", "url"):
        return block.as_content()
    if kind == "url":
        url, opaque = source.need("url", str), block.opaque()
        return media_or_opaque(block, lambda: Image.from_url(url, opaque=opaque))
    text, media_type = source.need("data", str), source.need("media_type", str)
    opaque = block.opaque()
    return media_or_opaque(
        block, lambda: Image.from_bytes(decoded(text), media_type=media_type, opaque=opaque)
    )


def _document(block: Fields, source: Fields) -> Document | Opaque:
    kind, title = source.need("type", str), block.get("title", str)
    if kind == "base64":
        text, media_type = source.need("data", str), source.need("media_type", str)
        name, opaque = title or UNNAMED_PDF, block.opaque()
        return media_or_opaque(
            block,
            lambda: Document.from_bytes(
                decoded(text), name=name, media_type=media_type, opaque=opaque
            ),
        )
    if kind == "url" and is_web_url(url := source.need("url", str)):
        return Document.from_url(url, name=title, media_type=PDF, opaque=block.opaque())
    return _unread(block)


def stand_in(part: Opaque) -> list[Part] | None:
    """Implement `ServerRole.stand_in`. Blocks that only hold text are text elsewhere."""
    title = part.data.get("title")
    name = title if title and isinstance(title, str) else UNNAMED
    match part.data:
        case {"type": "document", "source": {"type": "text", "data": str(text)}} | {
            "type": "document",
            "source": {"type": "content", "content": str(text)},
        }:
            return [TextFile.from_bytes(text.encode(errors="replace"), name=name)]
        case {"type": "document", "source": {"type": "content"} as source}:
            return _portable_content(Fields(source, Notes(part.protocol)))
        case {"type": "search_result", "source": source}:
            content = _portable_content(Fields(part.data, Notes(part.protocol)))
            return content and [Text(f"Search result: {name} ({source})"), *content]
        case {"type": "tool_reference", "tool_name": str(tool)}:
            return [Text(f"The tool {tool} is available.")]
        case {"type": "tool_result"}:
            content = _portable_content(block := Fields(part.data, Notes(part.protocol)))
            return None if content is None else [_result(block, content)]
        case {"type": str()} if not _is_trace(part.data):
            return None
    return []


def _portable_content(holder: Fields) -> list[Part] | None:
    content: list[Part] = []
    for part in _content(holder, "content"):
        if (others := stand_in(part) if isinstance(part, Opaque) else [part]) is None:
            return None
        content += others
    return content


def _is_made_up_search(block: Mapping[str, Any]) -> bool:
    """Say whether a `Writer` made this block to show a web search. Anthropic would refuse it."""
    return str(block.get("tool_use_id") or block.get("id")).startswith(MADE_UP_SEARCH)


def _skip_made_up_citations(block: Fields) -> None:
    match block.raw.get("citations"):
        case [{"encrypted_index": ""}, *_]:  # a `Writer` makes all of a block's, or none
            block.skip("citations")
            block.notes.is_made_up = True


def _answer_block(block: Fields) -> Part | Carrier:
    kind = block.need("type", str)
    if kind == "text":
        block.skip("parsed_output")  # which the SDK adds
        _skip_made_up_citations(block)
        return Text(block.need("text", str), opaque=block.opaque())
    if kind == "image":
        return _image(block, block.object("source"))
    if kind == "tool_use":
        id, name, arguments = block.name("id"), block.name("name"), read_arguments(block, "input")
        # Other protocols have only direct calls, so they lose nothing with this field.
        direct = DIRECT_CALLER if block.raw.get("caller") == DIRECT_CALLER["caller"] else {}
        block.skip(*direct)
        return ToolCall(id, name, arguments, opaque=block.opaque(**direct))
    if kind in ("thinking", "redacted_thinking"):
        key = "signature" if kind == "thinking" else "data"
        text, signature = block.get("thinking", str) or "", block.get(key, str) or ""
        if is_carrier(signature):
            block.notes.is_made_up = True
            return Carrier(signature, text)
        return Reasoning(text, kind, opaque=block.opaque(**{"type": kind, key: signature}))
    return block.as_hint(kind) if _is_trace(block.raw) else _unread(block)
