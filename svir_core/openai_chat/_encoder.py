"""Writing a Chat Completions request."""

from typing import ClassVar

from .._encoding.encoder import BaseEncoder, EncodingContext, arguments_text, present, result_text
from .._values.jsontext import Object
from .._values.parts import Document, Image, Opaque, Reasoning, Text, ToolCall, ToolResult
from .._values.request import Message, Request, Schema, Tool

_UNKNOWN = r"(unsupported|not supported|unknown|unrecogni[sz]ed|extra|not permitted|deprecated)"

REFUSALS = {
    "stream_options": r"stream_options|include_usage",
    "reasoning_effort": r"reasoning[_. ]effort",
    "returned_reasoning": r"reasoning_content|reasoning_details|\breasoning\b(?![. ]effort)",
    "empty_content": r"\b(content|text)\b.{0,80}(empty|blank|at least 1|too short)"
    r"|(empty|blank).{0,40}\b(content|text)\b|assistant.{0,60}(empty|either content)",
    # Only the name: a limit that is too large would be as wrong under the other.
    "max_tokens_name": rf"{_UNKNOWN}.{{0,60}}max_tokens|max_tokens.{{0,60}}{_UNKNOWN}"
    r"|use .{0,3}max_completion_tokens",
}

_LONGEST_ID = 40  # of a call, at OpenAI


class Encoder(BaseEncoder):
    """Turns requests into Chat Completions bodies."""

    _protocol = "chat"
    _adjustment_table: ClassVar = REFUSALS

    def _write(self, request: Request, context: EncodingContext) -> Object:
        usage = self._include_usage if request.include_usage is None else request.include_usage
        usage = usage and "stream_options" not in context.adjustments
        # `max_tokens` comes first, because Ollama ignores the newer name.
        limit = (
            "max_completion_tokens" if "max_tokens_name" in context.adjustments else "max_tokens"
        )
        choice = request.tool_choice
        return {
            "model": request.model,
            "messages": _messages(request, context),
            "tools": [_tool(tool) for tool in request.tools] or None,
            "tool_choice": _function(name=choice.name) if isinstance(choice, Tool) else choice,
            "parallel_tool_calls": request.parallel_tool_calls,
            "response_format": _format(request.response_format),
            limit: request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "stop": request.stop or None,
            "seed": request.seed,
            "reasoning_effort": context.effort(request),
            "logprobs": None if request.logprobs is None else True,
            "top_logprobs": request.logprobs or None,
            "stream_options": {"include_usage": True} if usage else None,
        }


def _function(**fields: object) -> Object:
    return {"type": "function", "function": present(fields)}


def _tool(tool: Tool) -> Object:
    return _function(
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict or None,
    )


def _format(format: str | Schema | None) -> Object | None:
    if isinstance(format, Schema):
        schema = {"name": format.name, "schema": format.schema, "strict": format.strict or None}
        return {"type": "json_schema", "json_schema": present(schema)}
    return {"type": "json_object"} if format else None


def _messages(request: Request, context: EncodingContext) -> list[object]:
    def attachment(part: Image | Document) -> Object:
        if isinstance(part, Document):
            file = {"filename": part.name, "file_data": context.data_url(part)}
            return {"type": "file", "file": file}
        image = {"url": part.url or context.data_url(part), "detail": part.detail}
        return {"type": "image_url", "image_url": present(image)}

    written: list[object] = []
    if request.system is not None:
        written.append({"role": "system", "content": request.system})
    for message in request.messages:
        role, parts = message.role, message.parts
        if len(parts) == 1 and type(part := parts[0]) is Text and part.text and not part.opaque:
            written.append({"role": role, "content": part.text})
        elif role == "assistant":
            written += _assistant(message, context)
        elif role != "tool":
            written.append({"role": role, "content": context.content(parts, "text", attachment)})
        else:
            for part in parts:
                if isinstance(part, ToolResult):
                    id, text = context.result_id(part), result_text(part)
                    written.append({"role": "tool", "tool_call_id": id, "content": text})
                elif isinstance(part, Opaque) and context.own(part):
                    written.append(part.data)
    return written


def _assistant(message: Message, context: EncodingContext) -> list[Object]:
    returns_reasoning = "returned_reasoning" not in context.adjustments
    sources = ("reasoning_content", "reasoning", "thinking") if returns_reasoning else ()
    written: Object = {"role": "assistant", "content": ""}
    texts: dict[str, list[str]] = {}
    for part in message.parts:
        if isinstance(part, Text):
            texts.setdefault("content", []).append(part.text)
        elif isinstance(part, ToolCall):
            written.setdefault("tool_calls", []).append(_call(part, context))
        elif isinstance(part, Opaque):
            written |= context.own(part)
        elif isinstance(part, Reasoning) and part.source in sources and not part.opaque:
            texts.setdefault(part.source, []).append(part.text)
    thinking = "".join(texts.pop("thinking", ()))
    written |= {key: "".join(pieces) for key, pieces in texts.items()}
    if not returns_reasoning:
        written.pop("reasoning_details", None)

    text = written["content"]
    if thinking:  # it came in a list of parts, and goes back in one
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
        written["content"] = [thought, {"type": "text", "text": text}] if text else [thought]
    elif not text and "empty_content" in context.adjustments:
        written["content"] = None
        return [written] if "tool_calls" in written else []
    return [written]


def _call(call: ToolCall, context: EncodingContext) -> Object:
    own = context.own(call.opaque)
    # A chat server takes back its own ids, however long they are.
    is_accepted = len(call.id) <= _LONGEST_ID or not call.opaque or bool(own)
    function = {"name": call.name, "arguments": arguments_text(call)}
    return {
        "id": context.call_id(call, is_accepted),
        "type": "function",
        "function": function,
        **own,
    }
