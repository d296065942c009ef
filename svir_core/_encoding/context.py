"""The state of one encoding, and the pieces that all protocols write alike."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from .._values.errors import Error
from .._values.jsontext import Object, compact, get_path, parse, parse_to_send
from .._values.media import image_type, split_data_url
from .._values.parts import (
    Attachment,
    Document,
    Image,
    Opaque,
    Part,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
    opaque_of,
)
from .._values.request import Message, Request
from .body import ImageBytes
from .call_ids import CallIds
from .options import OPTIONS, plain_options
from .relay import Unchanged
from .rules import CALL_IDS, ECHOED_FIELD, REASONING_EFFORT, THINKING, without_fields

# A body whose files are not measured yet.
Layout: TypeAlias = list[bytes | Attachment]

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_ATTRIBUTE = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": " ", "\r": " "})


class EncodingContext:
    def __init__(
        self,
        protocol: str,
        adjustments: frozenset[str],
        extra: Mapping[str, Any],
        include_usage: bool,
        *,
        is_bare: bool = False,
    ) -> None:
        self.protocol = protocol
        self.adjustments = adjustments  # what is changed for a server that rejects the plain body
        self.extra = extra  # only to be read: the encoder merges it in afterwards
        self.client_extra: Mapping[str, Any] = {}  # likewise, and under all of the request's own
        self.include_usage = include_usage  # where the request does not say
        self.defaults: Object = {}  # fields that `extra` may override
        # True while writing only what the caller said, without what svir adds. See `relay`.
        self.is_bare = is_bare
        self.unchanged: Sequence[Unchanged] = ()  # the messages that go as the caller's own JSON
        self.keeps_blocks = False  # whether a message's texts stay apart, and are not joined
        self._gaps: Layout = []

    def lay_out(self, fields: Object, to_json: Callable[[Any], bytes] | None = None) -> Layout:
        """Write the JSON, and cut it at the attachments. `to_json` is that of the `Origin`."""
        try:
            data = _to_bytes(fields, to_json)
        except (ValueError, RecursionError):
            raise self.cannot_carry("a number or a nesting that large") from None
        if not self._gaps:
            return [data]
        pieces = data.split(self._mark.encode())
        return [self._gaps[int(piece)] if n % 2 else piece for n, piece in enumerate(pieces)]

    def cannot_carry(self, what: str, param: str | None = None) -> Error:
        return Error(
            "unsupported",
            f"the {self.protocol} protocol cannot carry {what}; leave it out, or use another "
            "protocol",
            param=param,
            unsent=True,
        )

    def options(self, request: Request) -> Object:
        """Write the options that are plain values, each under the last key of its path."""
        return {
            key: value
            for key, option in plain_options(self.protocol)
            if (value := getattr(request, option.name)) != ()
        }

    # The history.

    def count_leading_system(self, messages: Sequence[Message]) -> int:
        """Count the system messages that open a history, for a protocol that has those apart."""
        end = self.unchanged[0].start if self.unchanged else len(messages)
        return next((n for n in range(end) if messages[n].role != "system"), end)

    def history(
        self,
        messages: Sequence[Message],
        write: Callable[[Sequence[Message]], Iterable[Any]],
        start: int = 0,
    ) -> list[Any]:
        """Write `messages[start:]` with `write`, except those that go as the caller's own JSON."""
        items: list[Any] = []
        for kept in self.unchanged:
            if start < kept.start:
                items += write(messages[start : kept.start])
            items += kept.items
            start = kept.end
        return [*items, *write(messages[start:])]

    # Adjustments.

    def effort(self, request: Request) -> str | None:
        """Return the level of effort to send, if there is one."""
        if request.reasoning_effort in (None, "auto") or REASONING_EFFORT in self.adjustments:
            return None
        is_in_extra = get_path(self.extra, OPTIONS[REASONING_EFFORT].paths[self.protocol])
        return None if is_in_extra else request.reasoning_effort

    def asks_for_thinking(self, request: Request) -> bool:
        """Say whether to add what turns thinking on or off, and asks for its text."""
        return request.reasoning_effort is not None and THINKING not in self.adjustments

    def lacks_search_tool(self, request: Request) -> bool:
        """Say whether the server's search is wanted, and `extra` does not already declare it."""
        return bool(request.web_search) and not any(
            map(is_search_tool, self.extra.get("tools", ()))
        )

    def adjusted_fields(self, rule: str) -> list[str]:
        """Return the fields that a rule with `fields` is in force for."""
        if not self.adjustments:
            return []
        pairs = (adjustment.partition(":") for adjustment in self.adjustments)
        return sorted(field for name, _, field in pairs if name == rule)

    @cached_property
    def call_ids(self) -> CallIds:
        return CallIds(rewrite_all=CALL_IDS in self.adjustments)

    # Opaque data.

    def own(self, opaque: Opaque | None) -> Mapping[str, Any]:
        """Return the opaque data if it is for this protocol, and otherwise an empty object."""
        return opaque.data if opaque and opaque.protocol == self.protocol else {}

    def echo(self, opaque: Opaque | None) -> Mapping[str, Any]:
        """Like `own`, for what a server sent: without the fields that this one rejects."""
        data = self.own(opaque) if opaque else {}
        if data and self.adjustments and (rejected := self.adjusted_fields(ECHOED_FIELD)):
            return without_fields(data, rejected)
        return data

    def join(self, fields: Object, opaque_data: Mapping[str, Any]) -> Object:
        """Add opaque data to what was written for a part. It may not replace any of that."""
        for key, value in opaque_data.items():
            if fields.setdefault(key, value) != value:
                raise Error(
                    "config", f"opaque data sets `{key}`, as svir does; take it out", unsent=True
                )
        return fields

    # Content.

    def content(
        self, parts: Sequence[Part], text_type: str, attachment: Callable[[Any], Object]
    ) -> str | list[Mapping[str, Any]]:
        """Write what a user, a system or a tool says: as a string, unless a list is needed."""
        blocks: list[Mapping[str, Any]] = []
        texts = []
        needs_list = False
        for part in parts:
            if isinstance(part, Text | TextFile):
                texts.append(part.text if isinstance(part, Text) else self.text_file(part))
                fields = self.own(part.opaque) if isinstance(part, Text) else {}
                fields = {} if "type" in fields else fields  # the item of an answer, not a block
                if texts[-1]:
                    blocks.append(self.join({"type": text_type, "text": texts[-1]}, fields))
                    needs_list |= bool(fields)
            elif not isinstance(part, Opaque):
                blocks.append(self.join(attachment(as_shown(part)), self.own(opaque_of(part))))
                needs_list = True
            elif "type" in (data := self.own(part)):
                blocks.append(data)
                needs_list = True
        needs_list |= self.keeps_blocks and len(blocks) > 1
        return blocks if needs_list else "\n\n".join(texts)

    def message(self, role: str, content: object, parts: Sequence[Part]) -> Object:
        """Write a message. An `Opaque` part without a type holds further fields for it."""
        written = {"role": role, "content": content}
        for part in parts:
            if isinstance(part, Opaque) and "type" not in part.data:
                written |= self.own(part)
        return written

    def text_file(self, file: TextFile) -> str:
        text = self._gap_for(file) if file.data is None else file.data.decode()
        return f'<file name="{file.name.translate(_ATTRIBUTE)}">\n{text}\n</file>'

    def plain_text(self, document: Document) -> str:
        """Write a document whose type is some kind of text."""
        if document.data is None:
            return self._gap_for(
                TextFile(name=document.name, path=document.path, media_type="text/plain")
            )
        try:
            return document.data.decode()
        except UnicodeDecodeError:
            raise self.cannot_carry("a Document of text that is not UTF-8") from None

    def openai_file(self, document: Document) -> tuple[str, Object]:
        """Return "input_audio" or "file" with its fields, which both OpenAI protocols share."""
        media_type = document.media_type or ""
        if media_type in _AUDIO_FORMATS and not document.url:
            return "input_audio", {
                "data": self.base64(document),
                "format": _AUDIO_FORMATS[media_type],
            }
        if media_type.startswith(("audio/", "video/")):
            raise self.cannot_carry(f"a Document of the type {media_type}")
        if document.url:
            return "file", {"file_url": document.url}
        return "file", {"filename": document.name, "file_data": self.data_url(document)}

    def base64(self, attachment: Attachment) -> str:
        if attachment.data is None:
            return self._gap_for(attachment)
        data = b64encode(attachment.data)
        return self._gap_for(ImageBytes(data)) if isinstance(attachment, Image) else data.decode()

    def data_url(self, attachment: Attachment) -> str:
        return f"data:{attachment.media_type};base64,{self.base64(attachment)}"

    def image_url(self, image: Image) -> str:
        return self.image_text(_with_true_type(image.url)) if image.url else self.data_url(image)

    def inline_image(self, image: Image) -> tuple[str, str] | None:
        """Return an image's media type and its base64, or None if the server must fetch it."""
        if image.detail not in (None, "auto"):
            raise self.cannot_carry("an Image's `detail`")
        if image.url is None:
            return image.media_type or "", self.base64(image)
        if inline := split_data_url(_with_true_type(image.url)):
            return inline[0], self.image_text(inline[1])
        if image.url[:5].lower() == "data:":
            raise self.cannot_carry("an Image's data URL that is not in base64")
        return None

    def image_text(self, text: str) -> str:
        """Write a string that is an image already, such as a data URL."""
        return self._gap_for(ImageBytes(_to_bytes(text)[1:-1]))

    def _gap_for(self, content: bytes | Attachment) -> str:
        """Return a text that stands for `content` until the JSON is written."""
        self._gaps.append(content)
        return f"{self._mark}{len(self._gaps) - 1}{self._mark}"

    @cached_property
    def _mark(self) -> str:
        return os.urandom(16).hex()  # so that no text of a request can hold it


