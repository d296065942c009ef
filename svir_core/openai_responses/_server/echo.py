"""The fields in which a response repeats its request's options."""

from collections.abc import Mapping
from typing import Any

from ..._values.jsontext import Object, only_objects, present
from ..._values.request import Request

# Open Responses requires each of these. The values are those of a request that sets none.
_DEFAULTS: Object = {
    **dict.fromkeys(("instructions", "previous_response_id", "reasoning", "max_output_tokens")),
    **dict.fromkeys(("max_tool_calls", "safety_identifier", "prompt_cache_key")),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {},
    "truncation": "disabled",
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "background": False,
    "service_tier": "default",
    "metadata": {},
}
_FUNCTION = dict.fromkeys(("description", "parameters", "strict"))


def echo_of(request: Request) -> Object:
    """Return the options as the caller wrote them, with the fields that a response requires."""
    origin = request.origin
    body = origin.body if origin and origin.protocol == "responses" else {}
    echo = present({key: body.get(key) for key in _DEFAULTS})
    # A request may leave these null or unset, but a response must have the values that were used.
    if isinstance(text := echo.get("text"), dict):
        echo["text"] = {k: present(v) if type(v) is dict else v for k, v in present(text).items()}
    if isinstance(choice := echo.get("tool_choice"), dict) and "tools" in choice:
        echo["tool_choice"] = {"mode": "auto", **present(choice)}
    return with_required_fields(echo)


def with_required_fields(response: Mapping[str, Any]) -> Object:
    """Add what is missing, at the top and inside the options. No value is changed."""
    filled = {**_DEFAULTS, **response}
    if tools := only_objects(filled["tools"]):
        filled["tools"] = [_FUNCTION | t if t.get("type") == "function" else t for t in tools]
    if isinstance(reasoning := filled["reasoning"], dict):
        filled["reasoning"] = {"effort": None, "summary": None, **reasoning}
    if isinstance(text := filled["text"], dict):
        format = text.get("format") or {"type": "text"}
        if isinstance(format, dict) and format.get("type") == "json_schema":
            format = {"description": None, "strict": False, **format}
        filled["text"] = {**text, "format": format}
    return filled
