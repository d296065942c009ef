"""One spelling for a Gemini body, and JSON Schema for Google's older form of a schema.

Google takes `snake_case` for `camelCase`, and one object for a list of one. Its own SDK mixes the
two cases in a single request.
"""

import re
from collections.abc import Sequence
from typing import Any

from ..._encoding.schemas import map_inner
from ..._values.jsontext import Object, parse
from .._encoder import camel_case

_LISTS = ("contents", "parts", "tools", "functionDeclarations", "responseFormat")
# Only these are respelled inside. Others, such as a call's `args`, have keys of the caller's own.
_OBJECTS = (
    *("generateContentRequest", "systemInstruction", "generationConfig", "thinkingConfig"),
    *("toolConfig", "functionCallingConfig", "functionCall", "functionResponse"),
    *("inlineData", "fileData", "text"),
)
_DEEPEST = 7  # the depth of a tool result's attachment, in the body of a `countTokens` request
_COUNTS = r"(min|max)(Items|Length|Properties)"

# Google's JSON may have an enum as its number, and any number as 100.0 or in quotes.
_TYPES = ("type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null")
_ENUMS = {
    "mode": ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED"),
    "responseModalities": ("MODALITY_UNSPECIFIED", "TEXT", "IMAGE", "AUDIO"),
}
_NUMBERS = (
    *("maxOutputTokens", "candidateCount", "seed", "logprobs", "thinkingBudget"),
    *("temperature", "topP", "topK", "presencePenalty", "frequencyPenalty"),
)


def respelled(value: Any, depth: int = 1) -> Any:
    """Return a copy of a body in svir's own spelling, and without its null fields."""
    if not isinstance(value, dict) or depth > _DEEPEST:
        return value
    fields: Object = {}
    for name, item in value.items():
        if item is None:
            continue
        if (key := camel_case(str(name))) in fields:  # a layer would see only one of the two
            raise ValueError("a field is given in both of its spellings")
        if key in _LISTS and isinstance(item, dict | list):
            item = [respelled(each, depth + 1) for each in as_list(item)]
        elif key in _OBJECTS:
            item = respelled(item, depth + 1)
        elif key in _NUMBERS:
            item = _number(item)
        elif key in _ENUMS:
            item = _enum(item, _ENUMS[key])
        fields[key] = item
    return fields


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _number(value: Any) -> Any:
    if isinstance(value, str) and type(number := parse(value[:40])) in (int, float):
        value = number
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _enum(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [item if isinstance(item, list) else _enum(item, names) for item in value]
    if type(value) is int and 0 <= value < len(names):
        return names[value]
    return next((name for name in names if name.lower() == str(value)[:40].lower()), value)


def with_plain_types(schema: Any) -> Any:
    """Replace Google's names for types, such as `STRING`. Gemini CLI has them in JSON Schemas."""
    if not isinstance(schema, dict):
        return schema
    plain = map_inner(schema, with_plain_types)
    return plain | {"type": _enum(plain["type"], _TYPES)} if "type" in plain else plain


def json_schema(schema: Any) -> Any:
    """Turn a schema of OpenAPI's kind, whose depth has been checked, into JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    made: Object = {}
    for name, value in schema.items():
        key = camel_case(name)
        if key == "type":
            value = _enum(value, _TYPES)
        elif key == "ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif re.fullmatch(_COUNTS, key):
            value = _number(value)
        made[f"${key}" if key in ("defs", "ref") else key] = value
    made = map_inner(made, json_schema)
    made.pop("propertyOrdering", None)
    if made.get("type") == "type_unspecified":
        del made["type"]
    if made.get("format") == "enum":
        del made["format"]
    if made.get("type") in ("integer", "number") and isinstance(made.get("enum"), list):
        made["enum"] = [*map(_number, made["enum"])]  # this form has them as strings
    return {"anyOf": [made, {"type": "null"}]} if made.pop("nullable", False) else made
