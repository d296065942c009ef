"""The pieces of a request that several protocols spell alike."""

from collections.abc import Sequence
from typing import get_args

from .._values.checks import freeze
from .._values.jsontext import Object, serialise
from .._values.parts import (
    PDF,
    Detail,
    Document,
    Image,
    Opaque,
    Part,
    Text,
    TextFile,
    ToolResult,
    split_data_url,
)
from .._values.request import Effort, Message, Request, Schema, Tool, ToolMode
from ._fields import Fields

EFFORTS: Sequence[str] = get_args(Effort)
TOOL_MODES: Sequence[str] = get_args(ToolMode)
NO_PARAMETERS = {"type": "object", "properties": {}}
UNNAMED_PDF = "document.pdf"
UNKNOWN_CONTENT = "is no kind of content that svir knows"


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
    """`prefix` is for the names of the fields that are dropped."""
    schema = fields.build(
        "schema",
        Schema,
        fields.name("name"),
        fields.need("schema", dict),
        strict=fields.get("strict", bool) or False,
        description=fields.get("description", str),
    )
    fields.drop_rest(prefix)
    return schema


def read_arguments(fields: Fields, key: str) -> str:
    """Take a call's arguments that come as an object."""
    return fields.build(key, serialise, fields.get(key, dict) or {})


def read_image_url(fields: Fields, key: str, holder: Fields) -> Image:
    """`holder` is the part, which has the other fields."""
    url = fields.need(key, str)
    has_detail = fields.raw.get("detail") is not None
    detail = fields.choice("detail", get_args(Detail)) if has_detail else None
    return fields.build(key, Image.from_url, url, detail=detail, opaque=holder.opaque())


def read_file(fields: Fields, holder: Fields) -> Document | Opaque:
    """Read OpenAI's `file_data` and `filename`. Only a PDF is at home on other protocols."""
    if (url := fields.get("file_data", str)) is None:
        return holder.as_content()
    if not (inline := split_data_url(url)):
        raise fields.fault("file_data", "must be a data URL in base64")
    if inline[0] != PDF:
        return holder.as_content()
    data, name = fields.base64("file_data", inline[1]), fields.get("filename", str)
    opaque = holder.opaque()
    fields.drop_rest("file.")
    return Document.from_bytes(data, name=name or UNNAMED_PDF, opaque=opaque)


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
    texts = [part for part in parts if isinstance(part, Text)]
    attachments = [part for part in parts if isinstance(part, Image | Document | TextFile)]
    if any(isinstance(part, Opaque) for part in parts):
        return fields.as_content()
    own = dict(own or {})
    for text in texts:
        if text.opaque and "cache_control" in text.opaque.data:
            own["cache_control"] = text.opaque.data["cache_control"]
    content = joint.join(text.text for text in texts)
    opaque = fields.opaque(**own)
    return ToolResult(call_id, content, attachments=attachments, opaque=opaque, is_error=is_error)


def make_message(role: str, parts: Sequence[Part], fields: Fields) -> Message:
    """Make a user's or a system's message. Opaque data without a type holds its other fields."""
    own = {"role": role} if role == "developer" else {}
    others = [opaque] if (opaque := fields.opaque(**own)) else []
    return Message("user" if role == "user" else "system", [*(parts or [Text("")]), *others])


def split_system(messages: list[Message]) -> tuple[str | None, list[Message]]:
    """Return the text of a plain system message that opens the history, and the others."""
    match messages:
        case [Message("system", (Text(text, opaque=None),)), *others]:
            return text, others
    return None, messages


def with_the_rest(request: Request, body: Fields, extra: Object) -> Request:
    """Keep `extra`, and all of the body that has not been taken, for the body's own protocol."""
    if not (extra := extra | body.rest()):
        return request
    return request.replace(extra_for=freeze("extra_for", {body.notes.protocol: extra}))


def refuse_several_answers(body: Fields, key: str = "n") -> None:
    if body.integer(key, least=1) not in (None, 1):
        raise body.fault(key, "must be 1: svir gives one answer")
