"""The `usage` of a response, in which the protocol requires every count."""

from collections.abc import Mapping
from typing import Any

from ..._values.jsontext import Object, present
from ..._values.usage import Usage


def write_usage(usage: Usage, own: Mapping[str, Any], unknown: int | None) -> Object:
    """Write the backend's `own` usage, if it has this protocol's, and fill the gaps from `usage`.

    `unknown` is written for a count that neither has.
    """

    def count(value: int | None) -> int | None:
        return unknown if value is None else value

    required = {
        "input_tokens": usage.input,
        "input_tokens_details": {
            "cached_tokens": count(usage.cached),
            "cache_write_tokens": count(usage.cache_write),
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": count(usage.reasoning)},
        "total_tokens": usage.input + usage.output,
    }
    return _with_defaults(own, required)


def _with_defaults(own: Mapping[str, Any], defaults: Object) -> Object:
    """Return the backend's own values, with a default for a missing field or a null count."""
    merged = defaults | present(own)
    for key, inner in defaults.items():
        if isinstance(inner, dict) and isinstance(details := merged[key], dict):
            merged[key] = {k: inner.get(k) if v is None else v for k, v in details.items()}
    return merged
