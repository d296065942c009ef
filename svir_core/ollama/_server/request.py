"""Reading a request to Ollama's `/api/chat`."""

from collections import defaultdict, deque
from typing import Any

from ..._values.jsontext import Object
from ..._values.media import image_type
from ..._values.parts import Image, Part, Reasoning, Text, ToolCall, make_call_id
from ..._values.request import Message, Request, Schema, Tool
from ...server._carrier import Carrier, restore, split_id
from ...server._fields import Fields
from ...server._pieces import (
    check_names,
    decoded,
    make_message,
    make_result,
    read_arguments,
    read_function,
    read_history,
    read_options,
    refuse_several_answers,
    split_system,
    with_the_rest,
)

_ROLES = ("system", "user", "assistant", "tool")
_LEVELS = ("low", "medium", "high", "max")
_SOURCE = "reasoning_content"  # the name under which most chat servers take reasoning back
# The fields that an operator or a layer may change.
_KEYS = frozenset(
    {"model", "messages", "tools", "format", "options", "think", "stream", "truncate", "shift"}
)


def read_fields(body: Fields) -> Request:
    _refuse_other_spellings(body)
    refuse_several_answers(body)
    body.get("stream", bool)
    # The encoder always turns these off.
    body.notes.hints += [key for key in ("truncate", "shift") if body.get(key, bool)]
    model = body.name("model")
    history = read_history(body, body.get("messages", list) or [], _History().read_message)
    system, messages = split_system(history)
    options = body.object("options")
    if type(limit := options.raw.get("num_predict")) is int and limit < 1:
        options.skip("num_predict")  # it means that there is no limit
    extra: Object = {}
    request = Request(
        model,
        messages,
        system=system,
        tools=_tools(body, extra),
        response_format=_format(body),
        **read_options(options),
        reasoning_effort=_effort(body),
        logprobs=_logprobs(body),
    )
    if others := options.leftover():
        extra["options"] = others
    return with_the_rest(request, body, extra)


def _refuse_other_spellings(body: Fields) -> None:
    """Ollama ignores the case of keys, so `Truncate` would undo the `truncate` that svir sets."""
    for key in body.raw:
        if key not in _KEYS and (usual := str(key).casefold()) in _KEYS:
            raise body.fault(usual, "must be written in lower case")


def _tools(body: Fields, extra: Object) -> list[Tool]:
    tools = []
    for entry in body.objects("tools"):
        if (entry.get("type", str) or "function") == "function":
            tools.append(read_function(entry.object("function"), "parameters"))
            entry.rest()
        else:
            extra.setdefault("tools", []).append(entry.whole().data)
    check_names(body, tools)
    return tools


def _format(body: Fields) -> Any:
    format = body.take("format")
    if isinstance(format, dict):
        return body.build("format", Schema, "response", format)
    if format not in (None, "", "json"):
        raise body.fault("format", 'must be "json" or a JSON Schema')
    return format or None


def _effort(body: Fields) -> Any:
    if isinstance(body.raw.get("think"), bool):
        return "auto" if body.take("think") else "none"
    return body.if_among("think", _LEVELS)


def _logprobs(body: Fields) -> int | None:
    alternatives = body.integer("top_logprobs") or 0
    return alternatives if body.get("logprobs", bool) else None


class _History:
    """Reads the messages, and pairs each tool result with its call.

    Ollama's clients often drop the ids of tool calls. Such a call gets an id that depends only on
    its place, so that it is the same on every turn. A result without an id belongs to the first
    unanswered call of the tool that it names, or else to the first unanswered call.
    """

    def __init__(self) -> None:
        self._made_ids = 0
        # The last answer's calls by their tool's name. All of them are also under None.
        self._calls: defaultdict[str | None, deque[str]] = defaultdict(deque)
        self._answered: set[str] = set()

    def read_message(self, message: Fields) -> Message:
        if (role := message.name("role")) not in _ROLES:  # a model's template may have others
            return Message("user", [message.as_content()])
        text = message.get("content", str)
        parts: list[Part] = [Text(text)] if text else []
        parts += (_image(message, data) for data in message.strings("images"))
        if role == "assistant":
            return Message("assistant", restore(self._answer(message, parts)))
        if role == "tool":
            return Message("tool", [make_result(message, self._id_answered_by(message), parts, "")])
        return make_message(role, parts, message)

    def _answer(self, message: Fields, content: list[Part]) -> list[Part | Carrier]:
        thinking = message.get("thinking", str)
        items: list[Part | Carrier] = [Reasoning(thinking, _SOURCE)] if thinking else []
        items += content
        if calls := message.objects("tool_calls"):
            self._calls, self._answered = defaultdict(deque), set()
        for call in calls:
            items += self._call(call)
        return [*items, opaque] if (opaque := message.opaque()) else items

    def _call(self, call: Fields) -> list[Part | Carrier]:
        id, carrier = split_id(call.get("id", str) or self._make_id())
        call.notes.is_made_up |= bool(carrier)
        call.skip("type")
        function = call.object("function")
        name, arguments = function.short_name("name"), read_arguments(function, "arguments")
        function.skip("index")
        function.rest("function.")
        self._calls[name].append(id)
        self._calls[None].append(id)
        part = ToolCall(id, name, arguments, opaque=call.opaque())
        return [carrier, part] if carrier else [part]

    def _id_answered_by(self, result: Fields) -> str:
        # Before there was `tool_name`, Ollama's examples used `name`.
        tool_name, older_name = result.get("tool_name", str), result.get("name", str)
        id, carrier = split_id(result.get("tool_call_id", str) or "")
        result.notes.is_made_up |= bool(carrier)
        id = id or self._unanswered(tool_name or older_name) or self._unanswered(None)
        self._answered.add(id)
        return id or self._make_id()

    def _unanswered(self, name: str | None) -> str:
        ids = self._calls[name]
        while ids and ids[0] in self._answered:
            ids.popleft()
        return ids[0] if ids else ""

    def _make_id(self) -> str:
        self._made_ids += 1
        return make_call_id("ollama", self._made_ids)


def _image(message: Fields, text: str) -> Image:
    """An image is bare base64, so only its first bytes can tell its type."""
    data = message.build("images", decoded, text)
    return message.build("images", Image.from_bytes, data, media_type=image_type(data, "image/png"))
