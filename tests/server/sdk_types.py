"""Request bodies that between them have every member of the official SDKs' request types.

Each body is the smallest valid one, with one member added or varied.
"""

import enum
import re
import typing
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import NamedTuple, Required, get_args, get_origin

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as Beta
from anthropic.types.message_create_params import MessageCreateParamsStreaming as Stable
from google.genai import types as google
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Chat
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Responses
from pydantic import BaseModel
from pydantic.alias_generators import to_camel
from typing_extensions import get_type_hints, is_typeddict

PNG = "iVBORw0KGgoAAAANSUhEUg=="
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
# Values for the members whose type allows more than their meaning does.
VALUES = {
    "url": "https://files.test/a.png",
    "image_url": "https://files.test/a.png",
    "file_url": "https://files.test/a.pdf",
    "file_uri": "https://files.test/a.png",
    "file_data": "data:application/pdf;base64,JVBERi0x",
    "data": PNG,
    "mime_type": "image/png",
    "response_mime_type": "application/json",
    "arguments": "{}",
    "role": "user",
    "name": "f",
    "n": 1,
    "candidate_count": 1,
}
FUNCTIONS = {
    "chat": {"type": "function", "function": {"name": "f"}},
    "messages": {"name": "f", "input_schema": SCHEMA},
    "responses": {"type": "function", "name": "f"},
    "gemini": {"functionDeclarations": [{"name": "f"}]},
}
HI = {"role": "user", "content": "Hi"}
SMALLEST = {
    "chat": {"model": "m", "messages": [HI]},
    "messages": {"model": "m", "max_tokens": 9000, "messages": [HI]},
    "responses": {"model": "m", "input": [HI]},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
}
_NOT_IN_THE_BODY = (
    *("model", "betas", "user_profile_id", "workspace_id", "http_options"),
    *("should_return_http_response", "automatic_function_calling", "automatic_continuation"),
)
# Google's SDK has these in its config, and sends them beside `generationConfig`.
_BESIDE_THE_CONFIG = (
    *("safety_settings", "tool_config", "labels", "cached_content", "model_armor_config"),
    *("service_tier", "continuation_token", "store", "cache_control"),
)


class Sample(NamedTuple):
    """`trail` has the names that lead to the member, and the type of each object on the way."""

    trail: str
    body: dict
    without: dict  # the same body without the member, or with its first value if it is required


@cache
def _members(kind):
    """Return the type of each member of a class, and the names of those that it requires."""
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        return hints, [name for name, hint in hints.items() if get_origin(hint) is Required]
    hints = {name: field.annotation for name, field in kind.model_fields.items()}
    if kind.__module__ != google.__name__:
        return hints, [name for name, field in kind.model_fields.items() if field.is_required()]
    # Google's classes call everything optional, though its servers do not.
    needed = ("name", "data", "mime_type", "file_uri") if kind is not google.Schema else ()
    return hints, [name for name in needed if name in hints]


def _values(kind, name, spell, open_classes):
    """Yield, for each member of a type, a trail and a value with and without that member.

    The first value is the smallest. If the value itself is the member, it has `...` for without.
    """
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Required, typing.Annotated):
        yield from _values(options[0], name, spell, open_classes)
    elif origin in (typing.Union, UnionType):
        for option in sorted(options, key=lambda option: option is NoneType):
            yield from _values(option, name, spell, open_classes)
    elif origin is typing.Literal:
        yield from (("", word, ...) for word in options[: 1 if name == "model" else 8])
    elif is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, BaseModel)):
        yield from _objects(kind, spell, open_classes)
    elif origin and issubclass(origin, Mapping):
        yield "", SCHEMA if re.search("schema|parameters", name) else _mapping(options[1]), ...
    elif origin and (issubclass(origin, Iterable) or "Sequence" in origin.__name__):
        for trail, item, without in _values(options[0], name, spell, open_classes):
            yield trail, [item], [] if without is ... else [without]
    elif isinstance(kind, type) and issubclass(kind, enum.Enum):
        yield from (("", member.value, ...) for member in list(kind)[::-1][:8])
    elif kind is bool:
        yield from (("", True, ...), ("", False, ...))
    elif kind in (str, int, float, bytes, datetime):
        usual = {int: 20, float: 0.5, bytes: PNG}.get(kind, "x")
        yield "", VALUES[name] if isinstance(VALUES.get(name), type(usual)) else usual, ...
    elif kind is NoneType:
        yield "", None, ...
    elif kind in (object, typing.Any):
        yield "", SCHEMA, ...


