"""Fitting a JSON Schema to what a vendor's strict mode takes."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._values.jsontext import Object, without
from .._values.request import Schema, Tool

# Says whether a vendor takes a keyword with this value.
Takes: TypeAlias = Callable[[str, Any], bool]
# Rewrites one schema, but not those inside it, in the form that a vendor accepts.
Reshape: TypeAlias = Callable[[Object], Object]

_HOLD_ONE = ("items", "additionalProperties")
_HOLD_A_LIST = ("anyOf", "allOf", "oneOf", "prefixItems")
_HOLD_NAMED = ("properties", "$defs", "definitions")
_EVERYWHERE = (
    (
        *(*_HOLD_ONE, "not", "if", "then", "else", "contains", "propertyNames", "contentSchema"),
        *("additionalItems", "unevaluatedItems", "unevaluatedProperties"),
    ),
    (*_HOLD_A_LIST, "items"),  # which older drafts let hold a list
    (*_HOLD_NAMED, "patternProperties", "dependentSchemas", "dependencies"),
)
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
    """Say whether strict mode takes a keyword, on both of OpenAI's protocols."""
    if keyword == "pattern":
        return not re.search(_LOOKAROUND_OR_BACKREFERENCE, str(value))
    return keyword in _BOUNDS or is_common_format(keyword, value)


def anthropic_takes(keyword: str, value: Any) -> bool:
    """Anthropic's strict mode takes hardly any bound."""
    taken = [("minItems", 0), ("minItems", 1), ("format", "uri")]
    return (keyword, value) in taken or is_common_format(keyword, value)


def is_common_format(keyword: str, value: Any) -> bool:
    return keyword == "format" and value in _FORMATS


def fit(holder: Schema | Tool, takes: Takes, reshape: Reshape = dict) -> Mapping[str, Any]:
    """Return the JSON Schema to send. A bound that the vendor rejects moves to the description.

    That is done only to a schema that was made from a type, since the type checks the answer
    afterwards. Such a schema is strict and has a title. Any other is sent as it is, because
    nothing else would enforce its bounds.
    """
    schema = holder.schema if isinstance(holder, Schema) else holder.parameters
    return with_keywords(schema, takes, reshape) if holder.strict and "title" in schema else schema


def tool_parameters(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the `type` and `properties` that servers require, and that many MCP tools lack."""
    kind = schema.get("type")
    if kind and (kind != "object" or schema.get("properties") is not None):
        return schema
    properties = schema.get("properties") or {}
    return {"type": "object", **without(schema, ("type",)), "properties": properties}


def map_inner(
    schema: Mapping[str, Any], change: Callable[[Any], Any], *, everywhere: bool = False
) -> Object:
    """Return a schema with `change` applied to each of the schemas directly inside it.

    Those under keywords such as `not` and `if` count only with `everywhere`. That is for a change
    which keeps a schema's meaning, since to tighten one of those would loosen the whole.
    """
    one, listed, named = _EVERYWHERE if everywhere else (_HOLD_ONE, _HOLD_A_LIST, _HOLD_NAMED)
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in named and isinstance(value, dict):
            changed[keyword] = {name: change(inner) for name, inner in value.items()}
        elif keyword in listed and isinstance(value, list):
            changed[keyword] = [*map(change, value)]
        elif keyword in one:
            changed[keyword] = change(value)
    return changed


def described(schema: Mapping[str, Any], description: str | None) -> Mapping[str, Any]:
    """Put a `Schema`'s description inside it, for a protocol that has no other place."""
    return _add_to_description(dict(schema), description) if description else schema


def with_keywords(schema: Any, takes: Takes, reshape: Reshape = dict) -> Any:
    """Move each keyword that the vendor rejects into the description, for the model to read."""
    if not isinstance(schema, dict):
        return schema
    fitted = map_inner(schema, lambda inner: with_keywords(inner, takes, reshape))
    dropped = []
    for keyword, value in schema.items():
        if keyword not in _STRUCTURE and not takes(keyword, value):
            dropped.append(as_prose(keyword, value))
            del fitted[keyword]
    return reshape(_add_to_description(fitted, f"({', '.join(dropped)})") if dropped else fitted)


def as_prose(keyword: str, value: Any) -> str:
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{keyword}: {shown}"


def _add_to_description(schema: Object, text: str) -> Object:
    before = schema.get("description")
    return schema | {"description": f"{before} {text}" if before else text}
