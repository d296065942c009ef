"""Assembles tool call arguments that Vertex AI streams as pairs of a JSON Path and a value."""

import re
from itertools import pairwise
from typing import Any

from .._values.errors import Error
from .._values.jsontext import MAX_DEPTH, Object, field, parse, serialise

# One step of a JSON Path that names a single place: `.key`, `[0]`, `['key']` or `["key"]`.
_STEP = (
    r"""\.(?P<plain>[^.\[]+)|\[(?P<index>[0-9]{1,9})\]"""
    r"""|\[(?P<quoted>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\]"""
)
_KINDS = {"stringValue": (str,), "numberValue": (int, float), "boolValue": (bool,)}


class _Pieces(list[str]):
    """A string that is still growing."""


class PartialArguments:
    """The arguments so far. Paths may come in any order, so there is no JSON until the end."""

    def __init__(self) -> None:
        self._root: Object = {}
        self._strings: list[tuple[Any, str | int]] = []  # the places that hold `_Pieces`

    def update(self, whole: Object) -> None:
        """Add arguments that came whole."""
        if not whole.keys().isdisjoint(self._root):
            raise _contradiction()
        self._root |= whole

    def add(self, piece: Object) -> None:
        kind = next((key for key in _KINDS if piece.get(key) is not None), None)
        if kind is None and "nullValue" not in piece:
            return
        value = piece[kind] if kind else None
        if kind and type(value) not in _KINDS[kind]:
            raise Error("protocol", f"the response's `{kind}` is of another type")

        steps = _steps(field(piece, "jsonPath", str) or "")
        holder: Any = self._root
        for step, following in pairwise(steps):
            holder = _setdefault(holder, step, [] if isinstance(following, int) else {})
        new = _Pieces() if isinstance(value, str) else value
        held = _setdefault(holder, steps[-1], new)
        if isinstance(value, str) and isinstance(held, _Pieces):
            held.append(value)
            if held is new:
                self._strings.append((holder, steps[-1]))
        elif type(held) is not type(value) or held != value:
            raise _contradiction()

    def text(self) -> str:
        """Return the JSON. Nothing may be added afterwards."""
        for holder, step in self._strings:
            holder[step] = "".join(holder[step])
        return serialise(self._root)


def _setdefault(holder: Any, step: str | int, default: Any) -> Any:
    if type(holder) is dict and isinstance(step, str):
        return holder.setdefault(step, default)
    if type(holder) is not list or not isinstance(step, int) or step > len(holder):
        raise _contradiction()
    if step == len(holder):
        holder.append(default)
    return holder[step]


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    match, position = re.compile(_STEP).match, 1
    while len(steps) < MAX_DEPTH and (found := match(path, position)):
        steps.append(int(found["index"]) if found["index"] else found["plain"] or _key(found[0]))
        position = found.end()
    if not path.startswith("$") or not steps or position < len(path):
        raise _no_path()
    return steps


def _key(step: str) -> str:
    """Read a key in brackets and quotes. Its escapes are those of JSON, and `\\'`."""
    in_json = {"\\'": "'", '"': '\\"'}
    escaped = re.sub(r'\\.|"', lambda found: in_json.get(found[0], found[0]), step[2:-2])
    if not isinstance(key := parse(f'"{escaped}"'), str):
        raise _no_path()
    return key


def _no_path() -> Error:
    return Error("protocol", "a fragment of a tool call's arguments has an invalid JSON Path")


def _contradiction() -> Error:
    return Error("protocol", "the fragments of a tool call's arguments contradict each other")
