"""Keeping the operator's changes to a request out of the response, which repeats the request.

A gateway's caller must not learn the instructions, tools or other fields that a layer or the
client's `extra` added. They are taken out as the response is decoded, so that a cache does not have
them either. A `Writer` then fills the gaps with the caller's own values.
"""

from collections.abc import Mapping

from .._encoding.encoder import extra_of
from .._values.jsontext import Object, without
from .._values.request import Request

_KEYS = {
    "system": "instructions",
    "tools": "tools",
    "web_search": "tools",
    "tool_choice": "tool_choice",
    "response_format": "text",
}
_HOW_IT_RAN = {"model", "service_tier"}  # in a response, these are facts and no mere echo


def changed_fields(request: Request, client_extra: Mapping[str, object]) -> set[str]:
    """Return the keys of the body whose values may not be the caller's, other than settings."""
    if not request.origin or request.origin.protocol != "responses":
        return set()
    as_read = request.origin.as_read
    keys = {key for name, key in _KEYS.items() if getattr(request, name) != getattr(as_read, name)}
    before, after = extra_of(as_read, "responses"), extra_of(request, "responses")
    keys.update(client_extra, (key for key, value in after.items() if value != before.get(key)))
    return keys - _HOW_IT_RAN


def without_echo_of(keys: set[str], event: Object) -> Object:
    """Take the keys out of an event's response, or out of a response that came whole."""
    if isinstance(response := event.get("response"), dict):
        return {**event, "response": without(response, keys)}
    return without(event, keys) if "output" in event else event
