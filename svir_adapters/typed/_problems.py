"""Saying what is wrong with an answer, without quoting it: errors end up in logs.

pydantic's own messages and locations can quote the answer, so only what comes from the type goes
into an error's text. The full messages go into `Error.problems`, which is not shown.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from pydantic_core import ErrorDetails, PydanticKnownError, ValidationError
from pydantic_core.core_schema import ErrorType

from svir_core import Error

_MAX_SHOWN = 10
_KNOWN_ERRORS = frozenset(get_args(ErrorType))
# These values in pydantic's messages come from the type or are counts, so they are safe to show.
_HARMLESS_CONTEXT = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "whole_digits"}
    | {"min_length", "max_length", "actual_length", "field_type", "pattern", "expected"}
    | {"class", "class_name", "discriminator", "expected_schemes", "expected_version"}
)


def invalid_answer(invalid: ValidationError, answer: object, schema: object) -> Error:
    fields = _field_names(schema)
    found = (f"{_place(e['loc'], answer, fields)}: {_reason(e)}" for e in invalid.errors())
    problems = list(dict.fromkeys(found))
    if len(problems) > _MAX_SHOWN:
        problems[_MAX_SHOWN:] = [f"and {len(problems) - _MAX_SHOWN} more"]
    detail = f"the answer does not fit the type: {'; '.join(problems)}. Ask again"
    error = Error("invalid_output", detail)
    lines = (
        f"{_place(e['loc'], answer, fields, hides=False)}: {e['msg']}" for e in invalid.errors()
    )
    error.problems = tuple(dict.fromkeys(" ".join(line.split()) for line in lines))
    return error


def _field_names(schema: object) -> set[str]:
    if isinstance(schema, list):
        return set().union(*map(_field_names, schema))
    if isinstance(schema, dict):
        return _field_names(list(schema.values())).union(schema.get("properties", ()))
    return set()


def _place(steps: Sequence[int | str], answer: Any, fields: set[str], hides: bool = True) -> str:
    """Write a location as `sights[0].name`, and hide a key that the model made up as `*`."""
    place = ""
    for step in steps:
        if isinstance(step, int) and isinstance(answer, list):
            place += f"[{step}]"
            answer = answer[step] if step < len(answer) else None
        elif isinstance(answer, dict) and step in answer:
            place += f".{'*' if hides and step not in fields else step}"
            answer = answer[step]
        elif step in fields:  # a missing field; any other step names a member of a union
            place += f".{step}"
    return place.removeprefix(".") or "the whole"


def _reason(error: ErrorDetails) -> str:
    kind: Any = error["type"]
    context = error.get("ctx", {})
    if kind in _KNOWN_ERRORS and context.keys() <= _HARMLESS_CONTEXT:
        # The message is rebuilt, since a validator may have raised this kind with its own text.
        with suppress(TypeError):
            return f"{PydanticKnownError(kind, context).message()} ({kind})"
    return str(kind)
