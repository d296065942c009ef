"""What every protocol's encoder shares: options, `extra`, attachments and the exact size."""

import json
import os
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from .._values.checks import check, check_number
from .._values.errors import Error
from .._values.jsontext import Object, parse
from .._values.parts import (
    Attachment,
    Opaque,
    Part,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
    make_call_id,
)
from .._values.request import Request, Tool
from .body import Body, FileSpan, needs_files

Layout = list[bytes | Attachment]

LEAN = frozenset({"stream_options", "reasoning_effort"})

_dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode
_ATTRIBUTE = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": " ", "\r": " "})


class BaseEncoder(ABC):
    """Turns requests into bodies.

    `include_usage` applies where a request does not say. `lean` leaves out `reasoning_effort` and
    `stream_options`. With `context_tokens`, a body is refused if its bytes and `max_tokens`
    together are more: a pessimistic guard that needs no tokenizer.
    """

    _protocol: ClassVar[str]
    # For each adjustment that the encoder can make, a pattern for the rejections that call for it.
    _adjustment_table: ClassVar[Mapping[str, str]]
    _appended: ClassVar[tuple[str, ...]] = ("tools",)  # lists that `extra` adds to

    def __init__(
        self, include_usage: bool = False, lean: bool = False, context_tokens: int | None = None
    ) -> None:
        check("include_usage", include_usage, bool)
        check("lean", lean, bool)
        check_number("context_tokens", context_tokens, int | None, least=1)
        self._include_usage = include_usage
        self._adjustments = LEAN if lean else frozenset()
        self._context_tokens = context_tokens

    def encode(self, request: Request) -> Body:
        """Return the body. For attachments that are paths, use `svir_adapters.encode_files`."""
        segments = self._lay_out(request)
        if not all(isinstance(segment, bytes) for segment in segments):
            raise needs_files()
        return self._seal(request, [segment for segment in segments if isinstance(segment, bytes)])

    @abstractmethod
    def _write(self, request: Request, context: "EncodingContext") -> Object:
        """Return the body's fields. Those that are None are left out."""

    # The two halves of `encode`. Between them, svir_adapters measures the files.

    def _lay_out(
        self, request: Request, adjustments: frozenset[str] = frozenset()
    ) -> list[bytes | Attachment]:
        check("request", request, Request)
        _check_tool_choice(request)
        if reserved := request.extra.keys() & {"stream", "n"}:
            raise Error("config", f"svir streams one answer; take `{min(reserved)}` out of extra")
        context = EncodingContext(self._protocol, self._adjustments | adjustments)
        fields = present(self._write(request, context))
        extra = {k: v for k, v in request.extra.items() if k not in context.adjustments}
        for key in self._appended:
            if key in fields and isinstance(extra.get(key), list):
                fields[key] = [*fields[key], *extra.pop(key)]
        fields = _merge(fields, extra) | {"stream": True}
        for key, value in context.defaults.items():
            fields.setdefault(key, value)
        return context.segments(fields)

    def _seal(self, request: Request, segments: Iterable[bytes | FileSpan]) -> Body:
        body = Body(tuple(segments))
        needed = len(body) + (request.max_tokens or 0)
        if self._context_tokens is not None and needed > self._context_tokens:
            raise Error(
                "context_overflow",
                f"the body's bytes and max_tokens are {needed} together, and context_tokens is "
                f"{self._context_tokens}",
                unsent=True,
            )
        return body


def lay_out(
    encoder: BaseEncoder, request: Request, adjustments: frozenset[str] = frozenset()
) -> Layout:
    """The first half of `encode`. Before the second, svir_adapters measures the files."""
    return encoder._lay_out(request, adjustments)


def make_body(encoder: BaseEncoder, request: Request, segments: Iterable[bytes | FileSpan]) -> Body:
    """The second half of `encode`."""
    return encoder._seal(request, segments)


