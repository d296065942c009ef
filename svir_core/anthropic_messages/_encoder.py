"""Writing a Messages request."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from .._encoding.encoder import BaseEncoder, EncodingContext, present
from .._values.errors import Error
from .._values.jsontext import Object, parse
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

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL | re.IGNORECASE)


class Encoder(BaseEncoder):
    """Turns requests into Messages bodies."""

    _protocol = "messages"
    _adjustment_table: ClassVar = {"reasoning_effort": r"effort"}

    def _write(self, request: Request, context: EncodingContext) -> Object:
        if request.max_tokens is None:
            raise Error("unsupported", "the messages protocol needs max_tokens; set it")
        context.refuse_options(request, "seed", "logprobs")
        if request.response_format == "json":
            raise context.cannot_carry("a response_format that is no Schema")
        if (effort := context.effort(request)) in ("none", "minimal"):
            raise context.cannot_carry(f"the reasoning_effort {effort!r}")
        output = present({"effort": effort})
        if isinstance(request.response_format, Schema):
            output["format"] = {"type": "json_schema", "schema": request.response_format.schema}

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
            "tools": [_tool(tool) for tool in request.tools] or None,
            "tool_choice": _tool_choice(request),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "stop_sequences": request.stop or None,
            "output_config": output or None,
        }


def _tool(tool: Tool) -> Object:
    return present(
        {
            "name": tool.name,
            "description": tool.description or None,
            "input_schema": tool.parameters,
            "strict": tool.strict or None,
        }
    )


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
    for message in messages:
        role, parts = message.role, message.parts
        if len(parts) == 1 and type(p := parts[0]) is Text and p.text.strip() and not p.opaque:
            written.append({"role": role, "content": p.text})
        elif role in ("user", "system"):
            written.append({"role": role, "content": _content(parts, context)})
        elif not (blocks := _blocks(parts, context)):
            continue  # servers refuse a message without content
        elif role == previous == "tool":  # the results of one turn share one message
            written[-1]["content"] += blocks
        else:
            written.append({"role": "user" if role == "tool" else role, "content": blocks})
        previous = role
    return written


def _blocks(parts: Sequence[Part], context: EncodingContext) -> list[Mapping[str, Any]]:
    texts = [part.text for part in parts if type(part) is Text]
    if texts and not "".join(texts).strip():  # blank text is refused
        parts = [part for part in parts if type(part) is not Text]
    return [block for part in parts if (block := _block(part, context))]


def _content(parts: Sequence[Part], context: EncodingContext) -> str | list[Mapping[str, Any]]:
    return context.content(parts, "text", partial(_attachment, context))


def _attachment(context: EncodingContext, part: Image | Document) -> Object:
    if isinstance(part, Document):
        source = _base64(part.media_type, context.base64(part), (PDF,), context)
        return {"type": "document", "source": source, "title": part.name}
    if part.detail not in (None, "auto"):
        raise context.cannot_carry("an image's `detail`")
    if part.url is None:
        source = _base64(part.media_type, context.base64(part), _IMAGE_TYPES, context)
    elif inline := _DATA_URL.fullmatch(part.url):
        source = _base64(inline[1].lower(), inline[2], _IMAGE_TYPES, context)
    elif part.url[:5].lower() == "data:":
        raise context.cannot_carry("a data URL that is not in base64")
    else:
        source = {"type": "url", "url": part.url}
    return {"type": "image", "source": source}


def _base64(
    media_type: str | None, data: str, known: Sequence[str], context: EncodingContext
) -> Object:
    if media_type not in known:
        raise context.cannot_carry(f"an attachment of another type than {', '.join(known)}")
    return {"type": "base64", "media_type": media_type, "data": data}


def _block(part: Part, context: EncodingContext) -> Mapping[str, Any] | None:
    """Write a part of an assistant or tool message, if it goes back."""
    if isinstance(part, Text):
        return (
            {"type": "text", "text": part.text, **context.own(part.opaque)} if part.text else None
        )
    if isinstance(part, ToolCall):
        # Ids must be unique in the whole history here, which they need not be elsewhere.
        is_accepted = bool(_CALL_ID.fullmatch(part.id)) and not context.has_called(part)
        arguments = parse(part.arguments)
        return {
            "type": "tool_use",
            "id": context.call_id(part, is_accepted),
            "name": part.name,
            "input": arguments if isinstance(arguments, dict) else {},
            **context.own(part.opaque),
        }
    if isinstance(part, ToolResult):
        id = context.result_id(part)
        result = {"type": "tool_result", "tool_use_id": id, "content": part.content}
        return {**result, "is_error": True} if part.is_error else result
    if isinstance(part, Reasoning):
        own = context.own(part.opaque)
        return {**own, "thinking": part.text} if own.get("type") == "thinking" else own
    own = context.own(part if isinstance(part, Opaque) else None)
    if "type" not in own:  # no block, but fields of the request, such as the `container`
        context.defaults |= own
        return None
    return own
