"""Reading what a program passes to the `openai` package."""

from collections.abc import Mapping
from typing import Any

from .._values.checks import freeze
from .._values.errors import Error
from .._values.parts import Opaque, Part
from .._values.request import Request
from ._server import read_request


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
    body |= freeze("extra_body", body.pop("extra_body", None) or {})  # as the SDK does
    request = read_request(body)
    if request.origin and request.origin.demands:  # a program's request would lose them silently
        raise ValueError(f"svir cannot keep {request.origin.demands[0]!r}")
    if any(_is_unread_media(part) for message in request.messages for part in message.parts):
        raise ValueError("an image or a file must be given as base64 data or as an http URL")
    return request.replace(headers=headers, origin=None)


def _is_unread_media(part: Part) -> bool:
    """Such a part may name a path, which some servers would read from their own disk."""
    data = part.data if isinstance(part, Opaque) else {}
    file = data.get("file")
    return "image_url" in data or (isinstance(file, dict) and "file_data" in file)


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
