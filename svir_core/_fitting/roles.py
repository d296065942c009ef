"""Changing the order of a history's roles, for a server whose chat template insists on one.

Each change keeps all the content, and depends only on what came before in the history. So a later
turn begins as this one did, and the server's cache of the prompt holds. The one exception is a
system message that has to move to the front.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from .._encoding.context import attachments_as_parts
from .._encoding.history import in_order
from .._values.parts import Part, Text, ToolResult
from .._values.request import Message
from .fitted import Fitted

_Reorder = Callable[[Sequence[Message], str], Iterator[Message]]


def reorder(fitted: Fitted, change: str, protocol: str) -> Fitted:
    """Make the change that has this name in `CHANGES`."""
    request = fitted.request
    opening = [Message("system", [request.system])] if request.system else []
    before = [*opening, *request.messages]
    if (after := [*CHANGES[change](before, protocol)]) == before:
        return fitted
    if opening and after[:1] == opening:
        return fitted.changed("role_order", messages=after[1:])
    return fitted.changed("role_order", system=None, messages=after)


def _system_first(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Join all system messages into one at the front."""
    system = [message for message in messages if message.role == "system"]
    if system:
        yield _joined(system)
    yield from (message for message in messages if message.role != "system")


def _no_system(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Say in a user's message what the system said."""
    relabelled = [Message("user", _content(m)) if m.role == "system" else m for m in messages]
    yield from _alternating(relabelled, protocol) if relabelled != messages else messages


def _alternating(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Merge neighbours of one role."""
    for role, run in groupby(_with_attachments_apart(messages, protocol), lambda m: m.role):
        pieces = [*run]
        yield from pieces if role == "tool" else [_joined(pieces)]


def _answer_after_results(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Put a short assistant's turn between a tool result and a user's message."""
    previous = None
    for message in _with_attachments_apart(messages, protocol):
        if previous == "tool" and message.role in ("user", "system"):
            yield Message("assistant", ["Done."])
        yield message
        previous = message.role


def _user_first(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    first = next(
        (n for n, message in enumerate(messages) if message.role != "system"), len(messages)
    )
    yield from messages[:first]
    if first == len(messages) or messages[first].role == "assistant":
        yield Message("user", ["Please begin."])
    yield from messages[first:]


def _results_in_place(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """A caller's history on its own protocol is put in order only once a server has refused it."""
    yield from in_order(messages)


def _all_results(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    yield from in_order(messages, completes=True)


def _with_attachments_apart(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Chat's encoder puts a result's attachments in a user's message, which is a role like any."""
    for role, run in groupby(messages, lambda message: message.role):
        pieces = [*run]
        results = [
            p for m in pieces for p in m.parts if isinstance(p, ToolResult) and p.attachments
        ]
        if not results or protocol in ("messages", "responses"):
            yield from pieces
            continue
        parts = (p for m in pieces for p in m.parts)
        yield Message(
            role, [replace(p, attachments=()) if isinstance(p, ToolResult) else p for p in parts]
        )
        yield Message("user", [p for r in results for p in attachments_as_parts(r, r.call_id)])


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    parts: list[Part] = []
    for message in messages:
        if parts and message.role == "assistant" and message.text:
            parts.append(Text("\n\n"))  # an answer's texts are joined with nothing between them
        parts += _content(message)
    return Message(messages[0].role, parts)


def _content(message: Message) -> list[Part]:
    """Leave out the note that a system message was a `developer`'s."""
    return [part for part in message.parts if "role" not in getattr(part, "data", ())]


CHANGES: dict[str, _Reorder] = {
    "results": _results_in_place,
    "all_results": _all_results,
    "system": _system_first,
    "alternate": _alternating,
    "after_results": _answer_after_results,
    "user_first": _user_first,
    "no_system": _no_system,
}
