"""Making a JSON Schema from a type, and parsing an answer into a value of that type."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, overload

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic.json_schema import JsonSchemaValue

from svir_core import Completion, Schema
from svir_core._values.answer import final_text
from svir_core._values.checks import check

from ._problems import invalid_answer

T = TypeVar("T")

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def schema_of(type: Any, /) -> Schema:
    """Return a schema of `type` that strict servers accept.

    Every field is required and no other is allowed. Those servers want an object at the top, so
    any other type is wrapped in `{"value": ...}`, which `parse` takes off again.
    A field that they cannot take raises `TypeError`.
    """
    reader = _reader(type)
    schema = (reader.wrapper or reader.adapter).json_schema()
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", getattr(type, "__name__", "answer"))[:64]
    return Schema(name, _strict(_top(schema), name), strict=True)


@overload
def parse(completion: Completion, type: type[T], /) -> T: ...
@overload
def parse(completion: Completion, type: Any, /) -> Any: ...
def parse(completion: Completion, type: Any, /) -> Any:
    """Return the final answer as a value of `type`, or raise `invalid_output`.

    The error names the fields that failed and why, and never quotes the answer. Its `problems` have
    the validators' own messages, which may.
    """
    check("the answer", completion, Completion, "; pass it whole, so that a cut one is noticed")
    reader, answer, text = _reader(type), completion.json(), final_text(completion)
    adapters = [reader.adapter]
    if reader.wrapper and isinstance(answer, dict) and answer.keys() == {"value"}:
        adapters.insert(0, reader.wrapper)
    errors = []
    for adapter in adapters:
        try:
            value = adapter.validate_json(text)
        except ValidationError as invalid:
            errors.append(invalid_answer(invalid, answer, adapter.json_schema()))
        else:
            return value.value if adapter is reader.wrapper else value
    raise errors[0]  # not in `except`: a chained error would quote the answer


class _Reader(NamedTuple):
    adapter: TypeAdapter[Any]
    wrapper: TypeAdapter[Any] | None  # of `{"value": ...}`, if the type is not an object


def _reader(type: Any) -> _Reader:
    try:
        hash(type)
    except TypeError:
        return _make_reader.__wrapped__(type, "")
    # The repr is in the cache's key: `int | float` equals `float | int` but parses differently.
    return _make_reader(type, repr(type))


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


def _strict(schema: JsonSchemaValue, place: str) -> JsonSchemaValue:
    """Rewrite a schema in the subset that strict servers take. `place` names it in errors."""
    if not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "enum", "const"} or (
        schema.get("type") == "object" and "properties" not in schema
    ):
        raise TypeError(
            f"{place}: strict servers take no Any and no dict with free keys; use a model"
        )
    if "prefixItems" in schema:
        raise TypeError(f"{place}: strict servers take no tuple of fixed length; use a list")
    strict: JsonSchemaValue = {}
    for key, value in schema.items():
        if key == "properties":
            strict[key] = {name: _strict(inner, f"{place}.{name}") for name, inner in value.items()}
        elif key == "$defs":
            strict[key] = {name: _strict(inner, name) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf"):
            strict["anyOf"] = [_strict(inner, place) for inner in value]
        elif key == "items":
            strict[key] = _strict(value, place)
        elif key == "format" and value not in _FORMATS:
            continue
        elif key not in ("default", "discriminator", "uniqueItems"):
            strict[key] = value
    if "properties" in strict:
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    if "$ref" in strict and len(strict) > 1:  # nothing may stand beside a reference
        strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
    return strict