def as_shown(part: Any) -> Any:
    """A document that turns out to be an image is sent as one."""
    if isinstance(part, Document) and (part.media_type or "").startswith("image/"):
        return Image(data=part.data, path=part.path, url=part.url, media_type=part.media_type)
    return part


def _with_true_type(url: str) -> str:
    """Correct the label of a data URL by the first bytes of the image."""
    with suppress(ValueError):
        if (inline := split_data_url(url[:200])) and (
            true := image_type(b64decode(inline[1][:24]), inline[0])
        ) != inline[0]:
            return f"data:{true};base64,{url.partition(',')[2]}"
    return url


def is_search_tool(declaration: object) -> bool:
    """Say whether a hosted tool of any protocol is the server's search of the web."""
    return isinstance(declaration, dict) and (
        str(declaration.get("type")).startswith("web_search")
        or not declaration.keys().isdisjoint(
            ("googleSearch", "googleSearchRetrieval", "google_search")
        )
    )


def _to_bytes(value: object, quickly: Callable[[Any], bytes] | None = None) -> bytes:
    if quickly:
        with suppress(TypeError):
            return quickly(value)
    # Only a surrogate half cannot be encoded, and its escape is the same in JSON.
    return compact(value).encode(errors="backslashreplace")


def only_text(message: Message) -> str | None:
    """Return the text of a message that has nothing else. Most are such, and quick to write."""
    if len(message.parts) == 1 and type(part := message.parts[0]) is Text and not part.opaque:
        return part.text
    return None


def arguments_text(call: ToolCall) -> str:
    """Servers reject a history whose arguments are not an object, even if the model wrote them."""
    return call.arguments if isinstance(parse(call.arguments), dict) else "{}"


def arguments_object(call: ToolCall) -> Object:
    """Like `arguments_text`, for a protocol that wants them parsed."""
    return arguments if isinstance(arguments := parse_to_send(call.arguments), dict) else {}


def result_text(result: ToolResult) -> str:
    """Write a result for a protocol that has no flag for failure."""
    return f"Error: {result.content}" if result.is_error else result.content


def attachments_as_parts(result: ToolResult, call_id: str) -> list[Part]:
    """Return what a user message says for a result, where results hold only text."""
    if not result.attachments:
        return []
    return [Text(f"Attached to the result of the call {call_id}:"), *result.attachments]
