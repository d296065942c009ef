"""One spelling for a Gemini body, and JSON Schema for Google's older form of a schema.

Google takes `snake_case` for `camelCase`, and one object for a list of one. Its own SDK mixes the
two cases in a single request.
"""

import re
from typing import Any

from ..._values.jsontext import Object

_LISTS = ("contents", "parts", "tools", "functionDeclarations")
# Only these are respelled inside. Others, such as a call's `args`, have keys of the caller's own.
_OBJECTS = (
    *("generateContentRequest", "systemInstruction", "generationConfig", "thinkingConfig"),
    *("toolConfig", "functionCallingConfig", "functionCall", "functionResponse"),
    *("inlineData", "fileData"),
)
_DEEPEST = 7  # the data of a result's attachment, in a request that is to be counted
_COUNTS = r"(min|max)(Items|Length|Properties)"


def respelled(value: Any, depth: int = 1) -> Any:
    if not isinstance(value, dict) or depth > _DEEPEST:
        return value
    fields: Object = {}
    for name, item in value.items():
        key = _camel_case(name)
        if key in _LISTS and isinstance(item, dict | list):
            items = item if isinstance(item, list) else [item]
            fields[key] = [respelled(each, depth + 1) for each in items]
        elif item is not None:
            fields[key] = respelled(item, depth + 1) if key in _OBJECTS else item
    return fields


def _camel_case(name: Any) -> Any:
    if not isinstance(name, str) or "_" not in name:
        return name
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), name)


def json_schema(schema: Any) -> Any:
    """Turn a schema of OpenAPI's kind, whose depth has been checked, into JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    made: Object = {}
    for name, value in schema.items():
        key = _camel_case(name)
        if key in ("properties", "defs") and isinstance(value, dict):
            value = {inner: json_schema(each) for inner, each in value.items()}
        elif key == "anyOf" and isinstance(value, list):
            value = [*map(json_schema, value)]
        elif key in ("items", "additionalProperties"):
            value = json_schema(value)
        elif isinstance(value, str):
            value = _read_word(key, value)
        made[f"${key}" if key in ("defs", "ref") else key] = value
    made.pop("propertyOrdering", None)
    if made.get("type") == "type_unspecified":
        del made["type"]
    return {"anyOf": [made, {"type": "null"}]} if made.pop("nullable", False) else made


def _read_word(key: str, word: str) -> str | int:
    if key == "type":
        return word.lower()
    if key == "ref":
        return word.replace("#/defs/", "#/$defs/")
    # Google's JSON writes a 64-bit number as a string.
    is_count = re.fullmatch(_COUNTS, key) and re.fullmatch(r"[0-9]{1,18}", word)
    return int(word) if is_count else word
