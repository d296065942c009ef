"""Writing a Messages request."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._encoding.context import EncodingContext, arguments_object, only_text, present
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.rules import (
    CALL_IDS_RULE,
    ECHOED_FIELD_RULES,
    REASONING_EFFORT,
    REQUIRED,
    Rule,
    near,
    without_fields,
)
from .._encoding.schemas import described, fit, is_common_format
from .._values.errors import Error
from .._values.jsontext import Object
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
    split_data_url,
)
from .._values.request import Message, Request, Schema, Tool

LACKED_EFFORTS = ("none", "minimal")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_EMPTY_THINKING = {"type": "thinking", "thinking": "", "signature": ""}

_RULES = (
    Rule(REASONING_EFFORT, r"effort"),
    Rule(
        "required_thinking",
        near(r"reasoning_content|[.`]thinking|thinking block", REQUIRED),
        unless="signature|redacted",  # an empty block would not do
    ),
    CALL_IDS_RULE,
    *ECHOED_FIELD_RULES,
)


def _write(request: Request, context: EncodingContext) -> Object:
    if request.max_tokens is None:
        raise Error("unsupported", "the messages protocol needs max_tokens; set it")
    context.refuse_options(request, "seed", "logprobs")
    # System messages that open a history join `system`, which is all that older models take.
    system: list[Part] = [Text(request.system)] if request.system else []
    opening = 0
    for message in request.messages:
        if message.role != "system":
            break
        system += message.parts
        opening += 1
    return {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "system": _content(system, context) or None,
        "messages": _messages(request.messages[opening:], context),
        "tools": [_tool(tool, context) for tool in request.tools] or None,
        "tool_choice": _tool_choice(request),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop_sequences": request.stop or None,
        "output_config": _output_config(request, context) or None,
    }


FORMAT = RequestFormat(
    protocol="messages",
    write=_write,
    fixed={"stream": True, "n": None},
    rules=_RULES,
    lean=frozenset({REASONING_EFFORT}),
    option_names=("stop_sequences",),
)


class Encoder(BaseEncoder):
    """Turns requests into Messages bodies."""

    format = FORMAT


def _takes(keyword: str, value: Any) -> bool:
    """Anthropic's strict mode takes hardly any bound."""
    taken = [("minItems", 0), ("minItems", 1), ("format", "uri")]
    return (keyword, value) in taken or is_common_format(keyword, value)


def _output_config(request: Request, context: EncodingContext) -> Object:
    if request.response_format == "json":
        raise context.cannot_carry("a response_format that is no Schema")
    if (effort := context.effort(request)) in LACKED_EFFORTS:
        raise context.cannot_carry(f"the reasoning_effort {effort!r}")
    config = present({"effort": effort})
    if isinstance(format := request.response_format, Schema):
        schema = described(fit(format, _takes), format.description)
        config["format"] = {"type": "json_schema", "schema": schema}
    return config


def _tool(tool: Tool, context: EncodingContext) -> Object:
    schema = fit(tool, _takes)
    fields = {
        "name": tool.name,
        "description": tool.description or None,
        "input_schema": schema if "type" in schema else {"type": "object", **schema},
        "strict": tool.strict or None,
    }
    return context.join(present(fields), context.own(tool.opaque))


def _tool_choice(request: Request) -> Object | None:
    choice, parallel = request.tool_choice, request.parallel_tool_calls
    if isinstance(choice, Tool):
        written: Object = {"type": "tool", "name": choice.name}
    elif choice or parallel is False:
        written = {"type": "any" if choice == "required" else choice or "auto"}
    else:
        return None
    if parallel is False and choice != "none":
        written["disable_parallel_tool_use"] = True
    return written


