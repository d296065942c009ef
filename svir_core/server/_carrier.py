"""Carrying signed reasoning through a client of another protocol.

Clients drop the fields that they do not know, so what a backend wants back is packed into one that
they keep: a signature, or a call's id. Such a *carrier* is an outline of the answer's parts since
the carrier before it, and then of the calls that follow it. On the next turn `restore` rebuilds
those parts. No server keeps anything meanwhile.

A carrier comes back from the caller, who can write anything into it. So it gives back only the
strings that its protocol's `carried` lists, and one that is damaged gives back nothing.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._protocol_table import PROTOCOL_NAMES
from .._values.jsontext import Object, compact, only_objects, parse, present
from .._values.parts import AnswerPart, Opaque, Part, Reasoning, Text, ToolCall, opaque_of
from ._role import role_named

# Clients store conversations, so later versions must go on reading this form. With the mark, a
# carrier is valid base64, which some clients demand of a signature.
MARK = "svir0001"
_KINDS = {"text": Text, "reasoning": Reasoning, "call": ToolCall, "opaque": Opaque}
_NAMES = {kind: name for name, kind in _KINDS.items()}
# The kind of an entry for the tool call just before the carrier. A long call is sent while it is
# written, and so before its signature is known.
EARLIER_CALL = "earlier_call"


class Carrier(NamedTuple):
    """A carrier that came back, among the parts of an assistant's message."""

    sealed: str
    shown: str = ""  # the reasoning of the block whose signature it is


def filter_to_shape(shape: Any, value: Any) -> Any:
    """Return as much of `value` as fits `shape`, or None.

    A shape is `str`, a tuple of the values that are allowed, a list of one shape, or a dict of
    shapes. If a field whose shape is a tuple has none of those values, its whole object is dropped.
    """
    if shape is str:
        return value if isinstance(value, str) else None
    if isinstance(shape, tuple):
        return value if value in shape else None
    if isinstance(shape, list):
        items = value if isinstance(value, list) else []
        return [kept for item in items if (kept := filter_to_shape(shape[0], item))] or None
    if not isinstance(value, dict):
        return None
    fields = {key: filter_to_shape(inner, value.get(key)) for key, inner in shape.items()}
    if any(isinstance(shape[key], tuple) and kept is None for key, kept in fields.items()):
        return None
    return present(fields) or None


def _carried(kind: type, protocol: object, data: object) -> Object | None:
    if protocol not in PROTOCOL_NAMES:
        return None
    kept: Object | None = filter_to_shape(role_named(protocol).carried.get(kind, {}), data)
    return kept


# Going out.


def outline(part: AnswerPart, *, with_opaque: bool = True, is_shown: bool = False) -> Object:
    """Describe a part. Reasoning that `is_shown` comes back beside the carrier, not in it."""
    entry: Object = {"kind": _NAMES[type(part)]}
    if isinstance(part, Text):
        entry["length"] = len(part.text)
    elif isinstance(part, Reasoning):
        entry["source"] = part.source
        if not is_shown:
            entry["text"] = part.text
    opaque = opaque_of(part) if with_opaque else None
    if opaque and (data := _carried(type(part), opaque.protocol, opaque.data)):
        entry |= {"protocol": opaque.protocol, "data": data}
    return entry


def seal(entries: Sequence[Object]) -> str | None:
    """Return the carrier, or None if it would bring nothing back."""
    if not any("data" in entry or "source" in entry for entry in entries):
        return None
    return _pack(entries)


def seal_summary(text: str) -> str:
    """Return a carrier for the summary of a compacted conversation."""
    return _pack([{"kind": "summary", "text": text}])


def _pack(entries: Sequence[Object]) -> str:
    packed = compact(entries).encode(errors="backslashreplace")
    # Spaces fill the last group of three bytes, so that the base64 needs no "=".
    return MARK + urlsafe_b64encode(packed + b" " * (-len(packed) % 3)).decode()


