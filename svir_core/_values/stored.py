"""The stored form of requests, messages and completions.

A value is an object with its `type` and every field that its format version has. The outermost
also has the `version`, which is the lowest that holds all of it, so that an older svir reads
whatever uses nothing new. The tables below are the format: a field that is added to a class is
not stored until it is listed here, under a new version.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, TypeVar

from .checks import thaw
from .repairs import REPAIRS_OF_VERSION_2, Repair

T = TypeVar("T")

VERSION = 2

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
    "timing": "first_delta last_delta",
    "token_logprob": "token logprob bytes top",
}
# Version 1 reads as if each of these had its default.
_FIELDS_OF_VERSION_2 = {
    "request": "extra_for",
    "tool": "opaque",
    "schema": "description",
    "image": "opaque",
    "document": "opaque",
    "tool_result": "attachments opaque",
    "usage": "cache_write",
}
_FREE_JSON = {
    ("request", "extra"),
    ("request", "extra_for"),
    ("tool", "parameters"),
    ("schema", "schema"),
    ("opaque", "data"),
    ("completion", "extra"),
    ("usage", "raw"),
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


def _fields(tag: str, version: int) -> list[str]:
    newer = _FIELDS_OF_VERSION_2.get(tag, "") if version >= 2 else ""
    return f"{_FIELDS[tag]} {newer}".split()


def store(value: object) -> dict[str, Any]:
    version = 2 if _needs_version_2(value) else 1
    return {"version": version, **_store(value, version)}


def _needs_version_2(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_needs_version_2, value))
    if not (tag := _tag_of(value)):
        return isinstance(value, Repair) and value in REPAIRS_OF_VERSION_2
    is_answer = tag == "completion" or (tag == "message" and value.role == "assistant")
    if is_answer and "image" in map(_tag_of, value.parts):
        return True
    newer = _FIELDS_OF_VERSION_2.get(tag, "").split()
    if any(getattr(value, name) not in (None, (), {}) for name in newer):
        return True
    return any(_needs_version_2(getattr(value, name)) for name in _fields(tag, 1))


def _store(value: object, version: int) -> Any:
    if isinstance(value, tuple):
        return [_store(item, version) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if not (tag := _tag_of(value)):
        return None if value == -math.inf else thaw(value)
    fields = {name: _store(getattr(value, name), version) for name in _fields(tag, version)}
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
    return _CLASSES[tag](**fields)
