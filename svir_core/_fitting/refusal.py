"""A failed attempt, and what its error message names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from .._encoding.encoder import BaseEncoder, extra_of
from .._encoding.options import OPTIONS, Option
from .._encoding.rules import matches, name_of
from .._http.wording import any_of
from .._values.errors import Error
from .._values.jsontext import get_path
from .._values.request import Request
from .token_limits import Limit, limit_named_in, may_name_a_limit

# A link to a manual, and the type of an error that a relay has wrapped, say nothing of the cause.
_NOISE = r"https?://[^\s\"'\\]+|invalid_request_error|INVALID_ARGUMENT"
_OTHER_NAMES = {
    "max_tokens": r"max_?(output_?|completion_?|new_?)?tokens",
    "presence_penalty": "penalty",  # "Penalty is not enabled for models/..." (Gemini)
    "frequency_penalty": "penalty",
}


@dataclass
class Refusal:
    """`request` is as it was sent, after the adjustments in `made`."""

    error: Error
    request: Request
    encoder: BaseEncoder
    made: Sequence[str]
    for_encoder: frozenset[str]  # those of `made` that the encoder carried out

    @property
    def protocol(self) -> str:
        return self.encoder.format.protocol

    @property
    def status(self) -> int:
        """The HTTP status that most servers would have given this error."""
        if self.error.kind == "server":  # which comes under status 200
            return 500 if self.error.retryable else 400
        if self.error.kind == "unavailable":
            return 500
        status = self.error.status or 200
        return status if 400 <= status < 500 else 400

    @cached_property
    def message(self) -> str:
        return re.sub(_NOISE, "", f"{self.error.param or ''} {self.error.server_message or ''}")

    def says(self, pattern: str) -> bool:
        return matches(pattern, self.message)

    def parameters_tried(self, name: str) -> list[str]:
        """Return the parameter of each adjustment with this name that has been made."""
        return [each.partition(":")[2] for each in self.made if name_of(each) == name]

    def history(self) -> list[Any]:
        """Return the conversation as the server got it, which the message may point into."""
        body, _ = self.encoder.write(self.request, self.for_encoder)
        items = body.get(self.encoder.format.history_key)
        return items if isinstance(items, list) else []

    @cached_property
    def limit(self) -> Limit | None:
        """The lower limit on tokens that the server names, if it does."""
        return limit_named_in(self.message, self.request) if may_name_a_limit(self.error) else None

    @cached_property
    def named_options(self) -> list[Option]:
        """The options that the request sets and the message names, the least important first."""
        return [
            option
            for option in reversed(OPTIONS.values())
            if value_of(option, self.request, self.protocol) is not None
            and self.says(_names_of(option.name, self.protocol))
        ]

    @cached_property
    def named_extras(self) -> set[str]:
        """The keys of the request's `extra` that the message names."""
        names = re.findall(r"\w+", self.message, re.ASCII)
        return extra_of(self.request, self.protocol).keys() & names


def value_of(option: Option, request: Request, protocol: str) -> Any:
    """Return the request's value for an option, or None if it has none."""
    if not option.is_extra:
        return None if (value := getattr(request, option.name)) == () else value
    values = (get_path(extra_of(request, protocol), path) for path in option.places(protocol))
    return next((value for value in values if value is not None), None)


@cache
def _names_of(name: str, protocol: str) -> str:
    """Return a pattern for an option's names, in `snake_case` and in `camelCase`.

    A relay passes on the message of the server behind it, which may speak another protocol.
    """
    option = OPTIONS[name]
    paths = [name, *(option.paths.values() if option.kind else option.places(protocol))]
    keys = sorted({path.rpartition(".")[2] for path in paths})
    patterns = [re.sub(r"_|(?<=[a-z])(?=[A-Z])", "[_ -]?", key) for key in keys]
    return rf"\b{any_of(*patterns, _OTHER_NAMES.get(name, name))}\b"
