"""Writing a Messages request."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._encoding.context import EncodingContext, arguments_object, only_text
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.options import BUDGETS
from .._encoding.rules import (
    CALL_IDS_RULE,
    ECHOED_FIELD_RULES,
    OWN_THINKING,
    PROMPT_CACHE,
    REASONING_EFFORT,
    REQUIRED,
    THINKING,
    THINKING_BUDGET,
    Rule,
    near,
    without_fields,
)
from .._encoding.schemas import anthropic_takes, described, fit, tool_parameters
from .._values.errors import Error
from .._values.jsontext import Object, present
from .._values.media import PDF, is_text
from .._values.parts import (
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
from ._cache_marks import add_cache_marks

_MIN_BUDGET = 1024
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_EMPTY_THINKING = {"type": "thinking", "thinking": "", "signature": ""}

_RULES = (
    # A refusal of `thinking.type` recommends an effort in its place.
    Rule(REASONING_EFFORT, r"effort", unless=r"thinking\.type"),
    Rule(
        "required_thinking",
        near(r"reasoning_content|[.`]thinking|thinking block", REQUIRED),
        unless="signature|redacted",  # an empty block would not do
    ),
    *(
        Rule(name, r"thinking|\badaptive\b|budget_tokens", unless="signature|cannot be modified")
        for name in (OWN_THINKING, THINKING_BUDGET, THINKING)
    ),
    Rule(PROMPT_CACHE, r"cache_control|prompt caching", statuses=(400, 403, 422)),
    CALL_IDS_RULE,
    *ECHOED_FIELD_RULES,
)


def _write_own(request: Request, context: EncodingContext) -> Object:
    if request.max_tokens is None and not (context.is_bare or "max_tokens" in context.client_extra):
        raise Error("unsupported", "the messages protocol needs max_tokens; set it", unsent=True)
    return {"model": request.model}


def _write(request: Request, context: EncodingContext) -> Object:
    own = _write_own(request, context)
    # System messages that open a history join `system`, which is all that older models take.
    opening = context.count_leading_system(request.messages)
    system: list[Part] = [Text(request.system)] if request.system else []
    system += (part for message in request.messages[:opening] for part in message.parts)
    tools = [_tool(tool, context) for tool in request.tools]
    if context.lacks_search_tool(request):
        tools.append({"type": "web_search_20250305", "name": "web_search"})
    fields = {
        **own,
        "max_tokens": request.max_tokens,
        "system": _content(system, context) or None,
        "messages": context.history(request.messages, partial(_messages, context), opening),
        "tools": tools or None,
        "tool_choice": _tool_choice(request),
        **context.options(request),
        "thinking": _thinking_options(request, context),
        "output_config": _output_config(request, context) or None,
    }
    if request.prompt_cache and PROMPT_CACHE not in context.adjustments:
        add_cache_marks(fields, context.extra)
    return fields


FORMAT = RequestFormat(
    protocol="messages",
    write=_write,
    write_own=_write_own,
    fixed={"stream": True, "n": None},
    rules=_RULES,
    lean=frozenset({REASONING_EFFORT, THINKING}),
    routing_keys=("model", "stream", "n", "anthropic_version"),
    effort_keys=("thinking",),
)


class Encoder(BaseEncoder):
    """Turns requests into Messages bodies."""

    format = FORMAT


def _thinking_options(request: Request, context: EncodingContext) -> Object | None:
    """An effort alone does not turn thinking on, and newer models hide its text unless asked."""
    if not context.asks_for_thinking(request) or "thinking" in context.extra:
        return None
    if request.reasoning_effort == "none":
        return {"type": "disabled"}
    if THINKING_BUDGET not in context.adjustments:
        return {"type": "adaptive", "display": "summarized"}
    # The budget counts against the limit, so half of that is kept for the answer where it can be.
    limit = request.max_tokens or 0
    budget = BUDGETS.get(request.reasoning_effort or "", BUDGETS["medium"])
    budget = max(min(budget, limit // 2), _MIN_BUDGET)
    return {"type": "enabled", "budget_tokens": budget} if budget < limit else None


def _output_config(request: Request, context: EncodingContext) -> Object:
    if request.response_format == "json":
        raise context.cannot_carry("a response_format that is no Schema", "response_format")
    effort = context.effort(request)
    config = present({"effort": {"none": None, "minimal": "low"}.get(effort or "", effort)})
    if isinstance(format := request.response_format, Schema):
        schema = described(fit(format, anthropic_takes), format.description)
        config["format"] = {"type": "json_schema", "schema": schema}
    return config


def _tool(tool: Tool, context: EncodingContext) -> Object:
    fields = {
        "name": tool.name,
        "description": tool.description or None,
        "input_schema": tool_parameters(fit(tool, anthropic_takes)),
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


def _messages(context: EncodingContext, messages: Sequence[Message]) -> list[Object]:
    written: list[Object] = []
    previous = None
    needs_thinking = "required_thinking" in context.adjustments
    for message in messages:
        role = message.role
        if (text := only_text(message)) and not text.isspace() and not needs_thinking:
            written.append({"role": role, "content": text})
        elif role in ("user", "system"):
            said = context.message(role, _content(message.parts, context) or [], message.parts)
            if not said["content"] and len(said) == 2:
                continue
            written.append(said)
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
        return {"type": "document", "source": _source(part, context), "title": part.name}
    if not (inline := context.inline_image(part)):
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    media_type, data = inline
    if media_type not in _IMAGE_TYPES:
        raise context.cannot_carry(f"an Image of another type than {', '.join(_IMAGE_TYPES)}")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _source(document: Document, context: EncodingContext) -> Object:
    if document.url and document.media_type in (PDF, None):
        return {"type": "url", "url": document.url}
    if document.media_type == PDF:
        return {"type": "base64", "media_type": PDF, "data": context.base64(document)}
    if is_text(document.media_type or "") and not document.url:
        return {"type": "text", "media_type": "text/plain", "data": context.plain_text(document)}
    raise context.cannot_carry(f"a Document of the type {document.media_type}")


def _blocks(message: Message, context: EncodingContext) -> list[Mapping[str, Any]]:
    """Write the parts of an assistant or tool message that go back."""
    parts: Sequence[Part] = message.parts
    if message.role == "assistant" and message.text.isspace():  # blank text is rejected
        parts = [part for part in parts if not isinstance(part, Text)]
    blocks = [block for part in parts if (block := _block(part, context))]
    if hops := [n for n, block in enumerate(blocks) if block.get("type") == "fallback"]:
        blocks[: hops[-1]] = _kept_before_fallback(blocks[: hops[-1]])
    while blocks and blocks[-1].get("type") in ("thinking", "redacted_thinking"):
        blocks.pop()  # Anthropic refuses a message that ends in thinking
    return blocks


def _kept_before_fallback(blocks: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Leave out the thinking of a model that declined, and its unanswered uses of hosted tools."""
    answered = {str(block.get("tool_use_id")) for block in blocks}
    return [
        block
        for block in blocks
        if block.get("type") not in ("thinking", "redacted_thinking", "connector_text")
        and (block.get("type") != "server_tool_use" or str(block.get("id")) in answered)
    ]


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
    return context.join(block, context.echo(call.opaque)) if call.opaque else block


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
    return context.join(block, context.own(result.opaque)) if result.opaque else block
