"""Freeform tools, which take raw text in place of JSON. Only OpenAI's two protocols have them.

svir holds one as a function of one string, so that a backend of any protocol can be offered it.
"""

from .._values.jsontext import Object, parse
from .._values.request import Tool

FREEFORM_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's raw input."}},
    "required": ["input"],
    "additionalProperties": False,
}
_INSTRUCTION = "Here, pass the tool's raw text as the string `input`."


def freeform_description(description: str | None, syntax: str | None, grammar: str | None) -> str:
    """Describe the tool to a model that sees it as a function."""
    rule = grammar and f"That text must follow this {syntax or 'formal'} grammar:\n{grammar}"
    return "\n\n".join(filter(None, [description, _INSTRUCTION, rule]))


def freeform_fields(tool: Tool) -> Object:
    """Return the tool's name and its own description, for a protocol that has such tools."""
    description = tool.description.partition(_INSTRUCTION)[0].removesuffix("\n\n")
    return {"name": tool.name, "description": description or None}


def freeform_input(arguments: str) -> str:
    """Return the raw text in a tool call's arguments.

    A model may misname the one string, or write it bare. Any other arguments are passed on as they
    are, so that the tool can report the mistake.
    """
    value = parse(arguments)
    if isinstance(value, dict) and ("input" in value or len(value) == 1):
        value = value.get("input", next(iter(value.values())))
    return value if isinstance(value, str) else arguments
