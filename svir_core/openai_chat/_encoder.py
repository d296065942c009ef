"""Writing a Chat Completions request."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._encoding.context import (
    EncodingContext,
    arguments_text,
    attachments_as_parts,
    only_text,
    result_text,
)
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.freeform import freeform_fields, freeform_input
from .._encoding.rules import REASONING_EFFORT
from .._encoding.schemas import fit, openai_takes, tool_parameters
from .._values.jsontext import Object, present
from .._values.parts import Document, Image, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from .._values.request import Message, Request, Schema, Tool
from ._rules import RULES

_SOURCES = ("reasoning_content", "reasoning", "thinking")  # of reasoning that goes back
_LONGEST_ID = 40  # of a tool call, at OpenAI
# What Google documents for a tool call that another provider made.
_STAND_IN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _write_own(request: Request, context: EncodingContext) -> Object:
    usage = context.include_usage if request.include_usage is None else request.include_usage
    usage = usage and "stream_options" not in context.adjustments
    return {"model": request.model, "stream_options": {"include_usage": True} if usage else None}


def _write(request: Request, context: EncodingContext) -> Object:
    options = context.options(request)
    if "max_tokens_name" in context.adjustments:
        options["max_completion_tokens"] = options.pop("max_tokens")
    system = [] if request.system is None else [{"role": "system", "content": request.system}]
    choice = request.tool_choice
    return {
        "model": request.model,
        "messages": system + context.history(request.messages, partial(_messages, context)),
        "tools": [_tool(tool, context) for tool in request.tools] or None,
        "tool_choice": _forced(choice, context) if isinstance(choice, Tool) else choice,
        "parallel_tool_calls": request.parallel_tool_calls,
        "response_format": _format(request.response_format),
        **options,
        "reasoning_effort": context.effort(request),
        "logprobs": None if request.logprobs is None else True,
        "top_logprobs": request.logprobs or None,
        **_write_own(request, context),
    }


_FORMAT = RequestFormat(
    protocol="chat",
    write=_write,
    write_own=_write_own,
    fixed={"stream": True, "n": None},
    rules=RULES,
    lean=frozenset({"stream_options", REASONING_EFFORT}),
    has_system_in_history=True,
    usual_spelling=lambda key: "max_tokens" if key == "max_completion_tokens" else key,
)


class Encoder(BaseEncoder):
    """Turns requests into Chat Completions bodies."""

    format = _FORMAT


def _function(fields: Object) -> Object:
    return {"type": "function", "function": present(fields)}


def _forced(tool: Tool, context: EncodingContext) -> Object:
    kind = "custom" if is_custom(context.own(tool.opaque)) else "function"
    return {"type": kind, kind: {"name": tool.name}}


def is_custom(opaque_data: Mapping[str, Any]) -> bool:
    """A `custom` tool takes raw text. svir holds it, and its calls, as a function of one string."""
    return opaque_data.get("type") == "custom"


def _tool(tool: Tool, context: EncodingContext) -> Object:
    own = dict(context.own(tool.opaque))
    if is_custom(own):
        return own | {"custom": own.get("custom", {}) | present(freeform_fields(tool))}
    fields = {
        "name": tool.name,
        "description": tool.description or None,
        "parameters": tool_parameters(fit(tool, openai_takes)),
        "strict": tool.strict or None,
    }
    return context.join(_function(context.join(present(fields), own.pop("function", {}))), own)


def _format(format: str | Schema | None) -> Object | None:
    if not isinstance(format, Schema):
        return {"type": "json_object"} if format else None
    fields = {
        "name": format.name,
        "description": format.description,
        "schema": fit(format, openai_takes),
        "strict": format.strict or None,
    }
    return {"type": "json_schema", "json_schema": present(fields)}


def _messages(context: EncodingContext, messages: Sequence[Message]) -> list[Mapping[str, Any]]:
    written: list[Mapping[str, Any]] = []
    attached: list[Part] = []  # to follow the last result, since results hold only text
    required_keys = context.adjusted_fields("required_key")
    for message in messages:
        role = message.role
        if attached and role != "tool":
            written.append(_said("user", attached, context))
            attached = []
        if (text := only_text(message)) and not required_keys:
            written.append({"role": role, "content": text})
        elif role == "assistant":
            written += _assistant(message, required_keys, context)
        elif role == "tool":
            written += _results(message, attached, context)
        else:
            written.append(_said(role, message.parts, context))
    return [*written, _said("user", attached, context)] if attached else written


def _said(role: str, parts: Sequence[Part], context: EncodingContext) -> Object:
    content = context.content(parts, "text", partial(_attachment, context))
    return context.message(role, content, parts)


def _attachment(context: EncodingContext, part: Image | Document) -> Object:
    if isinstance(part, Document):
        if part.url:
            raise context.cannot_carry("a Document by its URL")
        kind, fields = context.openai_file(part)
        return {"type": kind, kind: fields}
    image = {"url": context.image_url(part), "detail": part.detail}
    return {"type": "image_url", "image_url": present(image)}


def _results(
    message: Message, attached: list[Part], context: EncodingContext
) -> list[Mapping[str, Any]]:
    """Write a message for each result, and add their attachments to `attached`."""
    written: list[Mapping[str, Any]] = []
    for part in message.parts:
        if isinstance(part, Opaque) and context.own(part):
            written.append(part.data)
        elif isinstance(part, ToolResult):
            id = context.call_ids.for_result(part)
            result: Object = {"role": "tool", "tool_call_id": id, "content": result_text(part)}
            fields = dict(context.own(part.opaque))
            if mark := fields.pop("cache_control", None):  # servers look for it on a text part
                result["content"] = [
                    {"type": "text", "text": result["content"], "cache_control": mark}
                ]
            written.append(context.join(result, fields))
            attached += attachments_as_parts(part, id)
    return written


def _assistant(
    message: Message, required_keys: list[str], context: EncodingContext
) -> list[Object]:
    written: Object = {"role": "assistant"}
    reasoning = _reasoning(message, context)
    if content := _assistant_content(message, reasoning.pop("thinking", ""), context):
        written["content"] = content
    if calls := message.calls:
        written["tool_calls"] = _calls(calls, context)
    images = [part for part in message.parts if isinstance(part, Image)]
    if has_answer := bool(content or calls or images):  # reasoning alone does not go back
        written |= reasoning
    if images and "returned_images" not in context.adjustments:
        written["images"] = [_attachment(context, image) for image in images]

    echoed: Object = {}
    for part in message.parts:
        if isinstance(part, Opaque) and "type" not in part.data:
            echoed |= context.echo(part)
    if "returned_reasoning" in context.adjustments or not has_answer:
        echoed.pop("reasoning_details", None)
    context.join(written, echoed)
    for key in required_keys:
        written.setdefault(key, [] if key.endswith("s") else "")

    if written.get("content") or "empty_content" not in context.adjustments:
        return [{"role": "assistant", "content": "", **written}]
    return [{"role": "assistant", **written, "content": None}] if "tool_calls" in written else []


def _reasoning(message: Message, context: EncodingContext) -> dict[str, str]:
    """Return the reasoning that came on this protocol, by the key that it came under."""
    texts: dict[str, list[str]] = {}
    if "returned_reasoning" not in context.adjustments:
        for part in message.parts:
            if isinstance(part, Reasoning) and not part.opaque and part.source in _SOURCES:
                texts.setdefault(part.source, []).append(part.text)
    return {source: "".join(pieces) for source, pieces in texts.items()}


def _assistant_content(message: Message, thinking: str, context: EncodingContext) -> object:
    texts = [part for part in message.parts if isinstance(part, Text | Opaque)]
    if any(
        context.own(p.opaque) if isinstance(p, Text) else "type" in context.own(p) for p in texts
    ):
        content = context.content(texts, "text", partial(_attachment, context))
    else:
        content = message.text
    if not thinking:
        return content
    # It came in a list of parts, and goes back in one.
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content else []
    return [thought, *content]


def _calls(calls: Sequence[ToolCall], context: EncodingContext) -> list[Object]:
    written = []
    for call in calls:
        # A chat server takes back its own ids, however long they are.
        is_own = not call.opaque or bool(context.own(call.opaque))
        fields = {
            "id": context.call_ids.for_call(call, is_own or len(call.id) <= _LONGEST_ID),
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        if is_custom(echo := context.echo(call.opaque)):
            custom = {"name": call.name, "input": freeform_input(call.arguments)}
            fields = {"id": fields["id"], "type": "custom", "custom": custom}
        written.append(context.join(fields, echo))
    is_signed = any("extra_content" in call for call in written)
    if "stand_in_signature" in context.adjustments and not is_signed:
        return [call | {"extra_content": _STAND_IN_SIGNATURE} for call in written]
    return written
