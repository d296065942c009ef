"""Writing a request for Ollama's `/api/chat`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._encoding.context import (
    EncodingContext,
    arguments_object,
    as_shown,
    attachments_as_parts,
    only_text,
    result_text,
)
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.options import NEAREST_EFFORTS
from .._encoding.rules import REASONING_EFFORT, Rule
from .._encoding.schemas import described, map_inner, tool_parameters
from .._values.jsontext import Object, present
from .._values.media import is_text
from .._values.parts import (
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
    opaque_of,
)
from .._values.request import Message, Request, Schema, Tool

# Ollama's Chat Completions endpoint calls the same text `reasoning`. With that source, a
# conversation can move between the two protocols.
SOURCE = "reasoning"
_RETURNED_SOURCES = (SOURCE, "reasoning_content")


def _write(request: Request, context: EncodingContext) -> Object:
    system = [] if request.system is None else [{"role": "system", "content": request.system}]
    format = request.response_format
    return {
        "model": request.model,
        "messages": system + context.history(request.messages, _History(request, context).write),
        "tools": [_tool(tool, context) for tool in request.tools] or None,
        "format": (
            described(format.schema, format.description) or "json"
            if isinstance(format, Schema)
            else format
        ),
        "options": present(context.options(request)) or None,
        "think": _think(request, context),
        "logprobs": None if request.logprobs is None else True,
        "top_logprobs": request.logprobs or None,
    }


_FORMAT = RequestFormat(
    protocol="ollama",
    write=_write,
    # By default Ollama drops the start of a prompt that is too long (`truncate`), and forgets it
    # when an answer fills the context (`shift`). It reports neither.
    fixed={"stream": True, "n": None, "truncate": False, "shift": False},
    safeguards=("truncate", "shift"),
    rules=(Rule(REASONING_EFFORT, r"support thinking|\bthink value"),),
    lean=frozenset({REASONING_EFFORT}),
    option_names=("num_predict|format|images?",),
    has_system_in_history=True,
)


class Encoder(BaseEncoder):
    """Turns requests into Ollama's bodies. Each tells the server never to cut the prompt."""

    format = _FORMAT


def _think(request: Request, context: EncodingContext) -> bool | str | None:
    effort = request.reasoning_effort
    if effort is None or REASONING_EFFORT in context.adjustments or "think" in context.extra:
        return None
    if effort in ("none", "auto"):
        return effort == "auto"
    return NEAREST_EFFORTS["ollama"].get(effort, effort)


def _tool(tool: Tool, context: EncodingContext) -> Object:
    function = {
        "name": tool.name,
        "description": tool.description or None,
        "parameters": _with_objects_only(tool_parameters(tool.parameters)),
    }
    written = context.join(present(function), context.own(tool.opaque))
    return {"type": "function", "function": written}


def _with_objects_only(schema: Any) -> Any:
    """Ollama refuses `true` as the schema of a property. The empty schema means the same."""
    if not isinstance(schema, dict):
        return schema
    changed = map_inner(schema, _with_objects_only)
    if isinstance(properties := changed.get("properties"), dict):
        changed["properties"] = {k: {} if v is True else v for k, v in properties.items()}
    return changed


class _History:
    def __init__(self, request: Request, context: EncodingContext) -> None:
        self._context = context
        # A result names its tool. Its call may be among the messages that are not written here.
        answers = (message for message in request.messages if message.role == "assistant")
        self._names = {call.id: call.name for answer in answers for call in answer.calls}

    def write(self, messages: Sequence[Message]) -> Iterator[Mapping[str, Any]]:
        # Nothing may come between tool results, so their attachments follow the last of them.
        attached: list[Part] = []
        for message in messages:
            if attached and message.role != "tool":
                yield self._message("user", attached)
                attached = []
            if text := only_text(message):
                yield {"role": message.role, "content": text}
            elif message.role == "assistant":
                yield self._answer(message)
            elif message.role != "tool":
                yield self._message(message.role, message.parts)
            else:
                for part in message.parts:
                    if isinstance(part, ToolResult):
                        yield self._result(part)
                        attached += attachments_as_parts(part, part.call_id)
                    elif isinstance(part, Opaque) and self._context.own(part):
                        yield part.data
        if attached:
            yield self._message("user", attached)

    def _message(self, role: str, parts: Sequence[Part], joint: str = "\n\n") -> Object:
        """Write a message, which has one text and a list of images. `joint` joins its texts."""
        context = self._context
        if len(parts) == 1 and isinstance(parts[0], Opaque) and "role" in context.own(parts[0]):
            return dict(parts[0].data)  # a whole message, in a role that svir does not have
        texts, images = [], []
        for part in map(as_shown, parts):
            if isinstance(part, Text):
                texts.append(part.text)
            elif isinstance(part, TextFile):
                texts.append(context.text_file(part))
            elif isinstance(part, Document):
                texts.append(self._document(part))
            elif isinstance(part, Image):
                if not (inline := context.inline_image(part)):
                    raise context.cannot_carry("an Image by its URL")
                images.append(inline[1])
        written: Object = {"role": role, "content": joint.join(filter(None, texts))}
        for part in parts:  # there are no blocks, so any opaque fields are the message's own
            if not isinstance(part, ToolCall):
                context.join(written, context.own(opaque_of(part)))
        return written | {"images": images} if images else written

    def _document(self, document: Document) -> str:
        if document.url or not is_text(document.media_type or ""):
            raise self._context.cannot_carry("a Document, unless it is text or an image")
        return self._context.plain_text(document)

    def _answer(self, message: Message) -> Object:
        written = self._message("assistant", message.parts, joint="")
        if message.calls:
            written["tool_calls"] = [*map(self._call, message.calls)]
        thinking = "".join(
            part.text
            for part in message.parts
            if isinstance(part, Reasoning) and not part.opaque and part.source in _RETURNED_SOURCES
        )
        if thinking and (written["content"] or message.calls):  # alone, it does not go back
            written["thinking"] = thinking
        return written

    def _call(self, call: ToolCall) -> Object:
        self._names[call.id] = call.name  # some servers use the same ids on every turn
        function = {"name": call.name, "arguments": arguments_object(call)}
        fields = {"id": call.id, "function": function}
        return self._context.join(fields, self._context.own(call.opaque))

    def _result(self, result: ToolResult) -> Object:
        fields = {
            "role": "tool",
            "content": result_text(result),
            "tool_name": self._names.get(result.call_id),
            "tool_call_id": result.call_id,
        }
        return self._context.join(present(fields), self._context.own(result.opaque))
