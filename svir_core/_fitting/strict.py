"""Rewriting JSON Schemas into the forms that vendors accept.

Each vendor enforces only a subset of JSON Schema. All want every object closed. OpenAI also wants
every property required, and Anthropic accepts hardly any bound. A schema that was enforced stays
enforced wherever it can be said in the subset. One that was not does not become so.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from .._encoding.schemas import (
    anthropic_takes,
    as_prose,
    described,
    map_inner,
    openai_takes,
    tool_parameters,
    with_keywords,
)
from .._values.jsontext import Object, serialise, without
from .._values.request import Schema, Tool
from .fitted import Fitted

ADJUSTMENTS = (
    *("tool_schema", "tool_keywords", "single_types", "inline_references"),
    *("strict", "strict_where_possible", "no_strict"),
)

_UNIONS = ("oneOf", "anyOf", "allOf")
_NOT_AT_A_ROOT = (*_UNIONS, "$ref", "enum", "const", "not")
# Keywords that only annotate or narrow a value, so that a description can say the same.
DESCRIBABLE = (
    *("$schema", "$id", "$comment", "examples", "default", "deprecated", "const", "format"),
    *("pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "propertyNames"),
    *("patternProperties", "additionalProperties", "minProperties", "maxProperties"),
)
_MAX_STRICT_TOOLS = {"messages": 20}
_MAX_BRANCHES = 1000  # of a union at a root, through references that may repeat
_MAX_GROWTH, _MAX_DEPTH = 20, 40  # of a schema whose references are inlined


class _Open(Exception):
    """The schema allows properties that it does not name, which no strict mode can say."""


def adjust(fitted: Fitted, name: str, parameter: str, protocol: str) -> Fitted:
    """Make one of the `ADJUSTMENTS`."""
    match name:
        case "tool_schema":
            return _with_plain_tools(fitted, protocol)
        case "tool_keywords":
            return _without_keywords(fitted, parameter.split(","))
        case "single_types":
            return _with_tools(fitted, lambda tool: _each(tool.parameters, _types_as_union))
        case "inline_references":
            return _with_tools(fitted, lambda tool: _inlined(tool.parameters))
        case "no_strict":
            tools = (replace(t, strict=False) if t.strict else t for t in fitted.request.tools)
            return fitted.changed("strict", tools=tuple(tools))
    return fit_strict(fitted, protocol, may_give_up=name == "strict_where_possible")


def fit_strict(fitted: Fitted, protocol: str, may_give_up: bool = True) -> Fitted:
    """Bring each enforced schema into the vendor's subset.

    One that cannot be said in the subset stops being strict if `may_give_up`, and else is left as
    it is for the server to refuse.
    """
    if protocol not in ("chat", "responses", "messages"):
        return fitted
    fitted = _fit_format(fitted, protocol, may_give_up)
    if not fitted.request.tools:
        return fitted
    tools, nullable = [], dict(fitted.nullable)
    room = _MAX_STRICT_TOOLS.get(protocol, len(fitted.request.tools))
    for tool in fitted.request.tools:
        if tool.strict:
            root = _as_one_object(tool.parameters) if _has_odd_root(tool) else tool.parameters
            root = tool_parameters(root)
            if room and (schema := _in_subset(root, protocol, may_add_null=True)):
                if schema != _in_subset(root, protocol, may_add_null=False):
                    nullable[tool.name] = root
                tool, room = replace(tool, parameters=schema), room - 1
            elif may_give_up:
                tool, fitted = replace(tool, strict=False), fitted.named("strict")
        tools.append(tool)
    changed = fitted.changed("tools", tools=tuple(tools))
    return fitted if changed is fitted else replace(changed, nullable=nullable)


def _fit_format(fitted: Fitted, protocol: str, may_give_up: bool) -> Fitted:
    format = fitted.request.response_format
    # Messages enforces every schema of an answer, since it has no other mode.
    if not isinstance(format, Schema) or not (format.strict or protocol == "messages"):
        return fitted
    if schema := _in_subset(format.schema, protocol, may_add_null=False):
        return fitted.changed("response_format", response_format=replace(format, schema=schema))
    if may_give_up and protocol != "messages":
        return fitted.changed("strict", response_format=replace(format, strict=False))
    return fitted


def _in_subset(schema: Mapping[str, Any], protocol: str, may_add_null: bool) -> Any:
    """Return the schema in the vendor's subset, or None if it cannot be said there.

    On OpenAI's protocols, every property becomes required. In an answer, that leaves only values
    that the original allows. But a tool would be given arguments that the model had no use for, so
    with `may_add_null` those may be null instead. `without_nulls` takes them out again.
    """

    def closed(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        if _has_several_objects(inner):
            raise _Open
        inner = map_inner(inner, closed)
        if "oneOf" in inner and "anyOf" not in inner:
            inner["anyOf"] = inner.pop("oneOf")
        kinds = kind if isinstance(kind := inner.get("type"), list) else [kind]
        if "object" not in kinds and "properties" not in inner:
            return inner
        others = inner.get("additionalProperties")
        if others or others == {} or "patternProperties" in inner:
            raise _Open
        properties = inner.get("properties", {} if "additionalProperties" in inner else None)
        if not isinstance(properties, dict):
            raise _Open
        inner["additionalProperties"] = False
        if protocol != "messages" and not properties.keys() <= (required := _required(inner)):
            inner["required"] = [*properties]
            if may_add_null:
                inner["properties"] = {
                    name: each if name in required else {"anyOf": [each, {"type": "null"}]}
                    for name, each in properties.items()
                }
        return inner

    if protocol != "messages" and schema.get("type") != "object":
        return None
    takes = anthropic_takes if protocol == "messages" else openai_takes
    try:
        return with_keywords(closed(schema), takes)
    except _Open:
        return None


def _has_several_objects(schema: Mapping[str, Any]) -> bool:
    """Say whether a value must fit several lists of properties. Closed, they would allow none."""
    if len(_members(schema, "allOf")) > 1:
        return True
    inner = (each for each in _members(schema, *_UNIONS) if isinstance(each, dict))
    return "properties" in schema and any("properties" in each for each in inner)


def _required(schema: Mapping[str, Any]) -> set[str]:
    return {name for name in _members(schema, "required") if isinstance(name, str)}


def without_nulls(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """Take out the nulls that stand for arguments which the original schema left optional."""
    branches = _branches(schema, root) if isinstance(value, dict | list) else []
    if isinstance(value, list):
        return [
            without_nulls(item, {"anyOf": [_item_at(index, each) for each in branches]}, root)
            for index, item in enumerate(value)
        ]
    objects = (branch for branch in branches if isinstance(branch.get("properties"), dict))
    if not (fitting := [each for each in objects if value.keys() <= each["properties"].keys()]):
        return value
    branch = min(fitting, key=lambda each: len(each["properties"]))
    required = _required(branch)
    return {
        name: without_nulls(item, branch["properties"][name], root)
        for name, item in value.items()
        if item is not None or name in required
    }


def _item_at(index: int, array: Mapping[str, Any]) -> Any:
    """Return the schema of an array's item. A tuple has one for each position."""
    prefix = array.get("prefixItems")
    return prefix[index] if isinstance(prefix, list) and index < len(prefix) else array.get("items")


