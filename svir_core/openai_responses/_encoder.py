"""Writing a Responses request."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from .._encoding.context import EncodingContext, arguments_text, only_text, result_text
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.rules import (
    CALL_IDS_RULE,
    ECHOED_FIELD,
    ECHOED_FIELD_RULES,
    NOT_FOUND,
    REASONING_EFFORT,
    REQUIRED,
    THINKING,
    UNKNOWN,
    Rule,
    echoed_fields_named,
    near,
    without_fields,
)
from .._encoding.schemas import fit, openai_takes, tool_parameters
from .._values.jsontext import Object, only_objects, present
from .._values.parts import Document, Image, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from .._values.request import Message, Request, Schema, Tool
from ._tools import call_item, choice_of, declaration_of, join_declarations

LOGPROBS = "message.output_text.logprobs"
_LONGEST_ID = 64  # of a tool call, at OpenAI
_ONLY_FOR_OUTPUT = ("created_by", "parsed", "parsed_arguments")
_EMPTY_REASONING = {
    "type": "reasoning",
    "summary": [],
    "content": [{"type": "reasoning_text", "text": ""}],
}

_RULES = (
    Rule(
        "encrypted_reasoning",
        r"reasoning\.encrypted_content|\Ainclude\b|['\"`.]include\b|: include\b|"
        + near(r"encrypted (content|reasoning)|\binclude (is|parameter|field)", UNKNOWN, 60),
    ),
    CALL_IDS_RULE,
    *ECHOED_FIELD_RULES,
    Rule(
        ECHOED_FIELD,
        near(r"\binput(\[\d+\]|\.\d+)\.\w", f"invalid|not valid|{NOT_FOUND}", 40),
        echoed_fields_named,
        statuses=(400, 404, 422),
        unless=r"\bmissing|\brequired",
    ),
    # The items came from another deployment behind the same URL.
    Rule(f"{ECHOED_FIELD}:id", r"\bitem (id )?(does not belong|was created \w+ a different)"),
    Rule("required_reasoning", near(r"reasoning_(text|content)", REQUIRED)),
    Rule(THINKING, r"summar(y|ies)", unless=r"\binput[.\[]"),
    Rule(REASONING_EFFORT, r"effort"),
    # For a server without the field. It must not answer a fault in an item.
    *(
        Rule(name, r"\breasoning\b", unless=r"\bitems?\b|encrypted|\binput[.\[]")
        for name in (THINKING, REASONING_EFFORT)
    ),
)


def _write(request: Request, context: EncodingContext) -> Object:
    context.defaults["store"] = False
    return {
        "model": request.model,
        "instructions": request.system,
        "input": context.history(request.messages, partial(_input, context)),
        "tools": _tools(request, context) or None,
        "tool_choice": _tool_choice(request, context),
        "parallel_tool_calls": request.parallel_tool_calls,
        "text": _text(request.response_format),
        **context.options(request),
        "reasoning": _reasoning_options(request, context) or None,
        "include": _include(request, context) or None,
        "top_logprobs": request.logprobs or None,
    }


_FORMAT = RequestFormat(
    protocol="responses",
    write=_write,
    fixed={"stream": True, "n": None},
    appended=("tools", "include"),
    rules=_RULES,
    lean=frozenset({REASONING_EFFORT, THINKING, "encrypted_reasoning"}),
    history_key="input",
)


class Encoder(BaseEncoder):
    """Turns requests into Responses bodies."""

    format = _FORMAT


def _reasoning_options(request: Request, context: EncodingContext) -> Object:
    own = context.extra.get("reasoning", {})
    if not isinstance(own, dict):
        return {}
    wants_text = context.asks_for_thinking(request) and request.reasoning_effort != "none"
    adds_summary = wants_text and own.keys().isdisjoint(("summary", "generate_summary"))
    return present({"effort": context.effort(request), "summary": "auto" if adds_summary else None})


def _is_stateless(context: EncodingContext) -> bool:
    return context.extra.get("store", False) is False


def _include(request: Request, context: EncodingContext) -> list[str]:
    wanted = [] if request.logprobs is None else [LOGPROBS]
    own = context.extra.get("include", [])
    if not isinstance(own, list):
        return wanted
    is_left_out = context.is_bare or "encrypted_reasoning" in context.adjustments
    if _is_stateless(context) and not is_left_out:
        wanted.append("reasoning.encrypted_content")
    return [name for name in wanted if name not in own]


def _tools(request: Request, context: EncodingContext) -> list[Mapping[str, Any]]:
    search = [{"type": "web_search"}] if context.lacks_search_tool(request) else []
    return join_declarations([*(_tool(tool, context) for tool in request.tools), *search])


def _tool_choice(request: Request, context: EncodingContext) -> Object | str | None:
    if not isinstance(choice := request.tool_choice, Tool):
        return choice
    return choice_of(choice.name, context.own(choice.opaque))


def _tool(tool: Tool, context: EncodingContext) -> Mapping[str, Any]:
    fields = {
        "type": "function",
        "name": tool.name,
        "description": tool.description or None,
        "parameters": tool_parameters(fit(tool, openai_takes)),
        "strict": tool.strict,  # always: here a tool is strict unless it says otherwise
    }
    if "type" in (own := context.own(tool.opaque)):
        return declaration_of(tool, present(fields), own)
    return context.join(present(fields), own)


def _text(format: str | Schema | None) -> Object | None:
    if not isinstance(format, Schema):
        return {"format": {"type": "json_object"}} if format else None
    fields = {
        "type": "json_schema",
        "name": format.name,
        "description": format.description,
        "schema": fit(format, openai_takes),
        "strict": format.strict or None,
    }
    return {"format": present(fields)}


def _input(context: EncodingContext, messages: Sequence[Message]) -> list[Mapping[str, Any]]:
    items: list[Mapping[str, Any]] = []
    needs_reasoning = "required_reasoning" in context.adjustments
    for message in messages:
        role = message.role
        if role in ("user", "system"):
            content = only_text(message) or _content(message.parts, context)
            items.append(context.message(role, content, message.parts))
            continue
        turn = [_said(text)] if (text := only_text(message)) else _turn(message.parts, context)
        if needs_reasoning and role == "assistant" and turn and not any(map(_is_reasoning, turn)):
            items.append(_EMPTY_REASONING)
        items += turn
    return items


def _content(parts: Sequence[Part], context: EncodingContext) -> str | list[Mapping[str, Any]]:
    return context.content(parts, "input_text", partial(_attachment, context))


def _attachment(context: EncodingContext, part: Image | Document) -> Object:
    if isinstance(part, Document):
        kind, fields = context.openai_file(part)
        return {"type": "input_file", **fields} if kind == "file" else {"type": kind, kind: fields}
    url = context.image_url(part)
    return {"type": "input_image", "image_url": url, "detail": part.detail or "auto"}


def _turn(parts: Sequence[Part], context: EncodingContext) -> list[Mapping[str, Any]]:
    items = [item for part in parts if (item := _item(part, context))]
    if len(items) > 1:
        items = [*_with_texts_joined(items)]
    while items and _is_reasoning(items[-1]):
        items.pop()  # OpenAI rejects one that nothing follows
    return items


def _with_texts_joined(items: list[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Join the texts that another protocol split, for instance at citations, into one message."""
    for is_plain_text, run in groupby(items, _is_plain_text):
        if is_plain_text:
            yield _said("".join(item["content"] for item in run))
        else:
            yield from run


