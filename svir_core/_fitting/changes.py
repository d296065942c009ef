"""The adjustments that change the request itself, and so are the same on every protocol.

    temperature:1                   set an option to a number
    temperature                     leave an option out
    max_tokens:8192, min_tokens:16  lower the limit on tokens to a number, or raise it
    older_limit_name                send a caller's `max_completion_tokens` as `max_tokens`
    reasoning_effort:xhigh>high     use another level
    signature:3fa2,91bc             see `signatures`
    role_order:system               see `roles`
    tool_schema, strict, ...        see `strict`
    tool_keywords:format,pattern    move these from the tools' schemas into their descriptions
    stop, tool_choice, response_format      do in svir what the server will not

Any other adjustment is the encoder's to make. See `_encoding/rules.py`.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from .._encoding.options import OPTIONS, Option
from .._encoding.rules import REASONING_EFFORT, name_of
from .._values.errors import Error
from .._values.jsontext import parse, with_path
from .._values.request import Message, Schema, Tool
from . import roles, signatures, strict
from .fitted import Fitted

MIN_TOKENS = "min_tokens"
OLDER_LIMIT_NAME = "older_limit_name"
_NAMES = {*OPTIONS, *strict.ADJUSTMENTS, "signature", "role_order", MIN_TOKENS, OLDER_LIMIT_NAME}
_MAX_OWN_STOPS = 64  # each costs a little for every token


def changes_the_request(adjustment: str) -> bool:
    """Say whether an adjustment is for `adjust`, and not for the encoder."""
    # The encoder leaves out the level of effort, because thinking must then stay on.
    return name_of(adjustment) in _NAMES and adjustment != REASONING_EFFORT


def adjust(fitted: Fitted, adjustment: str, protocol: str) -> Fitted:
    """Return the request with one adjustment made. It is the same object if nothing changes."""
    name, _, parameter = adjustment.partition(":")
    match name:
        case "max_tokens" | "min_tokens":
            return _with_limit(fitted, parse(parameter), is_minimum=name == MIN_TOKENS)
        case "older_limit_name":
            return _with_older_limit_name(fitted)
        case "reasoning_effort":
            refused, _, nearest = parameter.partition(">")
            is_refused = str(fitted.request.reasoning_effort) == refused
            return fitted.changed(name, reasoning_effort=nearest) if is_refused else fitted
        case "signature":
            return signatures.leave_out(fitted, parameter)
        case "role_order":
            return roles.reorder(fitted, parameter, protocol)
        case "stop":
            return with_own_stops(fitted, sent=())
        case "tool_choice":
            return prompt_for_tool_call(fitted)
        case "response_format":
            return prompt_for_json(fitted)
    if name in strict.ADJUSTMENTS:
        return strict.adjust(fitted, name, parameter, protocol)
    if OPTIONS[name].is_extra:
        return _without_extra(fitted, OPTIONS[name], protocol)
    return fitted.changed(name, **{name: parse(parameter)})


def _with_limit(fitted: Fitted, tokens: int | None, is_minimum: bool) -> Fitted:
    """Move the limit to `tokens`, or give it up. An operator's ceiling can only be lowered."""
    asked, origin = fitted.request.max_tokens, fitted.request.origin
    if asked is None:
        return fitted
    if tokens is not None and not is_minimum:
        return fitted.changed("max_tokens", max_tokens=min(asked, tokens))
    if origin and "max_tokens" in origin.fixed:
        return fitted
    return fitted.changed("max_tokens", max_tokens=tokens and max(asked, tokens))


def _with_older_limit_name(fitted: Fitted) -> Fitted:
    """Rename the limit in the caller's own JSON. svir itself begins with the older name."""
    origin = fitted.request.origin
    if not origin or "max_completion_tokens" not in origin.body:
        return fitted
    body = dict(origin.body)
    body["max_tokens"] = body.pop("max_completion_tokens") or body.get("max_tokens")
    request = replace(fitted.request, origin=replace(origin, body=body))
    return replace(fitted, request=request).named("max_tokens_name")


def _without_extra(fitted: Fitted, option: Option, protocol: str) -> Fitted:
    request = fitted.request
    extra, own = request.extra, request.extra_for.get(protocol)
    for path in option.places(protocol):
        extra, own = with_path(extra, path, None), own and with_path(own, path, None)
    extra_for = request.extra_for if own is None else {**request.extra_for, protocol: own}
    return fitted.changed(option.name, extra=extra, extra_for=extra_for)


def with_own_stops(fitted: Fitted, sent: tuple[str, ...]) -> Fitted:
    """Send only the stops in `sent`, and look for all of them in the answer."""
    stops = fitted.stops or tuple(filter(None, fitted.request.stop))
    if sent == fitted.request.stop:
        return fitted
    if len(stops) > _MAX_OWN_STOPS:
        detail = f"the server cannot take these stops, and svir applies at most {_MAX_OWN_STOPS}"
        raise Error("unsupported", detail, param="stop", unsent=True)
    return replace(fitted, stops=stops).changed("stop", stop=sent)


def prompt_for_tool_call(fitted: Fitted) -> Fitted:
    """Ask for a forced call in the prompt. The answer is checked all the same."""
    choice = fitted.request.tool_choice
    if choice in (None, "auto"):
        return fitted.changed("tool_choice", tool_choice=None)
    fitted = replace(fitted, prompted_choice=choice)
    if choice == "none":
        return fitted.changed("tool_choice", tool_choice=None, tools=())
    which = f"the tool `{choice.name}`" if isinstance(choice, Tool) else "one of your tools"
    instruction = f"You must answer this with a call of {which}, and not with text alone."
    # The choice differs from turn to turn. At the start of the prompt it would spoil the cache.
    messages = _ending_with(fitted.request.messages, instruction)
    return fitted.changed("tool_choice", tool_choice=None, messages=messages)


def prompt_for_json(fitted: Fitted) -> Fitted:
    """Ask for JSON in the prompt. The answer is then parsed, but not validated."""
    request = fitted.request
    if (format := request.response_format) is None:
        return fitted
    instruction = "Your final answer must be JSON and nothing else, with no code fence around it."
    if isinstance(format, Schema):
        schema = json.dumps(format.schema, ensure_ascii=False)
        instruction += f" {format.description or ''}\nIt must follow this JSON Schema:\n{schema}"
    fitted = replace(fitted, is_json_prompted=True)
    match request.messages:
        case [Message("system", parts), *others]:
            messages = Message("system", [*parts, instruction]), *others
            return fitted.changed("response_format", response_format=None, messages=messages)
    system = "\n\n".join(filter(None, [request.system, instruction]))
    return fitted.changed("response_format", response_format=None, system=system)


def _ending_with(messages: Sequence[Message], text: str) -> Sequence[Message]:
    if messages and messages[-1].role == "user":
        return *messages[:-1], Message("user", [*messages[-1].parts, text])
    return *messages, Message("user", [text])