def _with_plain_tools(fitted: Fitted, protocol: str) -> Fitted:
    """Give each tool a plain object at the root of its schema, which is all that most accept."""
    origin = fitted.request.origin
    # The encoder adds a missing `type` or `properties`, except to a caller's own JSON.
    is_callers = bool(origin and origin.protocol == protocol)

    def plain(tool: Tool) -> Any:
        schema = tool.parameters
        if _has_odd_root(tool) or (is_callers and tool_parameters(schema) is not schema):
            schema = _as_one_object(schema)
        return _each(schema, _with_items)

    return _with_tools(fitted, plain)


def _without_keywords(fitted: Fitted, keywords: list[str]) -> Fitted:
    """Move keywords into the descriptions, in each tool that is not strict."""

    def moved(schema: Object) -> Mapping[str, Any]:
        taken = {key: schema.pop(key) for key in keywords if key in schema}
        notes = [as_prose(key, value) for key, value in taken.items() if not key.startswith("$")]
        return described(schema, f"({', '.join(notes)})" if notes else None)

    return _with_tools(fitted, lambda t: t.parameters if t.strict else _each(t.parameters, moved))


def _types_as_union(schema: Object) -> Object:
    if isinstance(schema.get("type"), list) and "anyOf" not in schema:
        schema["anyOf"] = [{"type": kind} for kind in schema.pop("type")]
    return schema


