"""Writing a Responses request."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from .._encoding.encoder import BaseEncoder, EncodingContext, arguments_text, present, result_text
from .._values.jsontext import Object
from .._values.parts import Document, Image, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from .._values.request import Request, Schema, Tool

_LONGEST_ID = 64  # of a call, at OpenAI


class Encoder(BaseEncoder):
    """Turns requests into Responses bodies."""

    _protocol = "responses"
    _adjustment_table: ClassVar = {"reasoning_effort": r"effort|\breasoning\b"}
    _appended = ("tools", "include")

    def _write(self, request: Request, context: EncodingContext) -> Object:
        context.refuse_options(request, "stop", "seed")
        context.defaults["store"] = False
        choice, effort = request.tool_choice, context.effort(request)
        return {
            "model": request.model,
            "instructions": request.system,
            "input": _input(request, context),
            "tools": [_tool(tool) for tool in request.tools] or None,
            "tool_choice": (
                {"type": "function", "name": choice.name} if isinstance(choice, Tool) else choice
            ),
            "parallel_tool_calls": request.parallel_tool_calls,
            "text": _text(request.response_format),
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "reasoning": effort and {"effort": effort},
            "include": None if request.logprobs is None else ["message.output_text.logprobs"],
            "top_logprobs": request.logprobs or None,
        }


def _tool(tool: Tool) -> Object:
    return present(
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description or None,
            "parameters": tool.parameters,
            "strict": tool.strict,  # always: here a tool is strict unless it says otherwise
        }
    )


def _text(format: str | Schema | None) -> Object | None:
    if isinstance(format, Schema):
        schema = {"name": format.name, "schema": format.schema, "strict": format.strict or None}
        return {"format": {"type": "json_schema", **present(schema)}}
    return {"format": {"type": "json_object"}} if format else None


def _input(request: Request, context: EncodingContext) -> list[Mapping[str, Any]]:
    def attachment(part: Image | Document) -> Object:
        if isinstance(part, Document):
            return {
                "type": "input_file",
                "filename": part.name,
                "file_data": context.data_url(part),
            }
        url = part.url or context.data_url(part)
        return present({"type": "input_image", "image_url": url, "detail": part.detail})

    items: list[Mapping[str, Any]] = []
    for message in request.messages:
        role, parts = message.role, message.parts
        if len(parts) == 1 and type(part := parts[0]) is Text and part.text and not part.opaque:
            items.append(
                _said(part.text) if role == "assistant" else {"role": role, "content": part.text}
            )
        elif role in ("user", "system"):
            content = context.content(parts, "input_text", attachment)
            items.append({"role": role, "content": content})
        else:
            items += _turn(parts, context)
    return items


def _turn(parts: Sequence[Part], context: EncodingContext) -> list[Mapping[str, Any]]:
    items: list[Mapping[str, Any]] = []
    written = filter(None, (_item(part, context) for part in parts))
    for is_plain_text, run in groupby(written, _is_plain_text):
        if is_plain_text:  # text that another protocol split, around citations say, is one message
            items.append(_said("".join(item["content"] for item in run)))
        else:
            items += run
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # OpenAI refuses one that nothing follows
    return items


def _said(text: str) -> Object:
    """The type is optional, but llama.cpp refuses an assistant's message without it."""
    return {"type": "message", "role": "assistant", "content": text}


def _is_plain_text(item: Mapping[str, Any]) -> bool:
    return isinstance(text := item.get("content"), str) and item == _said(text)


def _item(part: Part, context: EncodingContext) -> Mapping[str, Any] | None:
    """Write a part of an assistant or tool message, if it goes back."""
    if isinstance(part, Text):
        return _message(part.text, context.own(part.opaque))
    if isinstance(part, ToolCall):
        own = context.own(part.opaque)
        return {
            "type": "function_call",
            **own,
            "call_id": context.call_id(part, len(part.id) <= _LONGEST_ID or bool(own)),
            "name": part.name,
            "arguments": arguments_text(part),
        }
    if isinstance(part, ToolResult):
        id = context.result_id(part)
        return {"type": "function_call_output", "call_id": id, "output": result_text(part)}
    if isinstance(part, Reasoning):
        return context.own(part.opaque)
    return context.own(part if isinstance(part, Opaque) else None)


def _message(text: str, item: Mapping[str, Any]) -> Mapping[str, Any] | None:
    if not item:
        return _said(text) if text else None
    match item.get("content"):
        case [*parts] if all(isinstance(part, dict) for part in parts):
            if text == "".join(str(p.get("text") or p.get("refusal") or "") for p in parts):
                return item
    # The text is not the item's any more: a <think> span was taken out, or the caller changed it.
    return {**item, "content": [{"type": "output_text", "text": text, "annotations": []}]}
