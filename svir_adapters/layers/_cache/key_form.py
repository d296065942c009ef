"""The JSON form of a request that the cache's key is a hash of.

Users keep their caches across releases, so this form is frozen: a request must go on having the
form that it had when its answer was stored. It resembles the stored format of release 0.2, from
which it began, but it does not follow `to_dict()` into newer versions.

To add a field, list it in `_ONLY_WHERE_SET`. Requests that do not use it then keep their keys.
"""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from svir_core import (
    Document,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Schema,
    Text,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
)

# For each class: its tag, the fields of every form, and the further fields of the extended form.
# A request has the extended form, throughout, if it sets one of those fields anywhere or has an
# image in an assistant's message.
_FIELDS: dict[type, tuple[str, str, str]] = {
    Request: (
        "request",
        "model messages system tools tool_choice parallel_tool_calls response_format max_tokens "
        "temperature top_p stop seed reasoning_effort logprobs include_usage extra",
        "extra_for",
    ),
    Message: ("message", "role parts", ""),
    Tool: ("tool", "name description parameters strict", "opaque"),
    Schema: ("schema", "name schema strict", "description"),
    Text: ("text", "text opaque", ""),
    Image: ("image", "data path url media_type detail", "opaque"),
    TextFile: ("text_file", "name data path media_type escaped_len", ""),
    Document: ("document", "name data path media_type", "opaque"),
    Reasoning: ("reasoning", "text source opaque", ""),
    ToolCall: ("tool_call", "id name arguments opaque", ""),
    ToolResult: ("tool_result", "call_id content is_error", "attachments opaque"),
    Opaque: ("opaque", "protocol data", ""),
}
_ONLY_WHERE_SET: dict[type, tuple[str, ...]] = {
    Request: ("prompt_cache", "web_search"),
    Document: ("url",),
}


def key_form(request: Request) -> dict[str, Any]:
    """Return the request as JSON. Its attachments must already hold digests as their data."""
    is_extended = any(map(_needs_extended_form, _values_in(request)))
    return {"version": 2 if is_extended else 1, **_form(request, is_extended)}


def _class_of(value: object) -> type | None:
    """Return the class in the table that `value` is an instance of, or None for plain JSON."""
    return next((cls for cls in type(value).__mro__ if cls in _FIELDS), None)


def _values_in(request: Request) -> Iterator[object]:
    yield from (request, request.tool_choice, request.response_format, *request.tools)
    for message in request.messages:
        yield from (message, *message.parts)


def _needs_extended_form(value: object) -> bool:
    if isinstance(value, Message):
        return value.role == "assistant" and any(isinstance(part, Image) for part in value.parts)
    names = _FIELDS[cls][2].split() if (cls := _class_of(value)) else ()
    return any(getattr(value, name) not in (None, (), {}) for name in names)


def _form(value: object, is_extended: bool) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, tuple):
        return [_form(item, is_extended) for item in value]
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if not (cls := _class_of(value)):
        return value
    tag, always, extended = _FIELDS[cls]
    names = f"{always} {extended if is_extended else ''}".split()
    names += (name for name in _ONLY_WHERE_SET.get(cls, ()) if getattr(value, name))
    return {"type": tag, **{name: _form(getattr(value, name), is_extended) for name in names}}