def id_with(call_id: str, carrier: str | None) -> str:
    return f"{call_id}_{carrier}" if carrier else call_id


# Coming back.


def is_carrier(signature: object) -> bool:
    return isinstance(signature, str) and signature.startswith(MARK)


def summary_in(sealed: str) -> str | None:
    match _unseal(sealed):
        case [{"kind": "summary", "text": str(text)}]:
            return text
    return None


def split_id(call_id: str) -> tuple[str, Carrier | None]:
    own, found, rest = call_id.partition(f"_{MARK}")
    return (own, Carrier(MARK + rest)) if own and found else (call_id, None)


def restore(items: Iterable[Part | Carrier]) -> list[Part]:
    """Return the parts of an assistant's message, with what its carriers bring back."""
    parts: list[Part] = []
    start = 0  # of the parts since the last carrier
    calls: deque[Opaque | None] = deque()  # for the calls that follow
    for item in items:
        if isinstance(item, Carrier):
            entries = _unseal(item.sealed)
            calls = deque(_opaque(ToolCall, e) for e in entries if e.get("kind") == "call")
            _sign_earlier_call(entries, parts)
            parts[start:] = _rebuild(entries, parts[start:], item.shown)
            start = len(parts)
        elif isinstance(item, ToolCall) and calls and (opaque := calls.popleft()):
            parts.append(replace(item, opaque=opaque))
        else:
            parts.append(item)
    return parts


def _sign_earlier_call(entries: list[Object], parts: list[Part]) -> None:
    entry = next((entry for entry in entries if entry.get("kind") == EARLIER_CALL), None)
    if entry and parts and isinstance(parts[-1], ToolCall):
        parts[-1] = replace(parts[-1], opaque=_opaque(ToolCall, entry) or parts[-1].opaque)


def _unseal(sealed: str) -> list[Object]:
    try:
        entries = parse(urlsafe_b64decode(sealed.removeprefix(MARK)).decode())
    except ValueError:
        return []
    return only_objects(entries)


def _opaque(kind: type, entry: Object) -> Opaque | None:
    data = _carried(kind, entry.get("protocol"), entry.get("data"))
    return Opaque(entry["protocol"], data) if data else None


def _rebuild(entries: list[Object], seen: list[Part], shown: str) -> list[Part]:
    """Lay an outline over the parts that the caller sent before its carrier."""
    # The parts up to an earlier answer's last call are not in the outline.
    first = max((n + 1 for n, part in enumerate(seen) if isinstance(part, ToolCall)), default=0)
    earlier, seen = seen[:first], seen[first:]
    text = "".join(part.text for part in seen if isinstance(part, Text))
    lengths = [entry.get("length") for entry in entries if entry.get("kind") == "text"]
    counted = [length for length in lengths if type(length) is int and length >= 0]
    is_same_text = counted == lengths and sum(counted) == len(text)

    rebuilt: list[Part] = []
    position = 0
    for entry in entries:
        kind, source = entry.get("kind"), entry.get("source")
        if kind == "text" and is_same_text:
            start, position = position, position + int(entry["length"])
            rebuilt.append(Text(text[start:position], opaque=_opaque(Text, entry)))
        elif kind == "reasoning" and isinstance(source, str) and source:
            reasoning = entry["text"] if isinstance(entry.get("text"), str) else shown
            rebuilt.append(Reasoning(reasoning, source, opaque=_opaque(Reasoning, entry)))
            shown = ""  # once only, or a small body could make a huge request
        elif kind == "opaque" and (opaque := _opaque(Opaque, entry)):
            rebuilt.append(opaque)

    has_reasoning = any(isinstance(part, Reasoning) for part in rebuilt)
    others = [
        part
        for part in seen
        if not (isinstance(part, Text) and is_same_text)
        and not (isinstance(part, Reasoning) and has_reasoning and not part.opaque)
    ]
    return [*earlier, *others, *rebuilt] if is_same_text else [*earlier, *rebuilt, *others]