class EncodingContext:
    """The state of one encoding, and the pieces that all protocols write alike."""

    def __init__(self, protocol: str, adjustments: frozenset[str]) -> None:
        self.protocol = protocol
        self.adjustments = adjustments  # what is left out or renamed for a server that refuses it
        self.defaults: Object = {}  # fields that `extra` may override
        self._files: list[Attachment] = []
        self._mark = os.urandom(16).hex()  # stands for a file's content until the JSON is written
        self._ids: dict[str, str] = {}

    def segments(self, fields: Object) -> list[bytes | Attachment]:
        try:
            # Only a surrogate half cannot be encoded, and its escape is the same in JSON.
            data = _dumps(fields).encode(errors="backslashreplace")
        except (ValueError, RecursionError):
            raise self.cannot_carry("a number or a nesting that large") from None
        if not self._files:
            return [data]
        pieces = data.split(self._mark.encode())
        return [self._files[int(piece)] if n % 2 else piece for n, piece in enumerate(pieces)]

    def cannot_carry(self, what: str) -> Error:
        return Error(
            "unsupported",
            f"the {self.protocol} protocol cannot carry {what}; leave it out, or use another "
            "protocol",
        )

    def refuse_options(self, request: Request, *names: str) -> None:
        for name in names:
            if getattr(request, name) not in (None, ()):
                raise self.cannot_carry(f"`{name}`")

    def effort(self, request: Request) -> str | None:
        return None if "reasoning_effort" in self.adjustments else request.reasoning_effort

    def own(self, opaque: Opaque | None) -> Mapping[str, Any]:
        """Return the data that this protocol wants back, which is none for another's."""
        return opaque.data if opaque and opaque.protocol == self.protocol else {}

    def content(
        self, parts: Sequence[Part], text_type: str, attachment: Callable[[Any], Object]
    ) -> str | list[Mapping[str, Any]]:
        """Write the parts of a user or system message: as a string, unless a list is needed."""
        blocks: list[Mapping[str, Any]] = []
        texts = []
        needs_list = False
        for part in parts:
            if isinstance(part, Text | TextFile):
                texts.append(part.text if isinstance(part, Text) else self._text_file(part))
                fields = self.own(part.opaque) if isinstance(part, Text) else {}
                fields = {} if "type" in fields else fields  # the item of an answer, not a block
                if texts[-1]:
                    blocks.append({"type": text_type, "text": texts[-1], **fields})
                    needs_list |= bool(fields)
            elif not isinstance(part, Opaque):
                blocks.append(attachment(part))
            elif data := self.own(part):
                blocks.append(data)
        return blocks if needs_list or len(blocks) > sum(map(bool, texts)) else "\n\n".join(texts)

    def base64(self, attachment: Attachment) -> str:
        if attachment.data is None:
            return self._file(attachment)
        return b64encode(attachment.data).decode()

    def data_url(self, attachment: Attachment) -> str:
        return f"data:{attachment.media_type};base64,{self.base64(attachment)}"

    def call_id(self, call: ToolCall, is_accepted: bool) -> str:
        """Return the call's id, or another where the protocol would refuse it."""
        if is_accepted:
            self._ids[call.id] = call.id
        else:
            self._ids[call.id] = make_call_id(self._ids.get(call.id, call.id))
        return self._ids[call.id]

    def has_called(self, call: ToolCall) -> bool:
        return call.id in self._ids

    def result_id(self, result: ToolResult) -> str:
        return self._ids.get(result.call_id, result.call_id)

    def _file(self, attachment: Attachment) -> str:
        self._files.append(attachment)
        return f"{self._mark}{len(self._files) - 1}{self._mark}"

    def _text_file(self, file: TextFile) -> str:
        text = self._file(file) if file.data is None else file.data.decode()
        return f'<file name="{file.name.translate(_ATTRIBUTE)}">\n{text}\n</file>'


def present(fields: Object) -> Object:
    """Leave out the fields that are None."""
    return {key: value for key, value in fields.items() if value is not None}


def arguments_text(call: ToolCall) -> str:
    """Servers refuse a history whose arguments are not an object, even if the model wrote them."""
    return call.arguments if isinstance(parse(call.arguments), dict) else "{}"


def result_text(result: ToolResult) -> str:
    """Write a result for a protocol that has no flag for failure."""
    return f"Error: {result.content}" if result.is_error else result.content


def _check_tool_choice(request: Request) -> None:
    choice = request.tool_choice
    if choice == "required" and not (request.tools or request.extra.get("tools")):
        raise Error("unsupported", "a tool call is required, but there are no tools; add one")
    if isinstance(choice, Tool) and all(tool.name != choice.name for tool in request.tools):
        raise Error("unsupported", "tool_choice is not among the request's tools; add it to them")


def _merge(fields: Mapping[str, Any], extra: Mapping[str, Any], path: str = "") -> Object:
    merged = dict(fields)
    for key, value in extra.items():
        if key not in merged:
            merged[key] = value
        elif isinstance(value, dict) and isinstance(merged[key], dict):
            merged[key] = _merge(merged[key], value, f"{path}{key}.")
        else:
            raise Error("config", f"extra sets `{path}{key}`, as the request does; set it once")
    return merged
