"""Making values from a request's usual items, without the checks that name a fault.

An agent sends its whole history and all its tools with every request, and nearly all of that has a
few simple forms: a text, a tool call, a result, a function. The general readers go field by field
through `Fields`, so that they can name a fault and keep what they do not know. On a long history
that would be most of a gateway's work.

So a protocol may have a `read_usual`, which first tests whether an item has exactly one of those
forms, with every value of the right type and no other key. Such an item can hold no fault, no
reference and nothing to keep, so its values are made at once, and it is not searched. For any other
item `read_usual` returns None, and the general reader takes it.

This is purely an optimisation: the general reader gives the same values for a usual item.
"""

from .._values.checks import freeze, make_unchecked
from .._values.jsontext import Object
from .._values.parts import Part, Text, ToolCall, ToolResult
from .._values.request import Message, Tool


def message(role: str, *parts: Part) -> Message:
    return make_unchecked(Message, role=role, parts=parts)


def text(content: str) -> Text:
    return make_unchecked(Text, text=content, opaque=None)


def tool_call(id: str, name: str, arguments: str) -> ToolCall:
    return make_unchecked(ToolCall, id=id, name=name, arguments=arguments, opaque=None)


def tool_result(id: str, content: str, is_error: bool = False) -> ToolResult:
    return make_unchecked(
        ToolResult, call_id=id, content=content, is_error=is_error, attachments=(), opaque=None
    )


def function(declaration: Object, schema_key: str) -> Tool | None:
    """Read a tool that has a name, a description and a schema, and nothing else."""
    name, description = declaration.get("name"), declaration.get("description")
    if not (len(declaration) == 3 and name and type(name) is type(description) is str):
        return None
    if type(schema := declaration.get(schema_key)) is not dict:
        return None
    try:
        parameters = freeze(schema_key, schema)
    except (TypeError, ValueError):  # the general reader names the field
        return None
    return make_unchecked(
        Tool, name=name, description=description, parameters=parameters, strict=False, opaque=None
    )
