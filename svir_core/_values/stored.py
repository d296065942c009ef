"""The stored form of requests, messages and completions.

A value is a JSON object with its `type` and every field that its format version has. The outermost
object also has the `version`. svir writes the newest version, and reads all of them.

The tables below define the format: a field that is added to a class is not stored until it is
listed here, under a new version.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from typing import Any, TypeVar

from .checks import thaw

T = TypeVar("T")

VERSION = 3

_FIELDS = {
    "request": "model messages system tools tool_choice parallel_tool_calls response_format "
    "max_tokens temperature top_p stop seed reasoning_effort logprobs include_usage extra",
    "message": "role parts",
    "tool": "name description parameters strict",
    "schema": "name schema strict",
    "text": "text opaque",
    "image": "data path url media_type detail",
    "text_file": "name data path media_type escaped_len",
    "document": "name data path media_type",
    "reasoning": "text source opaque",
    "tool_call": "id name arguments opaque",
    "tool_result": "call_id content is_error",
    "opaque": "protocol data",
    "completion": "finish parts cut_calls usage timing logprobs id model request_id raw_finish "
    "repairs extra",
    "cut_call": "id name arguments",
    "usage": "input output total reasoning cached raw",
    "wire": "protocol body",
    "timing": "first_delta last_delta",
    "token_logprob": "token logprob bytes top",
}
# The fields that each later version added. An older value reads as if they had their defaults.
_ADDED_FIELDS = {
    2: {
        "request": "extra_for",
        "tool": "opaque",
        "schema": "description",
        "image": "opaque",
        "document": "opaque",
        "tool_result": "attachments opaque",
        "usage": "cache_write",
    },
    3: {"request": "prompt_cache web_search", "document": "url", "completion": "adjustments wire"},
}
_FREE_JSON = {
    ("request", "extra"),
    ("request", "extra_for"),
    ("tool", "parameters"),
    ("schema", "schema"),
    ("opaque", "data"),
    ("completion", "extra"),
    ("usage", "raw"),
    ("wire", "body"),
}
_BASE64 = {
    ("image", "data"),
    ("text_file", "data"),
    ("document", "data"),
    ("token_logprob", "bytes"),
}

_CLASSES: dict[str, type] = {}


def stored_as(tag: str) -> Callable[[type[T]], type[T]]:
    """Make the decorated class that of the stored objects whose `type` is `tag`."""

    def register(cls: type[T]) -> type[T]:
        _CLASSES[tag] = cls
        return cls

    return register


def _tag_of(value: object) -> str | None:
    if value is None or isinstance(value, str | int | float | bytes | dict):
        return None
    return next(tag for tag, cls in _CLASSES.items() if isinstance(value, cls))


@cache
def _fields(tag: str, version: int) -> list[str]:
    added = (_ADDED_FIELDS[later].get(tag, "") for later in range(2, version + 1))
    return " ".join([_FIELDS[tag], *added]).split()


def store(value: object) -> dict[str, Any]:
    return {"version": VERSION, **_store(value)}


def _store(value: object) -> Any:
    if isinstance(value, tuple):
        return [_store(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if not (tag := _tag_of(value)):
        return None if value == -math.inf else thaw(value)
    fields = {name: _store(getattr(value, name)) for name in _fields(tag, VERSION)}
    return {"type": tag, **fields}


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
        value = _load({key: data[key] for key in data if key != "version"}, version, allow_paths)
    except (TypeError, ValueError, RecursionError) as damage:
        raise ValueError(f"{what} cannot be read: {damage}") from None
    if not isinstance(value, cls):
        raise ValueError(f"not {what}, but a {type(value).__name__}")
    return value


def _load(data: object, version: int, allow_paths: bool) -> Any:
    if isinstance(data, list):
        return [_load(item, version, allow_paths) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data.get("type")
    if not isinstance(tag, str) or tag not in _FIELDS:
        raise ValueError("a value's type is missing or unknown")
    names = _fields(tag, version)
    if data.keys() != {"type", *names}:
        raise ValueError(f"a {tag} must have exactly the fields {', '.join(names)}")
    if data.get("path") is not None and not allow_paths:
        raise ValueError("it names a file to send; pass allow_paths=True if you trust its source")
    fields = {}
    for name in names:
        value = data[name]
        if (tag, name) in _BASE64 and value is not None:
            value = b64decode(value, validate=True)
        elif name == "logprob" and value is None:
            value = -math.inf
        elif (tag, name) not in _FREE_JSON:
            value = _load(value, version, allow_paths)
        fields[name] = value
    return getattr(_CLASSES[tag], "_from_stored", _CLASSES[tag])(**fields)
