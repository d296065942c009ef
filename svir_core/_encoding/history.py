"""Putting a conversation's tool results where servers want them.

Every protocol wants a result right after the answer that holds its call. Chat templates that print
no call ids also need the results in the order of the calls, or the model reads one in another's
place.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from .._values.parts import Opaque, Part, Text, ToolCall, ToolResult
from .._values.request import Message
from .context import result_text

_NO_RESULT = "This tool call was not run, so it has no result."


@dataclass
class _Turn:
    """An answer, its results, and the other messages up to the next answer."""

    answer: list[Message] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[int, ToolResult] = field(default_factory=dict)  # by their call's position
    unpaired: list[Part] = field(default_factory=list)  # opaque results, and those with no call
    others: list[Message] = field(default_factory=list)


def in_order(messages: Sequence[Message], *, completes: bool = False) -> Sequence[Message]:
    """Return the history with each result in its place, or `messages` itself if all are.

    With `completes`, a call that has no result gets a stand-in, and a result that has no call
    becomes a user's text. Servers refuse a history with either.
    """
    if _is_in_order(messages):
        return messages
    turns = _turns_of(messages)
    ordered = [
        message
        for turn in turns
        # An answer that ends the history is to be continued, so its calls are not yet due.
        for message in _write_turn(
            turn, completes, turn is turns[-1] and messages[-1].role == "assistant"
        )
    ]
    return messages if _flattened(ordered) == _flattened(messages) else ordered


def _is_in_order(messages: Sequence[Message]) -> bool:
    due: deque[str] = deque()  # the ids of the calls that wait for a result
    for message in messages:
        role = message.role
        if role == "tool":
            for part in message.parts:
                if not due or getattr(part, "call_id", None) != due.popleft():
                    return False
        elif due:
            return False
        elif role == "assistant":
            for part in message.parts:
                if type(part) is ToolCall:
                    due.append(part.id)
    return not due or messages[-1].role == "assistant"


def _turns_of(messages: Sequence[Message]) -> list[_Turn]:
    turns = [_Turn()]
    # Some servers number their calls anew in each answer, so an id means its latest calls.
    waiting: dict[str, deque[tuple[_Turn, int]]] = {}
    for role, run in groupby(messages, lambda message: message.role):
        if role == "assistant":
            turns.append(turn := _Turn([*run]))
            turn.calls = [call for message in turn.answer for call in message.calls]
            waiting |= {call.id: deque() for call in turn.calls}
            for position, call in enumerate(turn.calls):
                waiting[call.id].append((turn, position))
        elif role != "tool":
            turns[-1].others += run
        else:
            for part in (part for message in run for part in message.parts):
                if isinstance(part, ToolResult) and (calls := waiting.get(part.call_id)):
                    owner, position = calls.popleft()
                    owner.results[position] = part
                elif not turns[-1].others or (turns[-1].calls and isinstance(part, Opaque)):
                    turns[-1].unpaired.append(part)
                else:
                    turns[-1].others.append(Message("tool", [part]))
    return turns


def _write_turn(turn: _Turn, completes: bool, is_open: bool) -> Iterator[Message]:
    yield from turn.answer
    # An opaque part may be the result that seems to be missing.
    fills_gaps = completes and not is_open and Opaque not in map(type, turn.unpaired)
    results: list[Part] = [
        turn.results.get(position) or ToolResult(call.id, _NO_RESULT, is_error=True)
        for position, call in enumerate(turn.calls)
        if fills_gaps or position in turn.results
    ]
    results += (part for part in turn.unpaired if isinstance(part, Opaque))
    if results:
        yield Message("tool", results)
    orphans = [Message("tool", [part]) for part in turn.unpaired if not isinstance(part, Opaque)]
    for message in (*orphans, *turn.others):
        first = message.parts[0]
        yield _as_users_text(first) if completes and isinstance(first, ToolResult) else message


def _as_users_text(result: ToolResult) -> Message:
    label = f"The result of an earlier tool call ({result.call_id}):"
    return Message("user", [Text(f"{label}\n{result_text(result)}"), *result.attachments])


def _flattened(messages: Sequence[Message]) -> list[object]:
    """How results are grouped into messages makes no difference on the wire."""
    return [item for m in messages for item in (m.parts if m.role == "tool" else [m])]
