"""Saying what is wrong with an answer, without quoting it: errors end up in logs.

pydantic's own messages and locations can quote the answer, so only what comes from the type is
taken from them.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from pydantic_core import ErrorDetails, PydanticKnownError, ValidationError
from pydantic_core.core_schema import ErrorType

_MOST_SHOWN = 10
_KNOWN_ERRORS = frozenset(get_args(ErrorType))
# What pydantic puts into a message that is a fact of the type, or a mere count.
_HARMLESS_CONTEXT = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "whole_digits"}
    | {"min_length", "max_length", "actual_length", "field_type", "pattern", "expected"}
    | {"class", "class_name", "discriminator", "expected_schemes", "expected_version"}
)


def why_invalid(invalid: ValidationError, answer: object, schema: object) -> str:
    fields = _field_names(schema)
    found = (f"{_place(e['loc'], answer, fields)}: {_reason(e)}" for e in invalid.errors())
    problems = list(dict.fromkeys(found))
    if len(problems) > _MOST_SHOWN:
        problems[_MOST_SHOWN:] = [f"and {len(problems) - _MOST_SHOWN} more"]
    return f"the answer does not fit the type: {'; '.join(problems)}. Ask again"


def _field_names(schema: object) -> set[str]:
    if isinstance(schema, list):
        return set().union(*map(_field_names, schema))
    if isinstance(schema, dict):
        return _field_names(list(schema.values())).union(schema.get("properties", ()))
    return set()


def _place(steps: Sequence[int | str], answer: Any, fields: set[str]) -> str:
    """Write a location as `sights[0].name`, with `*` for a key that the model made up."""
    place = ""
    for step in steps:
        if isinstance(step, int) and isinstance(answer, list):
            place += f"[{step}]"
            answer = answer[step] if step < len(answer) else None
        elif isinstance(answer, dict) and step in answer:
            place += f".{step if step in fields else '*'}"
            answer = answer[step]
        elif step in fields:  # a missing one; any other step is the label of a union's member
            place += f".{step}"
    return place.removeprefix(".") or "the whole"


def _reason(error: ErrorDetails) -> str:
    kind: Any = error["type"]
    context = error.get("ctx", {})
    if kind in _KNOWN_ERRORS and context.keys() <= _HARMLESS_CONTEXT:
        # Written anew, since a validator may have raised this kind with a message of its own.
        with suppress(TypeError):
            return f"{PydanticKnownError(kind, context).message()} ({kind})"
    return str(kind)
