"""Judging the arguments of a call, once all of them have come."""

import json
import re
from itertools import pairwise

from .._values.errors import Error
from .._values.jsontext import Object, field, keep, parse, parse_at, serialise
from .._values.repairs import Repair
from .builder import Draft

_SPACE = re.compile(r"[ \t\r\n]*")
# A model that writes a raw line break into a string can be cut off too.
_TOLERANT = json.JSONDecoder(strict=False)


def read_arguments(source: Object, draft: Draft) -> str:
    """Return the field `arguments`, which some servers send parsed."""
    if isinstance(source.get("arguments"), dict):
        draft.repair(Repair.OBJECT_ARGUMENTS)
        return serialise(source["arguments"])
    return field(source, "arguments", str) or ""


def judge(pieces: list[str], draft: Draft) -> str | None:
    """Return a call's arguments, or None if they were cut.

    What is neither an object nor cut is the model's mistake, and is returned as it came.
    """
    text = "".join(pieces)
    found, rest = _leading_objects(text)
    if not rest and len(found) <= 1:
        return text if found else "{}"
    if not draft.strict:
        if text.strip() == "null":
            draft.repair(Repair.NULL_ARGUMENTS)
            return "{}"
        if _is_cumulative(pieces):
            draft.repair(Repair.REPEATED_ARGUMENTS)
            return judge(pieces[-1:], draft)
        if not rest:
            draft.repair(Repair.REPEATED_ARGUMENTS)
            return _the_one(found)
    return None if rest and is_cut(rest) else text


def canonical(arguments: str) -> str:
    """Return a text that is the same for equal arguments, however they are written."""
    value = parse(arguments)
    return arguments if value is None else json.dumps(keep(value), sort_keys=True)


def is_cut(text: str) -> bool:
    """Say whether `text` stops in the middle of a JSON value.

    It does if the parser finds no fault before the end, once the last token is completed.
    """
    endings = ['0000"', 'n"', "0"]  # for a string or its \u escape, a backslash, and a number
    for word in ("true", "false", "null"):
        endings += [word[n:] for n in range(1, len(word)) if text.endswith(word[:n])]
    for ending in ("", *endings):
        try:
            _TOLERANT.decode(text + ending)
        except json.JSONDecodeError as fault:
            if fault.pos == len(fault.doc):
                return True
        except (ValueError, RecursionError):
            return False
        else:
            return bool(ending)
    return False


def _leading_objects(text: str) -> tuple[list[str], str]:
    """Split `text` into the JSON objects that stand in a row at its start, and the rest."""
    found: list[str] = []
    end = 0
    while True:
        start = space.end() if (space := _SPACE.match(text, end)) else end
        if not text.startswith("{", start) or not (parsed := parse_at(text, start)):
            return found, text[start:]
        end = parsed[1]
        found.append(text[start:end])


def _is_cumulative(pieces: list[str]) -> bool:
    return (
        len(pieces) > 1
        and pieces[-1].lstrip().startswith("{")
        and all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    )


def _the_one(found: list[str]) -> str:
    if canonical(found[0]) == "{}":
        found = found[1:]
    if len(set(map(canonical, set(found)))) > 1:
        raise Error("protocol", "one call has several different objects as its arguments")
    return found[0]
