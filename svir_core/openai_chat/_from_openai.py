"""Reading what a program passes to the `openai` package."""

from collections.abc import Mapping
from typing import Any

from .._values.checks import freeze
from .._values.errors import Error
from .._values.request import Request
from ..server._fields import Notes, read_body
from ._server.request import read_fields

# Inside a message or a tool, the fields that svir has none for and keeps all the same.
_KEPT = ("cache_control", "reasoning_details", "extra_content")


def request_from_openai(arguments: Mapping[str, Any]) -> Request:
    try:
        return _read(dict(arguments) if isinstance(arguments, Mapping) else arguments)
    except (Error, TypeError) as wrong:
        reason = wrong.detail if isinstance(wrong, Error) else wrong
        raise ValueError(f"not a Chat Completions request that svir can keep: {reason}") from None


def _read(arguments: dict[str, Any]) -> Request:
    if isinstance(arguments, dict) and isinstance(arguments.get("messages"), list | tuple):
        arguments["messages"] = [_plain(message) for message in arguments["messages"]]
    body = dict(freeze("the body", _without_omitted(arguments)))
    headers = body.pop("extra_headers", None) or {}
    extra_body = dict(freeze("extra_body", body.pop("extra_body", None) or {}))
    body |= {key: extra_body.pop(key) for key in [*extra_body] if key in body}  # as the SDK does
    body.pop("stream", None)

    notes = Notes("chat", keeps_roles=False)
    request = read_body(read_fields, body, notes)
    lost = [own.path for own in notes.content.values()]
    for path in notes.unread:
        is_nested = path.startswith(("messages[", "tools[", "response_format."))
        if is_nested and path.rpartition(".")[2] not in _KEPT:
            lost.append(path)
    extra = request.extra_for.get("chat", {})
    lost += [key for key in ("tool_choice", "reasoning_effort") if key in extra]
    if lost:
        raise ValueError(f"svir cannot keep {lost[0][:80]!r}")
    return request.replace(extra={**extra, **extra_body}, extra_for={}, headers=headers)


def _plain(value: Any) -> Any:
    """The SDK also takes the messages and the calls that it returned, which are pydantic's."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude={"parsed"}, exclude_none=True, warnings=False)
    if isinstance(value, Mapping) and isinstance(value.get("tool_calls"), list):
        value = {**value, "tool_calls": [_plain(call) for call in value["tool_calls"]]}
    return {**value, "parsed": None} if isinstance(value, Mapping) and "parsed" in value else value


def _without_omitted(arguments: Any) -> Any:
    """Take out the arguments that are the SDK's `omit` or `NOT_GIVEN`."""
    if not isinstance(arguments, dict):
        return arguments
    return {k: v for k, v in arguments.items() if type(v).__name__ not in ("Omit", "NotGiven")}
