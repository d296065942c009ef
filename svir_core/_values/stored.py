"""The stored form of requests, messages and completions.

A value is an object with its `type` and every one of its fields; the outermost also has the
`version`. The field lists below are the format: a field added to a class is not stored until it
is listed here, under a new version with a migration from the old.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar

from .answer import Completion, Timing, TokenLogprob, Usage
from .checks import thaw
from .errors import CutCall
from .parts import Document, Image, Opaque, Reasoning, Text, TextFile, ToolCall, ToolResult
from .request import Message, Request, Schema, Tool

T = TypeVar("T")

VERSION = 1

_FORMAT: dict[str, tuple[type, str]] = {
    "request": (
        Request,
        "model messages system tools tool_choice parallel_tool_calls response_format max_tokens "
        "temperature top_p stop seed reasoning_effort logprobs include_usage extra",
    ),
    "message": (Message, "role parts"),
    "tool": (Tool, "name description parameters strict"),
    "schema": (Schema, "name schema strict"),
    "text": (Text, "text opaque"),
    "image": (Image, "data path url media_type detail"),
    "text_file": (TextFile, "name data path media_type escaped_len"),
    "document": (Document, "name data path media_type"),
    "reasoning": (Reasoning, "text source opaque"),
    "tool_call": (ToolCall, "id name arguments opaque"),
    "tool_result": (ToolResult, "call_id content is_error"),
    "opaque": (Opaque, "protocol data"),
    "completion": (
        Completion,
        "finish parts cut_calls usage timing logprobs id model request_id raw_finish repairs extra",
    ),
    "cut_call": (CutCall, "id name arguments"),
    "usage": (Usage, "input output total reasoning cached raw"),
    "timing": (Timing, "first_delta last_delta"),
    "token_logprob": (TokenLogprob, "token logprob bytes top"),
}
_FREE_JSON = {
    (Request, "extra"),
    (Tool, "parameters"),
    (Schema, "schema"),
    (Opaque, "data"),
    (Completion, "extra"),
    (Usage, "raw"),
}
_BASE64 = {(Image, "data"), (TextFile, "data"), (Document, "data"), (TokenLogprob, "bytes")}


def store(value: Request | Message | Completion) -> dict[str, Any]:
    return {"version": VERSION, **_store(value)}


def _store(value: object) -> Any:
    if isinstance(value, tuple):
        return [_store(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if value is None or isinstance(value, str | int | float | dict):
        return None if value == -math.inf else thaw(value)
    tag, names = next((t, names) for t, (cls, names) in _FORMAT.items() if isinstance(value, cls))
    return {"type": tag, **{name: _store(getattr(value, name)) for name in names.split()}}


def load(cls: type[T], data: Mapping[str, Any], allow_paths: bool) -> T:
    what = f"a stored {cls.__name__}"
    if not isinstance(data, Mapping):
        raise ValueError(f"not {what}: it is a {type(data).__name__}, and to_dict() gives a dict")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"not {what}: it has no format version, as to_dict() writes")
    if version > VERSION:
        raise ValueError(
            f"{what} has the format version {version}, and this svir reads up to {VERSION}; "
            "upgrade svir"
        )
    try:
        value = _load({key: data[key] for key in data if key != "version"}, allow_paths)
    except (TypeError, ValueError, RecursionError) as damage:
        raise ValueError(f"{what} cannot be read: {damage}") from None
    if not isinstance(value, cls):
        raise ValueError(f"not {what}, but a {type(value).__name__}")
    return value


def _load(data: object, allow_paths: bool) -> Any:
    if isinstance(data, list):
        return [_load(item, allow_paths) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data.get("type")
    if not isinstance(tag, str) or tag not in _FORMAT:
        raise ValueError("a value's type is missing or unknown")
    cls, names = _FORMAT[tag]
    if data.keys() != {"type", *names.split()}:
        raise ValueError(f"a {tag} must have exactly the fields {names.replace(' ', ', ')}")
    if data.get("path") is not None and not allow_paths:
        raise ValueError("it names a file to send; pass allow_paths=True if you trust its source")
    fields = {}
    for name in names.split():
        value = data[name]
        if (cls, name) in _BASE64 and value is not None:
            value = b64decode(value, validate=True)
        elif name == "logprob" and value is None:
            value = -math.inf
        elif (cls, name) not in _FREE_JSON:
            value = _load(value, allow_paths)
        fields[name] = value
    return cls(**fields)