def _messages(messages: Sequence[Message], context: EncodingContext) -> list[Object]:
    written: list[Object] = []
    previous = None
    needs_thinking = "required_thinking" in context.adjustments
    for message in messages:
        role = message.role
        if (text := only_text(message)) and not text.isspace() and not needs_thinking:
            written.append({"role": role, "content": text})
        elif role in ("user", "system"):
            written.append(context.message(role, _content(message.parts, context), message.parts))
        elif not (blocks := _blocks(message, context)):
            continue  # servers reject a message without content
        elif role == previous == "tool":  # the results of one turn share one message
            written[-1]["content"] += blocks
        elif role == "tool":
            written.append({"role": "user", "content": blocks})
        else:
            if needs_thinking and not any("thinking" in str(b.get("type")) for b in blocks):
                blocks.insert(0, _EMPTY_THINKING)
            written.append({"role": role, "content": blocks})
        previous = role
    return written


def _content(parts: Sequence[Part], context: EncodingContext) -> str | list[Mapping[str, Any]]:
    return context.content(parts, "text", partial(_attachment, context))


def _attachment(context: EncodingContext, part: Image | Document) -> Object:
    if isinstance(part, Document):
        if part.media_type != PDF:
            raise context.cannot_carry(f"a Document of another type than {PDF}")
        source = {"type": "base64", "media_type": PDF, "data": context.base64(part)}
        return {"type": "document", "source": source, "title": part.name}
    if part.detail not in (None, "auto"):
        raise context.cannot_carry("an Image's `detail`")
    if part.url is None:
        media_type, data = part.media_type, context.base64(part)
    elif inline := split_data_url(part.url):
        media_type, data = inline[0], context.image_text(inline[1])
    elif part.url[:5].lower() == "data:":
        raise context.cannot_carry("an Image's data URL that is not in base64")
    else:
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    if media_type not in _IMAGE_TYPES:
        raise context.cannot_carry(f"an Image of another type than {', '.join(_IMAGE_TYPES)}")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _blocks(message: Message, context: EncodingContext) -> list[Mapping[str, Any]]:
    """Write the parts of an assistant or tool message that go back."""
    parts: Sequence[Part] = message.parts
    if message.text.isspace():  # blank text is rejected
        parts = [part for part in parts if not isinstance(part, Text)]
    return [block for part in parts if (block := _block(part, context))]


def _block(part: Part, context: EncodingContext) -> Mapping[str, Any] | None:
    if isinstance(part, Text) and part.text:
        fields = context.echo(part.opaque)
        if "citations" in fields:
            fields = without_fields(fields, ["file_id"])  # which is only for output
        return context.join({"type": "text", "text": part.text}, fields)
    if isinstance(part, ToolCall):
        return _tool_use(part, context)
    if isinstance(part, ToolResult):
        return _tool_result(part, context)
    if isinstance(part, Reasoning):
        return _thinking(part.text, context.echo(part.opaque))
    if not isinstance(part, Opaque):
        return None  # an assistant's message takes no image
    if "type" in (data := context.echo(part)):
        return data
    context.defaults |= data  # no block, but fields of the request, such as the `container`
    return None


def _thinking(text: str, block: Mapping[str, Any]) -> Mapping[str, Any] | None:
    if block.get("incomplete"):
        return None
    if block.get("type") != "thinking":
        return block
    return {**block, "thinking": text, "signature": block.get("signature") or ""}


def _tool_use(call: ToolCall, context: EncodingContext) -> Object:
    # Ids must be unique in the whole history here, which they need not be elsewhere.
    is_accepted = bool(_CALL_ID.fullmatch(call.id)) and not context.call_ids.is_used(call.id)
    block = {
        "type": "tool_use",
        "id": context.call_ids.for_call(call, is_accepted),
        "name": call.name,
        "input": arguments_object(call),
    }
    return context.join(block, context.echo(call.opaque))


def _tool_result(result: ToolResult, context: EncodingContext) -> Object:
    block: Object = {
        "type": "tool_result",
        "tool_use_id": context.call_ids.for_result(result),
        "content": result.content,
    }
    if result.attachments:
        text = [Text(result.content)] if result.content.strip() else []
        block["content"] = _content([*text, *result.attachments], context)
    if result.is_error:
        block["is_error"] = True
    return context.join(block, context.own(result.opaque))