def _inlined(root: Mapping[str, Any]) -> Mapping[str, Any]:
    """Put each definition where it is used. A schema that would grow too much stays as it is."""
    room = _MAX_GROWTH * len(serialise(root))

    def inline(schema: Any, depth: int) -> Any:
        nonlocal room
        if not isinstance(schema, dict):
            return schema
        if room < 0 or depth > _MAX_DEPTH:  # as any recursive schema would
            raise OverflowError
        rest = without(schema, ("$defs", "definitions"))
        if "$ref" not in rest:
            return map_inner(rest, lambda inner: inline(inner, depth + 1), everywhere=True)
        if not isinstance(target := _referenced(rest, root), dict):
            raise LookupError
        del rest["$ref"]
        room -= len(serialise(target))
        return inline({**target, **rest}, depth + 1)

    try:
        return dict(inline(root, 0))
    except (OverflowError, LookupError):
        return root


def _with_tools(fitted: Fitted, new_schema: Callable[[Tool], Mapping[str, Any]]) -> Fitted:
    tools = (replace(tool, parameters=new_schema(tool)) for tool in fitted.request.tools)
    return fitted.changed("tools", tools=tuple(tools))


def _each(schema: Any, change: Callable[[Object], Mapping[str, Any]]) -> Any:
    """Apply `change` to a copy of each schema inside this one, and then of this one."""
    if not isinstance(schema, dict):
        return schema
    return change(map_inner(schema, lambda inner: _each(inner, change)))


def _has_odd_root(tool: Tool) -> bool:
    root = tool.parameters
    return isinstance(root.get("type"), list) or not root.keys().isdisjoint(_NOT_AT_A_ROOT)


def _with_items(schema: Object) -> Object:
    """OpenAI refuses an array that does not say what it holds, even if that is anything."""
    return {**schema, "items": schema.get("items", {})} if schema.get("type") == "array" else schema


def _as_one_object(root: Mapping[str, Any]) -> Object:
    """Merge a union into one object, which requires only what every alternative does."""
    forms: dict[str, list[Any]] = {}
    for branch in _branches(root, root):
        if isinstance(properties := branch.get("properties"), dict):
            for name, schema in properties.items():
                if schema not in forms.setdefault(name, []):
                    forms[name].append(schema)
    always = _always_required(root, root, set())
    return without(root, _NOT_AT_A_ROOT) | {
        "type": "object",
        "properties": {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
        },
        "required": [name for name in forms if name in always],
    }


def _branches(schema: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a schema, and all that its unions and references lead to. Each is there once."""
    found: dict[int, Mapping[str, Any]] = {}
    waiting = [schema]
    while waiting and len(found) < _MAX_BRANCHES:
        if isinstance(branch := waiting.pop(), dict) and id(branch) not in found:
            found[id(branch)] = branch
            waiting += [*reversed(_members(branch, *_UNIONS)), _referenced(branch, root)]
    return [*found.values()]


def _always_required(schema: Any, root: Mapping[str, Any], seen: set[int]) -> set[str]:
    if not isinstance(schema, dict) or id(schema) in seen or len(seen) > _MAX_BRANCHES // 5:
        return set()
    seen.add(id(schema))
    names = _required(schema)
    for inner in (*_members(schema, "allOf"), _referenced(schema, root)):
        names |= _always_required(inner, root, seen)
    for key in "oneOf", "anyOf":
        if alternatives := [_always_required(each, root, seen) for each in _members(schema, key)]:
            names |= set.intersection(*alternatives)
    return names


def _members(schema: Mapping[str, Any], *keys: str) -> list[Any]:
    """Return the items of the lists at these keys."""
    return [item for key in keys if isinstance(schema.get(key), list) for item in schema[key]]


def _referenced(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    """Return what a `$ref` points at, if it is a JSON Pointer into this schema (RFC 6901)."""
    if not isinstance(reference := schema.get("$ref"), str):
        return None
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, dict):
            target = target.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(target, list) and re.fullmatch("[0-9]{1,9}", step):
            target = target[int(step)] if int(step) < len(target) else None
        else:
            return None
    return target
