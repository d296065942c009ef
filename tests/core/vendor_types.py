"""The official SDKs' request types, and a strict check of a body against them."""

import typing
from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Required, get_args, get_origin

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

TYPES = {
    "chat": CompletionCreateParamsStreaming,
    "messages": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}


@cache
def hints_of(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Stricter than pydantic, which skips iterables and lets unknown keys pass."""
    origin, options = get_origin(kind), get_args(kind)
    if origin in (typing.Union, UnionType):
        return any(fits(value, option) for option in options)
    if origin in (Required, typing.Annotated):
        return fits(value, options[0])
    if origin is typing.Literal:
        return value in options
    if is_typeddict(kind):
        hints = hints_of(kind)
        needed = {key for key, hint in hints.items() if get_origin(hint) is Required}
        has_keys = isinstance(value, dict) and needed <= value.keys() <= hints.keys()
        return has_keys and all(fits(item, hints[key]) for key, item in value.items())
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict)
    if origin and (issubclass(origin, Iterable) or "Sequence" in origin.__name__):
        return isinstance(value, list) and all(fits(item, options[0]) for item in value)
    return isinstance(value, (int, float) if kind is float else kind)
