"""The stored form of requests, messages and completions.

A value is a JSON object with its `type` and every field that its format version has. The outermost
object also has the `version`. svir writes the newest version, and reads all of them.

The tables below define the format: a field that is added to a class is not stored until it is
listed here, under a new version.
"""

import math
from binascii import a2b_base64, b2a_base64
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
    """Return a decorator that registers a class for the stored objects whose `type` is `tag`."""

    def register(cls: type[T]) -> type[T]:
        _CLASSES[tag] = cls
        return cls

    return register


@cache
def _tag_of(kind: type) -> str | None:
    return next((tag for tag, cls in _CLASSES.items() if issubclass(kind, cls)), None)


@cache
def _fields(tag: str, version: int) -> list[str]:
    added = (_ADDED_FIELDS[later].get(tag, "") for later in range(2, version + 1))
    return " ".join([_FIELDS[tag], *added]).split()


def store(value: object) -> dict[str, Any]:
    return {"version": VERSION, **_store(value)}


def _store(value: object) -> Any:
    # An answer with logprobs has millions of values, so the most common kinds are tried first.
    kind: type = type(value)
    if kind is str or value is None:
        return value
    if kind is float:
        return None if value == -math.inf else value
    if isinstance(value, tuple):
        return [*map(_store, value)]
    if isinstance(value, bytes):
        return b2a_base64(value, newline=False).decode()
    if tag := _tag_of(kind):
        stored = {"type": tag}
        for name in _fields(tag, VERSION):
            stored[name] = _store(getattr(value, name))
        return stored
    if isinstance(value, Enum):
        return value.value
    return None if value == -math.inf else thaw(value)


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
    keys, in_base64, may_nest, make = _reading_plan(tag, version)
    if data.keys() != keys:
        raise ValueError(f"a {tag} must have exactly the fields {', '.join(_fields(tag, version))}")
    if data.get("path") is not None and not allow_paths:
        raise ValueError("it names a file to send; pass allow_paths=True if you trust its source")
    fields = dict(data)
    del fields["type"]
    for name in in_base64:
        if fields[name] is not None:
            fields[name] = a2b_base64(fields[name], strict_mode=True)
    for name in may_nest:
        if isinstance(value := fields[name], (list, dict)):
            fields[name] = _load(value, version, allow_paths)
    if fields.get("logprob", 0) is None:
        fields["logprob"] = -math.inf
    return make(**fields)


@cache
def _reading_plan(tag: str, version: int) -> tuple[set[str], list[str], list[str], Any]:
    """Return a stored object's keys, those in base64, those that may hold values, and its maker."""
    names, cls = _fields(tag, version), _CLASSES[tag]
    in_base64 = [name for name in names if (tag, name) in _BASE64]
    may_nest = [name for name in names if (tag, name) not in _BASE64 | _FREE_JSON]
    return {"type", *names}, in_base64, may_nest, getattr(cls, "_from_stored", cls)
