"""Reading the history of a Gemini request."""

from collections import defaultdict, deque
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..._values.jsontext import Object, serialise
from ..._values.media import PDF, is_text
from ..._values.parts import (
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
    make_call_id,
)
from ..._values.request import Message
from ...server._carrier import Carrier, is_carrier, restore
from ...server._fields import Fields
from ...server._pieces import UNNAMED, UNNAMED_PDF, media_or_opaque, read_arguments
from ...server._references import is_public
from .._contents import SIGNATURE
from .._parts import SOURCE, from_base64

_ROLES = ("user", "model", "tool", "function")  # results have come under all but `model`
# What a hosted tool leaves in a history. The model's text follows, so other protocols can skip it.
_TRACES = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")


def read_system(body: Fields) -> list[Message]:
    parts = body.object("systemInstruction").objects("parts")
    # A system message cannot hold an image or a document.
    said = [part.as_content() if _is_media(part) else _user_part(part) for part in parts]
    return [Message("system", said)] if said else []


def read_contents(body: Fields, as_sent: list[Any]) -> list[Message]:
    """Read the history. `as_sent` is the same list in the caller's own spelling."""
    messages: list[Message] = []
    calls, position = _Calls(), 0
    contents = body.objects("contents", needed=True)
    for is_model, run in groupby(contents, _is_answer):
        for span in [[*run]] if is_model else [[content] for content in run]:
            read = [_answer(span, calls)] if is_model else _turn(span[0], calls)
            start, position = position, position + len(span)
            messages += body.notes.add_span(read, as_sent[start:position])
    return messages


def _is_answer(content: Fields) -> bool:
    role = (content.get("role", str) or "user").lower()
    if role not in _ROLES:
        raise content.fault("role", f"must be one of {', '.join(_ROLES)}")
    return role == "model"


def _is_media(part: Fields) -> bool:
    return "inlineData" in part.raw or "fileData" in part.raw


def _turn(content: Fields, calls: "_Calls") -> list[Message]:
    """Read a user's content, which may hold tool results too."""
    parts = content.objects("parts")
    results = [_result(part, calls) for part in parts if "functionResponse" in part.raw]
    said = [_user_part(part) for part in parts if "functionResponse" not in part.raw]
    messages = [Message("tool", results)] if results else []
    return [*messages, Message("user", said or [""])] if said or not results else messages


class _Calls:
    """Gives tool calls the ids that they may lack, and finds the tool call of each result."""

    def __init__(self) -> None:
        self._count = 0
        self._by_name: defaultdict[str, deque[str]] = defaultdict(deque)  # of the last answer
        self._known: set[str] = set()
        self._answered: set[str] = set()  # by results that gave the id

    def begin_answer(self) -> None:
        self._by_name.clear()
        self._answered.clear()

    def add(self, name: str, id: str | None) -> str:
        """Return the tool call's id. A new one depends only on its place, so it never changes."""
        self._count += 1
        id = id or make_call_id(self._count, name)
        self._by_name[name].append(id)
        self._known.add(id)
        return id

    def answer(self, name: str, id: str | None) -> str | None:
        """Without a known id, a result is for the first call of its name that has none yet."""
        if id in self._known:
            self._answered.add(id)
            return id
        waiting = self._by_name[name]
        while waiting and waiting[0] in self._answered:
            waiting.popleft()
        return waiting.popleft() if waiting else None


def _answer(contents: list[Fields], calls: _Calls) -> Message:
    """Read contents as one answer, since Google's SDK keeps each streamed event as a content."""
    calls.begin_answer()
    runs: list[list[Part | Carrier]] = []  # each is one item, or the pieces of a text
    for content in contents:
        items = [item for part in content.objects("parts") for item in _model_part(part, calls)]
        for position, item in enumerate(items):
            if not position and runs and _is_plain(item) and _is_plain(runs[-1][-1]):
                runs[-1].append(item)
            else:
                runs.append([item])
    items = [_joined(run) for run in runs]
    if any(isinstance(item, Carrier) for item in items):  # which has all of the reasoning
        items = [item for item in items if not _is_unsigned_thought(item)]
    return Message("assistant", restore(items))


def _is_plain(item: Part | Carrier) -> bool:
    return isinstance(item, Text) and not item.opaque


def _joined(run: list[Part | Carrier]) -> Part | Carrier:
    if len(run) == 1:
        return run[0]
    return Text("".join(piece.text for piece in run if isinstance(piece, Text)))


def _is_unsigned_thought(item: Part | Carrier) -> bool:
    return isinstance(item, Reasoning) and not (item.opaque and SIGNATURE in item.opaque.data)