def _said(text: str) -> Object:
    """Write an assistant's plain message. The type is optional, but llama.cpp requires it."""
    return {"type": "message", "role": "assistant", "content": text}


def _is_plain_text(item: Mapping[str, Any]) -> bool:
    return isinstance(text := item.get("content"), str) and item == _said(text)


def _is_reasoning(item: Mapping[str, Any]) -> bool:
    return item.get("type") == "reasoning"


def _item(part: Part, context: EncodingContext) -> Mapping[str, Any] | None:
    """Write a part of an assistant or tool message, if it goes back."""
    if isinstance(part, Text):
        return _message(part.text, _echo(part.opaque, context))
    if isinstance(part, ToolCall):
        return _call(part, context)
    if isinstance(part, ToolResult):
        return _output(part, context)
    if isinstance(part, Reasoning):
        return _reasoning(_echo(part.opaque, context), context)
    if not isinstance(part, Opaque):
        return None  # an assistant's message takes no image
    item = _echo(part, context)
    if item.get("type") == "image_generation_call" and isinstance(item.get("result"), str):
        item["result"] = context.image_text(item["result"])
    return item


def _echo(opaque: Opaque | None, context: EncodingContext) -> Object:
    if opaque is None:
        return {}
    item = without_fields(context.echo(opaque), _ONLY_FOR_OUTPUT)
    if item.get("id", "") is None:  # it may be null in an answer, but not in a request
        del item["id"]
    return item


def _reasoning(item: Object, context: EncodingContext) -> Object | None:
    if not item:
        return None
    was_stored = item.pop("stored", False)
    item.setdefault("summary", [])
    if is_self_contained(item):
        return item
    if _is_stateless(context) and not was_stored:
        item.pop("id", None)  # the server would look it up, and not find it
    return item if "id" in item or item["summary"] else None


def is_self_contained(reasoning: Mapping[str, Any]) -> bool:
    """Say whether a server can use a reasoning item without looking up its id."""
    parts = only_objects(reasoning.get("content"))
    return bool(reasoning.get("encrypted_content")) or any(part.get("text") for part in parts)


def _call(call: ToolCall, context: EncodingContext) -> Object:
    is_accepted = len(call.id) <= _LONGEST_ID or bool(context.own(call.opaque))
    call_id, own = context.call_ids.for_call(call, is_accepted), _echo(call.opaque, context)
    return context.join(call_item(call, call_id, arguments_text(call), own), own)


def _output(result: ToolResult, context: EncodingContext) -> Object:
    text = result_text(result)
    parts = [Text(text), *result.attachments] if text and result.attachments else result.attachments
    own = context.own(result.opaque)
    is_freeform = own.get("type") == "custom_tool_call_output"
    item = {
        "type": own["type"] if is_freeform else "function_call_output",
        "call_id": context.call_ids.for_result(result),
        "output": _content(parts, context) if parts else text,
    }
    return context.join(item, own)


def _message(text: str, item: Mapping[str, Any]) -> Mapping[str, Any] | None:
    if not item:
        return _said(text) if text else None
    if text == message_text(item):
        return item
    # The text is not the item's any more: a <think> span was taken out, or the caller changed it.
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", **item, "content": content}


def message_text(item: Mapping[str, Any]) -> str | None:
    """Return the text in a message's parts, or None if it has no list of parts."""
    parts = item.get("content")
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        return None
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)
