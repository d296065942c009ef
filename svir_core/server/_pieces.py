"""The pieces of a request that several protocols spell alike."""

import math
from base64 import b64decode
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

from .._encoding.options import EFFORT_LEVELS, plain_options
from .._values.jsontext import Object, is_blank, serialise
from .._values.media import PDF, split_data_url, type_by_name
from .._values.parts import (
    Attachment,
    Detail,
    Document,
    Image,
    Opaque,
    Part,
    Text,
    ToolResult,
)
from .._values.request import Message, Request, Schema, Tool, ToolMode
from ._fields import Fields

T = TypeVar("T")

EFFORTS: Sequence[str] = EFFORT_LEVELS
TOOL_MODES: Sequence[str] = get_args(ToolMode)
NO_PARAMETERS = {"type": "object", "properties": {}}
UNNAMED, UNNAMED_PDF = "document", "document.pdf"


def read_options(fields: Fields) -> Object:
    """Take the options that are plain values in the table, as arguments for `Request`."""
    options: Object = {}
    for key, option in plain_options(fields.notes.protocol):
        if key not in fields.raw:
            continue
        if option.kind == "strings":
            is_single = isinstance(fields.raw.get(key), str)
            options[option.name] = [fields.take(key)] if is_single else fields.strings(key)
        elif option.kind == "count":
            options[option.name] = read_limit(fields, key)
        elif option.kind == "integer":
            options[option.name] = fields.integer(key, -math.inf)
        else:
            options[option.name] = fields.number(key, 1 if option.kind == "fraction" else 1e9)
    return options


def read_limit(fields: Fields, key: str) -> int | None:
    """Take a limit on tokens. Some servers read 0 or -1 as no limit, so only they get those."""
    limit = fields.integer(key, least=-1)
    if limit is not None and limit < 1:
        fields.notes.hints.append(fields.path(key))
        return None
    return limit


def read_function(fields: Fields, schema_key: str) -> Tool:
    name, description = fields.name("name"), fields.get("description", str) or ""
    schema, strict = fields.get(schema_key, dict), fields.get("strict", bool) or False
    schema = NO_PARAMETERS if schema is None else schema
    opaque = fields.opaque()
    return fields.build(schema_key, Tool, name, description, schema, strict=strict, opaque=opaque)


def check_names(body: Fields, tools: Sequence[Tool]) -> None:
    if len({tool.name for tool in tools}) < len(tools):
        raise body.fault("tools", "has two tools of the same name")


def tool_named(name: object, tools: Sequence[Tool]) -> Tool | None:
    return next((tool for tool in tools if tool.name == name), None)


def read_schema(fields: Fields, prefix: str) -> Schema:
    """Read a response format's schema. `prefix` goes before the name of each dropped field."""
    schema = fields.build(
        "schema",
        Schema,
        fields.name("name"),
        fields.get("schema", dict) or {},
        strict=fields.get("strict", bool) or False,
        description=fields.get("description", str),
    )
    fields.rest(prefix)
    return schema


def read_arguments(fields: Fields, key: str) -> str:
    """Take a tool call's arguments that come as an object."""
    return fields.build(key, serialise, fields.get(key, dict) or {})


def media_or_opaque(part: Fields, make: Callable[[], T]) -> T | Opaque:
    """Make an image or a document, or else keep its part as content that svir does not read.

    Servers differ on the URLs, media types and base64 that they accept. So a backend of the
    caller's protocol is left to judge a part that svir's values refuse.
    """
    try:
        return make()
    except ValueError:
        return part.as_content()


def decoded(text: str) -> bytes:
    """Decode base64, which some libraries break into lines. Raises `ValueError`."""
    return b64decode(text.replace("\n", "").replace("\r", ""), validate=True)


def read_image_url(fields: Fields, key: str, holder: Fields) -> Image | Opaque:
    """Read an image by its URL. `holder` is the part, which has the other fields."""
    url, detail = fields.get(key, str) or "", fields.if_among("detail", get_args(Detail))
    opaque = holder.opaque()
    return media_or_opaque(holder, lambda: Image.from_url(url, detail=detail, opaque=opaque))