def _model_part(part: Fields, calls: _Calls) -> list[Part | Carrier]:
    carriers = [Carrier(part.take(SIGNATURE))] if is_carrier(part.raw.get(SIGNATURE)) else []
    part.notes.is_made_up |= bool(carriers)
    is_thought = part.get("thought", bool)
    if "functionCall" in part.raw:
        return [*carriers, _call(part, calls)]
    if _is_media(part):
        media = part.as_hint("thought") if is_thought else _media(part)
        return [*carriers, media if isinstance(media, Image | Opaque) else part.as_content()]
    if trace := next((key for key in _TRACES if key in part.raw), None):
        return [part.as_hint(trace)]
    if "text" not in part.raw and not part.raw.keys() <= {"thought", SIGNATURE}:
        return [part.as_content()]
    text = part.get("text", str) or ""
    if is_thought:
        return [Reasoning(text, SOURCE, opaque=part.opaque(thought=True)), *carriers]
    opaque = part.opaque()
    return [Text(text, opaque=opaque), *carriers] if text or opaque else [*carriers]


def _call(part: Fields, calls: _Calls) -> ToolCall:
    function = part.object("functionCall")
    name, arguments = function.short_name("name"), read_arguments(function, "args")
    given = function.get("id", str)
    own = function.rest() | ({"id": given} if given else {})
    return ToolCall(calls.add(name, given), name, arguments, opaque=part.opaque(functionCall=own))


def _result(part: Fields, calls: _Calls) -> ToolResult | Opaque:
    function = part.object("functionResponse")
    call_id = calls.answer(function.name("name"), function.get("id", str))
    call_id = call_id or make_call_id(part.path())  # it has no call, which the backend may allow
    attached = [*map(_media, function.objects("parts"))]
    attachments = [each for each in attached if isinstance(each, Image | Document)]
    if len(attachments) < len(attached):
        return part.as_content()

    # The empty values tell the encoder to put these fields back as they were.
    own: Object = {"parts": []} if attachments else {}
    response = function.get("response", dict) or {}
    content = response.get("output", response.get("error"))
    if len(response) != 1 or not isinstance(content, str):
        content, own["response"] = function.build("response", serialise, response), {}
    own |= function.rest()
    return ToolResult(
        call_id,
        content,
        is_error=response.keys() == {"error"},
        attachments=attachments,
        opaque=part.opaque(functionResponse=own) if own else part.opaque(),
    )


def _user_part(part: Fields) -> Part:
    if "text" in part.raw:
        return Text(part.need("text", str), opaque=part.opaque())
    if trace := next((key for key in _TRACES if key in part.raw), None):
        return part.as_hint(trace)
    return _media(part)


def _media(part: Fields) -> Image | Document | Opaque:
    if "fileData" in part.raw:
        return _file(part, part.object("fileData"))
    if "inlineData" not in part.raw:
        return part.as_content()
    blob = part.object("inlineData")
    media_type = (blob.get("mimeType", str) or "").partition(";")[0]
    text, opaque = blob.get("data", str), _rest(part, "inlineData", blob)
    if text is None or not media_type or is_text(media_type):
        return part.as_content()

    def attachment() -> Image | Document:
        data = from_base64(text)
        if media_type.startswith("image/"):
            return Image.from_bytes(data, media_type=media_type, opaque=opaque)
        name = UNNAMED_PDF if media_type == PDF else UNNAMED
        return Document.from_bytes(data, name=name, media_type=media_type, opaque=opaque)

    return media_or_opaque(part, attachment)


def stand_in(part: Opaque) -> list[Part] | None:
    """Implement `ServerRole.stand_in`. Inline data that is text becomes a text file."""
    match part.data:
        case {"thought": True}:
            return []
        case {"inlineData": {"mimeType": str(kind), "data": str(data)}} if is_text(kind):
            with suppress(ValueError):
                text = from_base64(data).decode(errors="replace")
                return [TextFile.from_bytes(text.encode(), name=UNNAMED)]
    return None if part.data.keys().isdisjoint(_TRACES) else []


def _file(part: Fields, file: Fields) -> Image | Document | Opaque:
    uri, media_type = file.get("fileUri", str) or "", file.get("mimeType", str)
    if not is_public(uri) or not media_type:
        return part.as_content()
    opaque = _rest(part, "fileData", file)
    if media_type.startswith("image/"):
        return file.build("fileUri", Image, url=uri, media_type=media_type, opaque=opaque)
    return file.build("fileUri", Document.from_url, uri, media_type=media_type, opaque=opaque)


def _rest(part: Fields, key: str, inner: Fields) -> Opaque | None:
    return part.opaque(**{key: others}) if (others := inner.rest()) else part.opaque()
