"""Writing a history as Gemini's `contents`."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from .._encoding.context import EncodingContext, arguments_object, attachments_as_parts, only_text
from .._encoding.rules import CALL_IDS
from .._values.jsontext import Object, parse_to_send, present, without
from .._values.media import PDF, type_by_url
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
from .._values.request import Message, Request

SIGNATURE = "thoughtSignature"
CONTINUATION = "continuationToken"
STAND_IN_SIGNATURE = "stand_in_signature"  # the name of an adjustment
# The signature that Google prescribes for a tool call that Gemini did not make.
_STAND_IN = "skip_thought_signature_validator"

_Written = Mapping[str, Any]


class _Call(NamedTuple):
    """What a tool result needs to know of its tool call."""

    number: int  # in the whole history
    fields: Object  # its name, and its id if Gemini gave it one


def write_history(request: Request, context: EncodingContext) -> Object:
    messages = [*request.messages]
    opening = context.count_leading_system(messages)
    system: list[Part] = [Text(request.system)] if request.system else []
    system += (part for message in messages[:opening] for part in message.parts)
    # A paused answer goes on from its token, with the request as it was before that answer.
    token = None
    while len(messages) > opening and (earlier := _continuation(messages[-1], context)):
        token = token or earlier
        messages.pop()

    history = _History(context)
    for kept in context.unchanged:
        history.remember_calls(messages[kept.start : kept.end])
    instruction = history.write_parts(system)
    return {
        "systemInstruction": {"parts": instruction} if instruction else None,
        "contents": context.history(messages, history.contents, opening),
        CONTINUATION: token,
    }


def _continuation(message: Message, context: EncodingContext) -> object:
    """Return the token of a paused answer, or else a false value."""
    last = message.parts[-1] if message.parts else None
    return isinstance(last, Opaque) and context.own(last).get(CONTINUATION)


class _History:
    def __init__(self, context: EncodingContext) -> None:
        self._context = context
        self._calls: dict[str, deque[_Call]] = {}  # by svir's id, which two may share
        self._call_count = 0

    def remember_calls(self, messages: Iterable[Message]) -> None:
        """Note the tool calls in messages that are not written here, since their results may be."""
        for message in messages:
            for call in message.calls:
                self._calls[call.id] = deque()
                self._remember(call, self._context.own(call.opaque).get("functionCall", {}))

    def _remember(self, call: ToolCall, function: _Written) -> None:
        fields = present({"name": call.name, "id": function.get("id")})
        self._calls[call.id].append(_Call(self._call_count, fields))
        self._call_count += 1

    def contents(self, messages: Iterable[Message]) -> list[Object]:
        """Write the messages. An answer's tool calls share one content, and so do their results."""
        contents: list[Object] = []

        def add(role: str, parts: list[_Written]) -> None:
            if role == "model" and contents and contents[-1]["role"] == role:
                contents[-1]["parts"] += parts
            elif parts:  # a content without any is refused
                contents.append({"role": role, "parts": parts})

        for role, group in groupby(messages, attrgetter("role")):
            run = [*group]
            if len(run) == 1 and (text := only_text(run[0])):
                add("model" if role == "assistant" else "user", [{"text": text}])
            elif role == "assistant":
                add("model", self._answer([part for each in run for part in each.parts]))
            elif role == "tool":
                for written in self._results([part for each in run for part in each.parts]):
                    add("user", written)
            else:  # there is no role for a later system message
                for message in run:
                    add("user", self.write_parts(message.parts))
        return contents

    def write_parts(self, parts: Iterable[Part]) -> list[_Written]:
        """Write the parts of a user's or a system's message."""
        written = (self._part(part, self._context.own(opaque_of(part))) for part in parts)
        return list(filter(None, written))

    def _answer(self, parts: Sequence[Part]) -> list[_Written]:
        context = self._context
        calls = [part for part in parts if isinstance(part, ToolCall)]
        is_foreign = not any(context.own(call.opaque) for call in calls)
        needs_signature = is_foreign or STAND_IN_SIGNATURE in context.adjustments
        for call in calls:
            self._calls[call.id] = deque()

        written: list[_Written] = []
        for part in parts:
            echo = context.echo(opaque_of(part))
            if isinstance(part, ToolCall):
                written.append(self._call(part, echo))
                if needs_signature and SIGNATURE not in echo:
                    written[-1] = {**written[-1], SIGNATURE: _STAND_IN}
                needs_signature = is_foreign  # of its own calls, Gemini signs only the first
            elif CONTINUATION not in echo:
                written.append(self._part(part, echo))
        written = list(filter(None, written))
        while written and written[-1].get("thought") and "text" in written[-1]:
            written.pop()  # reasoning that nothing follows does not go back
        return written

    def _part(self, part: Part, own: _Written) -> _Written:
        """Return nothing for a part that is empty, or another protocol's."""
        if isinstance(part, Text) and (part.text or own):
            return self._join({"text": part.text}, own)
        if isinstance(part, Reasoning) and own:
            return self._join({"text": part.text, "thought": True}, own)
        if isinstance(part, TextFile):
            return {"text": self._context.text_file(part)}
        if isinstance(part, Image | Document):
            return self._join(self._media(part), own)
        return own

    def _media(self, part: Image | Document) -> Object:
        context = self._context
        if isinstance(part, Image):
            inline = context.inline_image(part)
        else:
            inline = None if part.url else (part.media_type or "", context.base64(part))
        if inline:
            return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
        usual = type_of_url(part.url or "") if isinstance(part, Image) else PDF
        return {"fileData": {"mimeType": part.media_type or usual, "fileUri": part.url}}

    def _call(self, call: ToolCall, echo: _Written) -> Object:
        function = {"name": call.name, "args": arguments_object(call)}
        written = self._join({"functionCall": function}, echo)
        if CALL_IDS in self._context.adjustments:
            function.pop("id", None)
        self._remember(call, function)
        return written

    def _results(self, parts: Sequence[Part]) -> tuple[list[_Written], list[_Written]]:
        """Return the results, and what is attached to them."""
        results = [(self._call_of(part), part) for part in parts if isinstance(part, ToolResult)]
        # Without ids, only its place tells which call a result is for.
        results.sort(key=lambda pair: pair[0].number)
        written: list[_Written] = []
        attached: list[Part] = []
        for call, result in results:
            own = self._context.own(result.opaque)
            response = self._join({"functionResponse": {**call.fields}}, own)
            function = response["functionResponse"]
            function["response"] = _response(result, is_json="response" in function)
            if "parts" in function:  # which only the newer models take
                function["parts"] = [*function["parts"], *self.write_parts(result.attachments)]
            elif result.attachments:
                attached += attachments_as_parts(result, f"{result.call_id} ({function['name']})")
            written.append(response)
        if len(results) < len(parts):
            written += self.write_parts(part for part in parts if isinstance(part, Opaque))
        return written, self.write_parts(attached) if attached else []

    def _call_of(self, result: ToolResult) -> _Call:
        calls = self._calls.get(result.call_id)
        if not calls:
            raise self._context.cannot_carry("a result whose call is not in the history")
        return calls.popleft() if len(calls) > 1 else calls[0]

    def _join(self, fields: Object, own: _Written) -> Object:
        """Add opaque data, also inside the object that holds the part's content."""
        if not own:
            return fields
        for key, inner in fields.items():
            if type(inner) is dict and isinstance(own.get(key), dict):
                self._context.join(inner, own[key])
                own = without(own, (key,))
        return self._context.join(fields, own)


def _response(result: ToolResult, is_json: bool) -> Object:
    """Send a result as a string unless it came as JSON, since Gemini refuses keys like `$ref`."""
    if is_json and isinstance(whole := parse_to_send(result.content), dict):
        return whole
    return {"error" if result.is_error else "output": result.content}


def type_of_url(url: str) -> str:
    """Guess an image's type from its URL, since Gemini requires one. JPEG is the likeliest."""
    media_type = type_by_url(url) or ""
    return media_type if media_type.startswith("image/") else "image/jpeg"