def read_file(fields: Fields, holder: Fields) -> Document | Opaque:
    """Read OpenAI's file. `holder` is the part, which has the other fields."""
    name, url = fields.get("filename", str), fields.get("file_url", str)
    if (data_url := fields.get("file_data", str)) is not None:
        media_type, text = split_data_url(data_url) or (None, data_url)
        title, opaque = name or (UNNAMED_PDF if media_type == PDF else UNNAMED), holder.opaque()
        document = media_or_opaque(
            holder,
            lambda: Document.from_bytes(
                decoded(text), name=title, media_type=media_type, opaque=opaque
            ),
        )
    elif url and is_web_url(url):
        document = Document.from_url(url, name=name, opaque=holder.opaque())
    else:
        return holder.as_content()
    fields.rest("file.")
    return document


def read_audio(part: Fields) -> Document | Opaque:
    """Read OpenAI's `input_audio`."""
    audio = part.object("input_audio")
    name = f"audio.{audio.get('format', str)}"
    if not (media_type := type_by_name(name)) or not (text := audio.get("data", str)):
        return part.as_content()
    opaque = part.opaque()
    return media_or_opaque(
        part,
        lambda: Document.from_bytes(decoded(text), name=name, media_type=media_type, opaque=opaque),
    )


def is_web_url(text: str) -> bool:
    return text[:8].lower().startswith(("https:", "http:"))


def make_result(
    fields: Fields,
    call_id: str,
    parts: Sequence[Part],
    joint: str,
    *,
    is_error: bool = False,
    own: Object | None = None,
) -> ToolResult | Opaque:
    """Make a result of the parts of its content. A mark for the cache moves up to the result.

    `joint` goes between the texts, and `own` has more fields for the result's opaque data.
    """
    texts: list[str] = []
    attachments: list[Any] = []
    own = dict(own or {})
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
            if part.opaque and "cache_control" in part.opaque.data:
                own["cache_control"] = part.opaque.data["cache_control"]
        elif isinstance(part, Opaque):
            return fields.as_content()
        elif isinstance(part, Attachment):
            attachments.append(part)
    content, opaque = joint.join(texts), fields.opaque(**own)
    return ToolResult(
        call_id, content, attachments=(*attachments,), opaque=opaque, is_error=is_error
    )


def make_message(role: str, parts: Sequence[Part], fields: Fields) -> Message:
    """Make a user's or a system's message. Opaque data without a type holds its other fields."""
    own = {"role": role} if role == "developer" else {}
    # With a `type`, these fields would be taken for a block of content.
    own |= {
        key: value
        for key, value in fields.rest().items()
        if key not in ("type", "tool_call_id") and not is_blank(value)
    }
    others = [Opaque(fields.notes.protocol, own)] if own else []
    return Message("user" if role == "user" else "system", [*(parts or [Text("")]), *others])


def read_history(
    body: Fields,
    items: list[Any],
    read: Callable[[Fields], Message],
    read_usual: Callable[[Any], Message | None] = lambda item: None,
) -> list[Message]:
    """Read a history that has one message for each item, as chat's and Ollama's have.

    An item goes to `read` only if `read_usual` returns None for it. A run of tool results is one
    span, because their attachments must follow the last of them.
    """
    notes, messages, start = body.notes, [], 0
    for end, item in enumerate(items, 1):
        if not (message := notes.read_usual(item, read_usual)):
            message = read(Fields(item, notes, body, f"messages[{end - 1}]"))
        messages.append(message)
        if not (_is_result(item) and end < len(items) and _is_result(items[end])):
            notes.add_span(messages[start:end], items[start:end])
            start = end
    return messages


def _is_result(item: object) -> bool:
    return isinstance(item, dict) and item.get("role") == "tool"


def split_system(messages: list[Message]) -> tuple[str | None, list[Message]]:
    """Return the text of a plain system message that opens the history, and the others."""
    match messages:
        case [Message("system", (Text(text, opaque=None),)), *others]:
            return text, others
    return None, messages


def with_the_rest(request: Request, body: Fields, extra: Object) -> Request:
    """Keep `extra`, and all of the body that has not been taken, for the body's own protocol."""
    if not (extra := extra | body.leftover()):
        return request
    return request.replace(extra_for={body.notes.protocol: extra})


def refuse_several_answers(body: Fields, key: str = "n") -> None:
    if body.integer(key, least=1) not in (None, 1):
        raise body.fault(key, "must be 1: svir gives one answer")
