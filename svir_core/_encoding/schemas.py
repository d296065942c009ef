"""Fitting a JSON Schema to what a vendor's strict mode takes."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._values.jsontext import Object
from .._values.request import Schema, Tool

# Says whether a vendor takes a keyword with this value.
Takes: TypeAlias = Callable[[str, Any], bool]
# Says one schema, without those inside it, in a vendor's own terms.
Reshape: TypeAlias = Callable[[Object], Object]

_HOLD_ONE = ("items", "additionalProperties")
_HOLD_A_LIST = ("anyOf", "allOf", "oneOf", "prefixItems")
_HOLD_NAMED = ("properties", "$defs", "definitions")
_STRUCTURE = {
    *(*_HOLD_ONE, *_HOLD_A_LIST, *_HOLD_NAMED),
    *("type", "required", "enum", "const", "$ref", "$schema", "title", "description", "default"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_LOOKAROUND_OR_BACKREFERENCE = r"\(\?(<?[=!]|P=)|\\[1-9]"


def openai_takes(keyword: str, value: Any) -> bool:
    """For both of OpenAI's protocols."""
    if keyword == "pattern":
        return not re.search(_LOOKAROUND_OR_BACKREFERENCE, str(value))
    return keyword in _BOUNDS or is_common_format(keyword, value)


def is_common_format(keyword: str, value: Any) -> bool:
    return keyword == "format" and value in _FORMATS


def fit(holder: Schema | Tool, takes: Takes, reshape: Reshape = dict) -> Mapping[str, Any]:
    """Return the JSON Schema to send. A bound that the vendor rejects moves to the description.

    That is only for a schema made from a type, which checks the answer afterwards. Such a one is
    strict and has a title. Any other is sent as it is, since nothing else would keep its bounds.
    """
    schema = holder.schema if isinstance(holder, Schema) else holder.parameters
    return _fit(schema, takes, reshape) if holder.strict and "title" in schema else schema


def described(schema: Mapping[str, Any], description: str | None) -> Mapping[str, Any]:
    """Put a `Schema`'s description inside it, for a protocol that has no other place."""
    return _add_to_description(dict(schema), description) if description else schema


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Say whether it and each object in it require all their properties, and allow no other."""
    return _is_closed_object(schema) and _has_only_closed_objects(schema)


def _has_only_closed_objects(schema: Any) -> bool:
    if isinstance(schema, list):
        return all(map(_has_only_closed_objects, schema))
    if not isinstance(schema, dict):
        return True
    types = kind if isinstance(kind := schema.get("type"), list) else [kind]
    if ("object" in types or "properties" in schema) and not _is_closed_object(schema):
        return False
    inner = [schema.get(keyword) for keyword in (*_HOLD_ONE, *_HOLD_A_LIST)]
    for keyword in _HOLD_NAMED:
        if isinstance(named := schema.get(keyword), dict):
            inner += named.values()
    return _has_only_closed_objects(inner)


def _is_closed_object(schema: Mapping[str, Any]) -> bool:
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list):
        return False
    names = {name for name in required if isinstance(name, str)}
    return schema.get("additionalProperties") is False and properties.keys() <= names


def _fit(schema: Any, takes: Takes, reshape: Reshape) -> Any:
    if not isinstance(schema, dict):
        return schema
    fitted: Object = {}
    dropped = []
    for keyword, value in schema.items():
        if keyword in _HOLD_NAMED and isinstance(value, dict):
            fitted[keyword] = {name: _fit(inner, takes, reshape) for name, inner in value.items()}
        elif keyword in _HOLD_A_LIST and isinstance(value, list):
            fitted[keyword] = [_fit(inner, takes, reshape) for inner in value]
        elif keyword in _HOLD_ONE:
            fitted[keyword] = _fit(value, takes, reshape)
        elif keyword in _STRUCTURE or takes(keyword, value):
            fitted[keyword] = value
        else:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            dropped.append(f"{keyword}: {shown}")
    return reshape(_add_to_description(fitted, f"({', '.join(dropped)})") if dropped else fitted)


def _add_to_description(schema: Object, words: str) -> Object:
    before = schema.get("description")
    return schema | {"description": f"{before} {words}" if before else words}
