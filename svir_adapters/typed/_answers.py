"""A schema for a type, and an answer as a value of that type."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, overload

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic.json_schema import JsonSchemaValue

from svir_core import Completion, Error, Schema
from svir_core._internal import check

T = TypeVar("T")

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def schema_of(type: Any, /) -> Schema:
    """Return a schema of `type` that strict servers accept.

    Every field is required and no other is allowed. Those servers want an object at the top, so
    any other type is wrapped in `{"value": ...}`, which `parse` takes off again.
    """
    reader = _reader(type)
    schema = (reader.wrapper or reader.adapter).json_schema()
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", getattr(type, "__name__", "answer"))[:64]
    return Schema(name, _strict(_top(schema)), strict=True)


@overload
def parse(completion: Completion, type: type[T], /) -> T: ...
@overload
def parse(completion: Completion, type: Any, /) -> Any: ...
def parse(completion: Completion, type: Any, /) -> Any:
    """Return the answer as a value of `type`. Raises `invalid_output` if it is none."""
    check("the answer", completion, Completion, "; pass it whole, so that a cut one is noticed")
    reader, value = _reader(type), completion.json()
    try:
        if reader.wrapper and isinstance(value, dict) and value.keys() == {"value"}:
            with suppress(ValidationError):
                return reader.wrapper.validate_json(completion.text).value
        return reader.adapter.validate_json(completion.text)
    except ValidationError as invalid:
        # Its messages and locations can quote the answer, and so could a chained exception.
        kinds = sorted({error["type"] for error in invalid.errors()})
    raise Error(
        "invalid_output",
        f"the answer does not fit the type ({', '.join(kinds)}); send schema_of(type) as the "
        "response_format, or ask again",
    )


class _Reader(NamedTuple):
    adapter: TypeAdapter[Any]
    wrapper: TypeAdapter[Any] | None


def _reader(type: Any) -> _Reader:
    try:
        hash(type)
    except TypeError:
        return _make_reader.__wrapped__(type, "")
    return _make_reader(type, repr(type))  # `int | float` equals `float | int`, but reads otherwise


@lru_cache(maxsize=256)
def _make_reader(type: Any, spelling: str) -> _Reader:
    adapter: TypeAdapter[Any] = TypeAdapter(type)
    if _top(adapter.json_schema()).get("type") == "object":
        return _Reader(adapter, None)
    return _Reader(adapter, TypeAdapter(create_model("Answer", value=(type, ...))))


def _top(schema: JsonSchemaValue) -> JsonSchemaValue:
    """A recursive type is a bare reference at the top; put what it refers to there."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}


def _strict(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Rewrite a schema in the subset that strict servers take."""
    if not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "enum", "const"} or (
        schema.get("type") == "object" and "properties" not in schema
    ):
        raise TypeError("strict servers take no Any and no dict with free keys; use a model")
    if "prefixItems" in schema:
        raise TypeError("strict servers take no tuple of fixed length; use a model or a list")
    strict: JsonSchemaValue = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            strict[key] = {name: _strict(inner) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf"):
            strict["anyOf"] = [_strict(inner) for inner in value]
        elif key == "items":
            strict[key] = _strict(value)
        elif key == "format" and value not in _FORMATS:
            continue
        elif key not in ("default", "discriminator", "uniqueItems"):
            strict[key] = value
    if "properties" in strict:
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    if "$ref" in strict and len(strict) > 1:  # nothing may stand beside a reference
        strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
    return strict