def _mapping(kind):
    return {"a": {int: 1, str: "b"}.get(kind, {"type": "string"})}


def _objects(kind, spell, open_classes):
    hints, needed = _members(kind)
    is_open, open_classes = kind in open_classes, (*open_classes, kind)
    smallest = {spell(n): next(_values(hints[n], n, spell, open_classes))[1] for n in needed}
    words = (smallest[key] for key in ("role", "type") if isinstance(smallest.get(key), str))
    tag = "".join(f"<{word}>" for word in words)
    yield tag, smallest, ...
    for name, hint in () if is_open else hints.items():
        for trail, value, without in _values(hint, name, spell, open_classes):
            is_missing = value is None and name in needed and kind.__module__ == google.__name__
            if value != smallest.get(key := spell(name), ...) and not is_missing:
                plain = smallest if without is ... else smallest | {key: without}
                yield f"{tag}.{name}{trail}", smallest | {key: value}, plain


def _samples(protocol, hints, spell, place=lambda fields: fields):
    for name, hint in hints.items():
        if name in _NOT_IN_THE_BODY:
            continue
        base = SMALLEST[protocol]
        if name in ("tool_choice", "tool_config", "parallel_tool_calls"):
            base = base | {"tools": [FUNCTIONS[protocol]]}
        for trail, value, without in _values(hint, name, spell, ()):
            if value is not None or name not in base:
                if isinstance(base.get(name), list) and isinstance(value, list):
                    value, without = [HI, *value], [HI, *without]
                plain = base if without is ... else base | place({spell(name): without})
                yield Sample(name + trail, base | place({spell(name): value}), plain)


def _gemini_samples(spell):
    config, _ = _members(google.GenerateContentConfig)
    beside = {name: config[name] for name in _BESIDE_THE_CONFIG} | {
        "tools": list[google.Tool],
        "output_config": config["generation_output_config"],
    }
    elsewhere = (*beside, "system_instruction", "generation_output_config")
    inside = {name: hint for name, hint in config.items() if name not in elsewhere}
    inside["response_schema"] = google.Schema

    def in_config(fields):
        has_schema = any("schema" in name.lower() for name in fields)
        fields |= {spell("response_mime_type"): "application/json"} if has_schema else {}
        return {spell("generation_config"): fields}

    yield from _samples("gemini", beside, spell)
    yield from _samples("gemini", inside, spell, in_config)
    for trail, *parts in _values(google.Part, "parts", spell, ()):
        contents = [{"parts": [{"text": "Hi"}, *([] if p is ... else [p])]} for p in parts]
        for role in "user", "model":
            bodies = ({"contents": [content | {"role": role}]} for content in contents)
            yield Sample(f"contents<{role}>.parts{trail}", *bodies)
        bodies = (SMALLEST["gemini"] | {spell("system_instruction"): each} for each in contents)
        yield Sample(f"system_instruction.parts{trail}", *bodies)


def _without_repeats(samples):
    """Many classes occur in many places. Keep each member once under each field of the body."""
    first_trails = {}
    for sample in samples:
        steps = sample.trail.split(".")
        if first_trails.setdefault((steps[0], *steps[-2:]), sample.trail) == sample.trail:
            yield sample


@cache
def samples_of(protocol):
    if protocol == "gemini":
        return [*_without_repeats([*_gemini_samples(to_camel), *_gemini_samples(str)])]
    kinds = {"chat": [Chat], "responses": [Responses], "messages": [Stable, Beta]}[protocol]
    samples = (each for kind in kinds for each in _samples(protocol, _members(kind)[0], str))
    return [*_without_repeats({repr(sample): sample for sample in samples}.values())]
