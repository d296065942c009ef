"""Rewriting JSON Schemas into the forms that vendors accept.

Each vendor enforces only a subset of JSON Schema. All want every object closed. OpenAI also wants
every property required, and Anthropic accepts hardly any bound. A schema that was enforced stays
enforced wherever it can be said in the subset. One that was not does not become so.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._encoding.schemas import anthropic_takes, map_inner, openai_takes, with_keywords
from .._values.jsontext import Object
from .._values.request import Schema, Tool
from .fitted import Fitted

_UNIONS = ("oneOf", "anyOf", "allOf")
_MAX_STRICT_TOOLS = {"messages": 20}
_MAX_BRANCHES = 1000  # of a union at a root, through references that may repeat


class _Open(Exception):
    """The schema allows properties that it does not name, which no strict mode can say."""


def fit_strict(fitted: Fitted, protocol: str) -> Fitted:
    """Bring each enforced schema into the vendor's subset."""
    request = fitted.request
    if protocol not in ("chat", "responses", "messages"):
        return fitted
    format = request.response_format
    # Messages enforces every schema of an answer, since it has no other mode.
    if isinstance(format, Schema) and (format.strict or protocol == "messages"):
        try:
            fitted = fitted.changed(
                "response_format",
                response_format=replace(format, schema=_in_subset(format.schema, protocol, False)),
            )
        except _Open:
            if protocol != "messages":
                fitted = fitted.changed("strict", response_format=replace(format, strict=False))
    tools, nullable, room = (
        [],
        dict(fitted.nullable),
        _MAX_STRICT_TOOLS.get(protocol, len(request.tools)),
    )
    for tool in request.tools:
        if tool.strict:
            try:
                if (room := room - 1) < 0:
                    raise _Open
                schema = _in_subset(
                    {"properties": {}, **tool.parameters, "type": "object"}, protocol, True
                )
                if schema != _in_subset(
                    {"properties": {}, **tool.parameters, "type": "object"}, protocol, False
                ):
                    nullable[tool.name] = tool.parameters
                tool = tool if schema == tool.parameters else replace(tool, parameters=schema)
            except _Open:
                tool, fitted = replace(tool, strict=False), fitted.named("strict")
        tools.append(tool)
    if (changed := fitted.changed("tools", tools=tuple(tools))) is not fitted:
        return replace(changed, nullable=nullable)
    return fitted


def _in_subset(schema: Mapping[str, Any], protocol: str, may_add_null: bool) -> Any:
    """On OpenAI's protocols, every property becomes required.

    In an answer, that leaves only values that the original allows. But a tool would be given
    arguments that the model had no use for, so with `may_add_null` those may be null instead.
    `without_nulls` takes them out again.
    """

    def closed(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        inner = map_inner(inner, closed)
        if "oneOf" in inner and "anyOf" not in inner:
            inner["anyOf"] = inner.pop("oneOf")
        kinds = kind if isinstance(kind := inner.get("type"), list) else [kind]
        if "object" not in kinds and "properties" not in inner:
            return inner
        if (
            inner.get("additionalProperties")
            or inner.get("additionalProperties") == {}
            or "patternProperties" in inner
        ):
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
        raise _Open
    return with_keywords(
        closed(schema), anthropic_takes if protocol == "messages" else openai_takes
    )


def _required(schema: Mapping[str, Any]) -> set[str]:
    names = schema.get("required")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def without_nulls(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """Take out the nulls that stand for arguments which the original schema left optional."""
    branches = _branches(schema, root) if isinstance(value, dict | list) else []
    if isinstance(value, list):
        items = {"anyOf": [branch.get("items") for branch in branches]}
        return [without_nulls(item, items, root) for item in value]
    for branch in branches:
        properties, required = branch.get("properties"), _required(branch)
        if isinstance(properties, dict) and value.keys() == properties.keys():
            return {
                name: without_nulls(item, properties[name], root)
                for name, item in value.items()
                if item is not None or name in required
            }
    return value


def give_up_strict(fitted: Fitted, protocol: str) -> Fitted:
    request = fitted.request
    tools = tuple(replace(tool, strict=False) if tool.strict else tool for tool in request.tools)
    return fitted.changed("strict", tools=tools)


def merge_root_unions(fitted: Fitted, protocol: str) -> Fitted:
    """Give each tool a plain object at the root of its schema, which is all that most accept."""

    def merged(tool: Tool) -> Tool:
        if tool.parameters.keys().isdisjoint((*_UNIONS, "$ref")):
            return tool
        return replace(tool, parameters=_as_one_object(tool.parameters))

    return fitted.changed("tools", tools=tuple(map(merged, fitted.request.tools)))


def _as_one_object(root: Mapping[str, Any]) -> Object:
    """The object has every branch's properties, and requires those that all alternatives do."""
    forms: dict[str, list[Any]] = {}
    for branch in _branches(root, root):
        if isinstance(properties := branch.get("properties"), dict):
            for name, schema in properties.items():
                if schema not in forms.setdefault(name, []):
                    forms[name].append(schema)
    always = _always_required(root, root, set())
    return {key: value for key, value in root.items() if key not in (*_UNIONS, "$ref")} | {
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
            inner = [each for key in _UNIONS for each in _members(branch, key)]
            waiting += [*inner[::-1], _referenced(branch, root)]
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


def _members(schema: Mapping[str, Any], key: str) -> list[Any]:
    return members if isinstance(members := schema.get(key), list) else []


def _referenced(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    if not isinstance(reference := schema.get("$ref"), str) or not reference.startswith("#"):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return target


ADJUSTMENTS: dict[str, Callable[[Fitted, str], Fitted]] = {
    "tool_schema": merge_root_unions,
    "strict": fit_strict,
    "no_strict": give_up_strict,
}
