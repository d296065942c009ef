"""Checks at the end of an answer that tool calls are complete and have unique ids."""

import json
import re
from itertools import pairwise

from .._values.checks import make_unchecked
from .._values.errors import Error
from .._values.jsontext import Object, field, parse, parse_at, safe_copy, serialise
from .._values.parts import ToolCall, make_call_id
from .._values.repairs import Repair
from .builder import AnswerBuilder
from .pending import PendingCall

_SPACE = re.compile(r"[ \t\r\n]*")
# A model that writes a raw line break into a string can be cut off too.
_TOLERANT = json.JSONDecoder(strict=False)


def read_arguments(source: Object, answer: AnswerBuilder) -> str:
    """Return the field `arguments`, which some servers send parsed."""
    if isinstance(source.get("arguments"), dict):
        answer.repair(Repair.OBJECT_ARGUMENTS)
        return serialise(source["arguments"])
    return field(source, "arguments", str) or ""


def whole_arguments(pieces: list[str], answer: AnswerBuilder) -> str | None:
    """Return a tool call's arguments as JSON text, or None if they were cut off.

    Lenient mode also repairs `null`, fragments that each repeat all the earlier ones, and an object
    that was sent twice. Any other invalid JSON is the model's own mistake. It is returned
    unchanged, so that the application can report it to the model.
    """
    text = "".join(pieces)
    if text.startswith("{") and (parsed := parse_at(text, 0)) and parsed[1] == len(text):
        return text
    found, rest = _leading_objects(text)
    if not rest and len(found) <= 1:
        return text if found else "{}"
    if not answer.strict:
        if text.strip() == "null":
            answer.repair(Repair.NULL_ARGUMENTS)
            return "{}"
        if _is_cumulative(pieces):
            answer.repair(Repair.REPEATED_ARGUMENTS)
            return whole_arguments(pieces[-1:], answer)
        if not rest:
            answer.repair(Repair.REPEATED_ARGUMENTS)
            return _only_object(found)
    return None if rest and is_cut(rest) else text


def make_calls(
    calls: list[PendingCall], arguments: list[str], answer: AnswerBuilder
) -> list[ToolCall | None]:
    """Build the tool calls, each with a unique id. An exact duplicate becomes None."""
    taken = {call.id for call in calls if call.id}
    has_duplicates = share_an_id(calls)
    used: set[str] = set()
    seen: set[tuple[str, str, str]] = set()
    result: list[ToolCall | None] = []
    for call, text in zip(calls, arguments, strict=True):
        id, name = call.id, "".join(call.names)
        if id and has_duplicates:
            if (key := (id, name, canonical(text))) in seen:
                answer.repair(Repair.REPEATED_CALL)
                result.append(None)
                continue
            seen.add(key)
        if not id or id in used:
            if id or answer.expects_call_ids:
                answer.repair(Repair.CALL_ID)
            id = make_call_id(answer.id, answer.created, call.index, name, text)
            while id in taken:
                id = make_call_id(id)
            taken.add(id)
        used.add(id)
        opaque = call.opaque_for(answer.protocol)
        result.append(make_unchecked(ToolCall, id=id, name=name, arguments=text, opaque=opaque))
    return result


def share_an_id(calls: list[PendingCall]) -> bool:
    ids = [call.id for call in calls if call.id]
    return len(set(ids)) < len(ids)


def canonical(arguments: str) -> str:
    """Return a text that is the same for equal arguments, however they are written."""
    value = parse(arguments)
    return arguments if value is None else json.dumps(safe_copy(value), sort_keys=True)


def is_cut(text: str) -> bool:
    """Say whether `text` stops in the middle of a JSON value, as opposed to being invalid.

    For truncated JSON, the parser fails only at the very end of the input. But it reports an
    unfinished token, such as a string or `tru`, at that token's start. So each way to complete the
    last token is tried as well.
    """
    endings = ['0000"', 'n"', "0"]  # for a string or its \u escape, a backslash, and a number
    for literal in ("true", "false", "null"):
        endings += [literal[n:] for n in range(1, len(literal)) if text.endswith(literal[:n])]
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


def _only_object(found: list[str]) -> str:
    """Return the object that was sent several times, perhaps after an empty one."""
    if canonical(found[0]) == "{}":
        found = found[1:]
    if len(set(map(canonical, set(found)))) > 1:
        raise Error("protocol", "one tool call has several different objects as its arguments")
    return found[0]
