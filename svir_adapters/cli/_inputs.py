"""The files that the user hands over: a prompt, attachments, a schema, a capture.

The name `-` stands for standard input. Text is UTF-8, with or without a byte order mark.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from svir_core import Document, Error, Image, Schema, TextFile
from svir_core._values.media import (
    IMAGE_TYPES,
    PDF,
    UNKNOWN_TYPE,
    document_type,
    is_text,
    type_by_name,
)

from ._arguments import UsageError
from ._pipes import read_standard_input


def read_pieces(name: str) -> Iterator[bytes]:
    if name == "-":
        yield from read_standard_input()
        return
    try:
        with open(name, "rb") as file:
            yield from iter(file.read1, b"")
    except OSError as failure:
        raise UsageError(f"cannot read {name!r}: {failure.strerror}") from None


def read_text(name: str) -> str:
    try:
        return _decode(b"".join(read_pieces(name)))
    except ValueError:
        raise UsageError(f"{_source_name(name)} is not UTF-8 text; save it as that") from None


def read_attachment(name: str) -> Image | Document | TextFile:
    if name == "-":
        if not (text := read_text(name)):  # as when the command before the pipe has failed
            raise UsageError("standard input is empty, so there is nothing to attach")
        return TextFile.from_bytes(text.encode(), name="stdin")
    path = Path(name)
    try:
        data = path.read_bytes()
    except OSError as failure:
        problem = f"cannot be read ({failure.strerror}); check the path"
        raise Error("attachment", f"{_source_name(name)} {problem}") from None
    media_type = document_type(data, type_by_name(path.name) or UNKNOWN_TYPE)
    if media_type in IMAGE_TYPES.values():
        return Image.from_bytes(data, media_type=media_type)
    if media_type != PDF:
        with suppress(ValueError):
            return TextFile.from_bytes(_decode(data).encode(), name=path.name)
    if media_type == UNKNOWN_TYPE or is_text(media_type):
        problem = "is neither UTF-8 text nor of a known type; save it as UTF-8, or check its suffix"
        raise Error("attachment", f"{_source_name(name)} {problem}")
    return Document.from_bytes(data, name=path.name, media_type=media_type)


def read_schema(name: str) -> Schema:
    text = read_text(name)
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise ValueError("it must be a JSON object")
        if wrappers := schema.keys() & {"schema", "json_schema"}:
            raise ValueError(f"save only what is under its key {min(wrappers)!r}")
        return Schema("answer", schema, strict=_suits_strict_servers(schema))
    except (ValueError, RecursionError) as failure:
        raise UsageError(f"{_source_name(name)} is not a JSON Schema: {failure}") from None


def _suits_strict_servers(schema: object) -> bool:
    """Strict servers need every object to require all of its fields and to allow no other."""
    if isinstance(schema, list):
        return all(map(_suits_strict_servers, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" or "properties" in schema:
        fields, required = schema.get("properties"), schema.get("required", [])
        if not isinstance(fields, dict) or not isinstance(required, list):
            return False
        if schema.get("additionalProperties") is not False:
            return False
        if any(field not in required for field in fields):
            return False
    for key, value in schema.items():
        # The keys inside these are the user's names, which may look like keywords.
        has_names = key in ("properties", "$defs", "definitions") and isinstance(value, dict)
        if not _suits_strict_servers([*value.values()] if has_names else value):
            return False
    return True


def _decode(data: bytes) -> str:
    if b"\0" in data:
        raise ValueError("UTF-16 and binary data can pass for UTF-8")
    return data.decode("utf-8-sig")


def _source_name(name: str) -> str:
    return "standard input" if name == "-" else f"the file {name!r}"
