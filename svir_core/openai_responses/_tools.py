"""Freeform tools and namespaces, which no other protocol has.

Each is read as a plain `Tool`, so that any backend can take it. The tool's opaque data has a
`type`, and holds the rest of its declaration here.
"""

from collections.abc import Mapping
from typing import Any

from .._encoding.freeform import freeform_fields, freeform_input
from .._values.jsontext import Object, present
from .._values.parts import ToolCall
from .._values.request import Tool

# The types of the wrappers around a declaration. A tool in the second is not listed in `tools`,
# because an item of the request's input declares it.
NAMESPACE, IN_THE_INPUT = "namespace", "additional_tools"


def flat_name(namespace: object, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def declaration_of(tool: Tool, function: Object, own: Mapping[str, Any]) -> Mapping[str, Any]:
    """Write a tool inside the wrappers that its opaque data `own` has.

    The name, the description and the schema are always the tool's, since a layer may have changed
    them. `function` has those, as a plain function.
    """
    match own:
        case {"type": "additional_tools"}:
            return own
        case {"type": "namespace", "name": name, "tools": [inner]}:
            member = declaration_of(tool, function, inner)
            short_name = tool.name.removeprefix(flat_name(name, ""))
            return {**own, "tools": [{**member, "name": short_name}]}
        case {"type": "custom"}:
            return present({**own, **freeform_fields(tool)})
        case {"type": "function"} if own.get("strict") is None and not tool.strict:
            return present({**own, **function, "strict": None})  # which asks for a best effort
    return {**own, **function}


def choice_of(name: str, declaration: Mapping[str, Any]) -> Object:
    """Write the `tool_choice` that forces a tool."""
    fields = fields_of_a_call(declaration)
    name = name.removeprefix(flat_name(fields.get("namespace"), ""))
    return {**fields, "type": "custom" if "type" in fields else "function", "name": name}


def call_item(call: ToolCall, call_id: str, arguments: str, own: Mapping[str, Any]) -> Object:
    """Write a tool call. Its `own` fields may give it a namespace, or say that it is freeform."""
    name = call.name.removeprefix(flat_name(own.get("namespace"), ""))
    if own.get("type") != "custom_tool_call":
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    text = freeform_input(call.arguments)
    return {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": text}


def fields_of_a_call(declaration: Mapping[str, Any]) -> Object:
    """Return the namespace and the type that a call of this tool has, unless it is a plain one."""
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
