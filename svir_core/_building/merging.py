"""Merges the fields of a stream's events into those of one whole answer, whatever their names."""

from collections.abc import Iterable
from typing import Any

from .._values.errors import Error
from .._values.jsontext import MAX_DEPTH, Object, only_objects

# These say what an object is, so a server repeats them and never splits them.
_LABELS = ("type", "id", "role", "format")


def latest(objects: Iterable[Object], depth: int = 0) -> Object:
    """Merge objects that each describe the state so far. The last value that is not null wins."""
    if len(objects := [*objects]) == 1:
        return dict(objects[0])
    merged = {}
    for key, values in _by_key(objects, depth).items():
        is_nested = len(values) > 1 and isinstance(values[-1], dict)
        merged[key] = latest(only_objects(values), depth + 1) if is_nested else values[-1]
    return merged


def joined(objects: Iterable[Object], depth: int = 0) -> Object:
    """Merge objects that each add to those before, as the deltas of Chat Completions do.

    Strings and lists are concatenated, and the entries of a list that share an `index` are merged.
    At the top, a string that is the same in every object is a label, and is kept once.
    """
    merged: Object = {}
    for key, values in _by_key(objects, depth).items():
        last = values[-1]
        pieces = [value for value in values if type(value) is type(last)]
        if isinstance(last, dict):
            merged[key] = joined(pieces, depth + 1)
        elif isinstance(last, list):
            merged[key] = _joined_lists(pieces, depth + 1) if len(pieces) > 1 else last
        elif isinstance(last, str) and key not in _LABELS and (depth or len(set(pieces)) > 1):
            merged[key] = "".join(pieces)
        else:
            merged[key] = last
    return merged


def _joined_lists(lists: list[list[Any]], depth: int) -> list[Any]:
    groups: dict[object, list[Any]] = {}
    for entry in (entry for entries in lists for entry in entries):
        index = entry.get("index") if isinstance(entry, dict) else None
        groups.setdefault(index if type(index) is int else object(), []).append(entry)
    return [joined(group, depth) if len(group) > 1 else group[0] for group in groups.values()]


def _by_key(objects: Iterable[Object], depth: int) -> dict[str, list[Any]]:
    """Return each key's values that are not null, or `[None]` if it has no other."""
    if depth > MAX_DEPTH:
        raise Error("response_limit", f"the response nests deeper than {MAX_DEPTH} levels")
    found: dict[str, list[Any]] = {}
    for source in objects:
        for key, value in source.items():
            values = found.setdefault(key, [])
            if value is not None:
                values.append(value)
    return {key: values or [None] for key, values in found.items()}
