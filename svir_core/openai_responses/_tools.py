"""Freeform tools and namespaces, which no other protocol has.

Each is read as a plain `Tool`, so that any backend can take it. The tool's opaque data has a
`type`, and is its declaration here, which the encoder sends in its place.
"""

from collections.abc import Mapping
from typing import Any

from .._values.jsontext import Object, parse
from .._values.parts import ToolCall

# Declarations of these types hold the one tool. The second is not sent: the input has that item.
NAMESPACE, IN_THE_INPUT = "namespace", "additional_tools"
FREEFORM_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's raw input."}},
    "required": ["input"],
    "additionalProperties": False,
}


def flat_name(namespace: object, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def is_declaration(opaque_data: Mapping[str, Any]) -> bool:
    return "type" in opaque_data and ("name" in opaque_data or "tools" in opaque_data)


def choice_of(name: str, declaration: Mapping[str, Any]) -> Object:
    """Write the `tool_choice` that forces a tool."""
    fields = fields_of_a_call(declaration)
    name = name.removeprefix(flat_name(fields.get("namespace"), ""))
    return {**fields, "type": "custom" if "type" in fields else "function", "name": name}


def call_item(call: ToolCall, call_id: str, arguments: str, own: Mapping[str, Any]) -> Object:
    """Write a call, whose `own` fields may give a namespace and the type of a freeform call."""
    name = call.name.removeprefix(flat_name(own.get("namespace"), ""))
    if own.get("type") != "custom_tool_call":
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    text = _freeform_input(call.arguments)
    return {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": text}


def _freeform_input(arguments: str) -> str:
    """A model may misname the one string, or write it bare. Else the tool gets to say no."""
    value = parse(arguments)
    if isinstance(value, dict) and ("input" in value or len(value) == 1):
        value = value.get("input", next(iter(value.values())))
    return value if isinstance(value, str) else arguments


def fields_of_a_call(declaration: Mapping[str, Any]) -> Object:
    """Return what a call of the tool with this declaration has more than a plain one."""
    match declaration:
        case {"type": "additional_tools", "tools": [inner]}:
            return fields_of_a_call(inner)
        case {"type": "namespace", "name": name, "tools": [inner]}:
            return {"namespace": name, **fields_of_a_call(inner)}
        case {"type": "custom"}:
            return {"type": "custom_tool_call"}
    return {}


def join_declarations(declarations: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the request's `tools`, where those of one namespace are together again."""
    joined: list[Mapping[str, Any]] = []
    members: dict[str, list[object]] = {}
    for declaration in declarations:
        match declaration:
            case {"type": "namespace", "name": str(name), "tools": [*tools]}:
                if name not in members:
                    joined.append({**declaration, "tools": members.setdefault(name, [])})
                members[name] += tools
            case {"type": kind} if kind != IN_THE_INPUT:
                joined.append(declaration)
    return joined
