"""The adjustments that change the request itself, and so are the same on every protocol.

    max_tokens:8192                 set an option to a number
    temperature                     leave an option out
    reasoning_effort:xhigh>high     use another level
    signature:3fa2,91bc             leave out the reasoning whose signatures have these digests
    role_order:system               see `roles`
    tool_schema, strict, no_strict  see `strict`
    stop, tool_choice, response_format      do in svir what the server will not

Any other adjustment is the encoder's to make. See `_encoding/rules.py`.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._encoding.options import OPTIONS, with_path
from .._encoding.rules import REASONING_EFFORT, name_of
from .._values.errors import Error
from .._values.jsontext import parse
from .._values.parts import Opaque, Part, Reasoning, Text
from .._values.request import Message, Request, Schema, Tool
from . import roles, strict
from .fitted import Fitted

_MAX_OWN_STOPS = 64  # each costs a little for every token
_SIGNATURE_KEYS = (
    "signature",
    "encrypted_content",
    "thoughtSignature",
    "thought_signature",
    "data",
)


def changes_the_request(adjustment: str) -> bool:
    """Say whether an adjustment is for `adjust`, and not for the encoder."""
    name = name_of(adjustment)
    is_known = name in OPTIONS or name in strict.ADJUSTMENTS or name in ("signature", "role_order")
    return is_known and adjustment != REASONING_EFFORT  # leaving out the level keeps thinking on


def adjust(fitted: Fitted, adjustment: str, protocol: str) -> Fitted:
    """Return the request with one adjustment made. It is the same object if nothing changes."""
    name, _, parameter = adjustment.partition(":")
    request = fitted.request
    if name == "reasoning_effort":
        refused, _, nearest = parameter.partition(">")
        is_refused = nearest and request.reasoning_effort == refused
        return fitted.changed(name, reasoning_effort=nearest) if is_refused else fitted
    if name == "signature":
        messages = [_without_signatures(m, {*parameter.split(",")}) for m in request.messages]
        return fitted.changed(name, messages=tuple(messages))
    if name == "role_order":
        return roles.reorder(fitted, parameter, protocol)
    if name in strict.ADJUSTMENTS:
        return strict.ADJUSTMENTS[name](fitted, protocol)
    if name == "stop":
        return with_own_stops(fitted, sent=())
    if name == "tool_choice":
        return prompt_for_tool_call(fitted)
    if name == "response_format":
        return prompt_for_json(fitted)
    if not (option := OPTIONS[name]).is_extra:
        return fitted.changed(name, **{name: parse(parameter)})
    extra, own = request.extra, request.extra_for.get(protocol)
    for path in filter(None, (option.paths.get(protocol), option.also_read.get(protocol))):
        extra, own = with_path(extra, path, None), own and with_path(own, path, None)
    extra_for = request.extra_for if own is None else {**request.extra_for, protocol: own}
    return fitted.changed(name, extra=extra, extra_for=extra_for)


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
    messages = _with_last_word(fitted.request.messages, instruction)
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


def _with_last_word(messages: Sequence[Message], text: str) -> Sequence[Message]:
    if messages and messages[-1].role == "user":
        return *messages[:-1], Message("user", [*messages[-1].parts, text])
    return *messages, Message("user", [text])


# Signatures.


def signatures_of(request: Request) -> Iterator[str]:
    """Yield a digest of each signature and ciphertext in the history."""
    for message in request.messages:
        for part in message.parts if message.role == "assistant" else ():
            yield from signatures_in(_signed_data(part))


def signatures_in(value: object) -> Iterator[str]:
    """Yield a digest of each signature in a part's opaque data, or in any piece of a body."""
    if isinstance(value, list):
        for item in value:
            yield from signatures_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _SIGNATURE_KEYS and item and isinstance(item, str):
                yield f"{zlib.crc32(item.encode(errors='replace')):08x}"
            else:
                yield from signatures_in(item)


def _signed_data(part: Part) -> Mapping[str, Any]:
    """An opaque part of content, such as a compaction, must not go even if it is refused."""
    if isinstance(part, Opaque):
        return part.data if part.data.keys() <= {"reasoning_details", "extra_content"} else {}
    opaque = getattr(part, "opaque", None)
    return opaque.data if opaque else {}


def _without_signatures(message: Message, digests: set[str]) -> Message:
    if message.role != "assistant":
        return message
    parts: list[Any] = []
    has_lost_reasoning = False
    for part in message.parts:
        opaque = getattr(part, "opaque", None)
        if digests.isdisjoint(signatures_in(_signed_data(part))):
            # OpenAI refuses an item's id without the reasoning that came before that item.
            is_bound = has_lost_reasoning and opaque and opaque.protocol == "responses"
            parts.append(
                _without_keys(part, ("id",))
                if is_bound and not isinstance(part, Reasoning)
                else part
            )
        elif isinstance(part, Reasoning | Opaque):
            has_lost_reasoning = True
        else:
            parts.append(_without_keys(part, (*_SIGNATURE_KEYS, "extra_content")))
    return Message("assistant", [part for part in parts if part != Text("")])


def _without_keys(part: Any, keys: Sequence[str]) -> Any:
    data = {key: value for key, value in part.opaque.data.items() if key not in keys}
    return replace(part, opaque=Opaque(part.opaque.protocol, data) if data else None)
