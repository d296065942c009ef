"""Merging a client's `extra` into a body. Whatever the body already has wins."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from .._values.jsontext import Object


def with_defaults(
    fields: Mapping[str, Any],
    defaults: Mapping[str, Any],
    whole: Container[str] = (),
    usual_spelling: Callable[[str], str] = str,
    path: str = "",
) -> Object:
    """Add the defaults that `fields` lacks, also inside the objects that both have.

    Some objects are one value, and a mix of two would be neither: those whose paths are in `whole`,
    such as a schema, and those with a `type`, which decides what other keys they may have.
    `usual_spelling` gives one name to keys that mean the same.
    """
    merged = dict(fields)
    spelled = {usual_spelling(key): key for key, value in fields.items() if value is not None}
    for key, default in defaults.items():
        name = usual_spelling(key)
        if name not in spelled:
            merged[key] = default
            continue
        own = fields[spelled[name]]
        is_one_value = not isinstance(own, dict) or "type" in own or path + name in whole
        if isinstance(default, dict) and not is_one_value:
            inner = f"{path}{name}."
            merged[spelled[name]] = with_defaults(own, default, whole, usual_spelling, inner)
    return merged
