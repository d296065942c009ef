"""Remembering which adjustments a server needs, so that later requests are accepted at once.

An adjustment is remembered only as widely as its cause. It is stored with *conditions*: facts about
the request that was refused, which a later request must share. Too many conditions cost a later
request one more attempt. Too few would change a request that the server would have accepted, and in
a gateway one caller's mistake would then change everybody's requests.

A program's conditions are the value that was refused and the options that the refusal named. The
callers of a gateway are strangers to each other, so for them svir assumes the worst: all their
options must be equal, an adjustment of the history holds for that conversation alone, and callers
with different cache scopes share nothing.

Callers choose names and values of any size, so only hashes are kept.
"""

import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._encoding.encoder import extra_of
from .._encoding.options import OPTIONS
from .._encoding.rules import (
    CALL_IDS,
    HISTORY_ADJUSTMENTS,
    OWN_THINKING,
    REASONING_EFFORT,
    THINKING,
    THINKING_BUDGET,
    echoes_of,
)
from .._values.parts import Reasoning
from .._values.request import Request, Schema
from .changes import signatures_of
from .refusals import Refusal, value_of

_MAX_MODELS = 4096
_MAX_ADJUSTMENTS_OF_A_MODEL = 64
_MAX_SIZE = 1024  # of an adjustment's text, and of its number of conditions
_REQUESTS_ON_A_GUESS = 20

_OF_THE_EFFORT = (REASONING_EFFORT, THINKING, THINKING_BUDGET, OWN_THINKING)
_OF_SCHEMAS = ("tool_schema", "strict", "no_strict", "response_format")


class Cause(NamedTuple):
    """An adjustment, and the requests that need it."""

    adjustment: str
    conditions: frozenset[int]


class Facts:
    """What can be said of one request, each fact as a hash. They are worked out on demand."""

    def __init__(self, request: Request, protocol: str) -> None:
        self._request = request
        self._protocol = protocol

    def meet(self, cause: Cause) -> bool:
        """Say whether this request would be refused for the same reason."""
        name, _, parameter = cause.adjustment.partition(":")
        is_ceiling = parameter and _UPPER_LIMIT in cause.conditions
        if is_ceiling and (self._request.max_tokens or 0) <= int(parameter):
            return False
        facts = self._of_options
        if name in HISTORY_ADJUSTMENTS:
            facts = facts | self._of_history
        elif name == "signature":
            return not {*parameter.split(",")}.isdisjoint(self._signatures)
        elif name in _OF_SCHEMAS:
            facts = facts | self._of_schemas
        return cause.conditions <= facts

    def cause_of(self, adjustment: str, refusal: Refusal) -> Cause:
        """Work out the conditions under which to remember an adjustment."""
        name, _, parameter = adjustment.partition(":")
        request = self._request
        if name in ("signature", "role_order"):  # they change only a request that has the fault
            return Cause(adjustment, frozenset())
        if name in HISTORY_ADJUSTMENTS:
            return Cause(adjustment, self._conditions_of_history(name, parameter))
        if name == "stream_options":  # only what is in it can be at fault
            return Cause(adjustment, frozenset([self._option(name), self._option("include_usage")]))
        if name == "max_tokens_name":
            return Cause(adjustment, frozenset([_fact("is set", "max_tokens")]))
        own = REASONING_EFFORT if name in _OF_THE_EFFORT else name
        named = {option.name for option in refusal.named_options}
        if request.origin:
            others = {option.name for option in OPTIONS.values() if not option.is_label} | {
                "other fields"
            }
            conditions = {self._option(other) for other in others - {own}}
        else:
            named |= (
                {"tools"} if request.tools and own == REASONING_EFFORT else set()
            )  # not every server names them
            named |= extra_of(request, self._protocol).keys() & re.findall(r"\w+", refusal.message)
            conditions = {_fact("is set", other) for other in named - {own}}
            if "max_tokens" in named - {own}:  # such as a limit below the thinking's budget
                conditions.add(self._option("max_tokens"))
        if name in _OF_SCHEMAS:
            conditions |= self._of_schemas
        elif name == "max_tokens" and (not parameter or int(parameter) < (request.max_tokens or 0)):
            conditions.add(_UPPER_LIMIT)
        else:
            conditions.add(self._option(own))
        return Cause(adjustment, frozenset(conditions))

    def _option(self, name: str) -> int:
        return _fact(name, self._values.get(name))

    @cached_property
    def _values(self) -> dict[str, object]:
        """Each option's value, as far as a server could refuse the request for it."""
        request, extra = self._request, extra_of(self._request, self._protocol)
        values = {
            name: value_of(option, request, self._protocol) for name, option in OPTIONS.items()
        }
        values |= {
            name: True for name, option in OPTIONS.items() if option.is_label and values[name]
        }
        values["tools"] = bool(request.tools) or None
        values["tool_choice"] = getattr(request.tool_choice, "name", request.tool_choice)
        values["response_format"] = request.response_format and type(request.response_format)
        values["other fields"] = sorted(extra), dict(request.headers), extra.get("include")
        values["stream_options"] = extra.get("stream_options")
        values["include_usage"] = request.include_usage is False
        return values

    @cached_property
    def _of_options(self) -> frozenset[int]:
        names = [name for name, value in self._values.items() if value is not None]
        names += extra_of(self._request, self._protocol)
        has_limit = [_UPPER_LIMIT] if self._request.max_tokens else []
        keys = {*self._values, *_OF_NO_OPTION}
        return frozenset(
            [*map(self._option, keys), *(_fact("is set", name) for name in names), *has_limit]
        )

    @cached_property
    def _of_schemas(self) -> frozenset[int]:
        request = self._request
        format = request.response_format
        schemas = [*request.tools, format if isinstance(format, Schema) else None]
        return frozenset([_fact("schemas", schemas)])

    @cached_property
    def _signatures(self) -> set[str]:
        return {*signatures_of(self._request)}

    @cached_property
    def _of_history(self) -> frozenset[int]:
        return frozenset([*map(hash, self._shapes()), self._conversation])

    @cached_property
    def _conversation(self) -> int:
        messages = self._request.messages
        first = next((n for n, message in enumerate(messages) if message.role == "assistant"), -1)
        return _fact("conversation", messages[: first + 1])

    def _conditions_of_history(self, name: str, parameter: str) -> frozenset[int]:
        shapes = {*self._shapes()}
        if self._request.origin:
            return frozenset([*map(hash, shapes), self._conversation])
        about = {CALL_IDS: "call", "stand_in_signature": "call", "returned_reasoning": "reasoning"}
        topic = parameter if name == "echoed_field" else about.get(name, "answer")
        return frozenset(
            hash(shape) for shape in shapes if shape[0].startswith(topic) and len(shape) < 3
        )

    def _shapes(self) -> Iterator[tuple[str, ...]]:
        """Yield the kinds of thing that the earlier answers hold. The longer ones say more."""
        for message in self._request.messages:
            if message.role == "assistant":
                yield ("answer",)
                for part in message.parts:
                    if isinstance(part, Reasoning):
                        yield ("reasoning",)
                        yield "reasoning", "from", part.source
                for call in message.calls:
                    yield ("call",)
                    yield "call", "id", re.sub(r"[a-zA-Z0-9]", "x", call.id[:200])
        for echo in echoes_of(self._request, self._protocol):
            yield from ((key, type(value).__name__) for key, value in echo.items())


def _fact(name: str, value: object) -> int:
    return hash((name, repr(value)))


_UPPER_LIMIT = _fact("max_tokens", "is too large")
_OF_NO_OPTION = ("prompt_cache", "encrypted_reasoning")


@dataclass
class _Entry:
    is_guess: bool  # only a blind attempt showed that it is needed
    requests_left: int = _REQUESTS_ON_A_GUESS  # until a guess is tested


class Memory:
    """What one client has learned of its server."""

    def __init__(self) -> None:
        self._models: OrderedDict[int, dict[Cause, _Entry]] = OrderedDict()  # the oldest first

    def recall(self, request: Request, facts: Facts) -> tuple[list[str], list[Cause]]:
        """Return the adjustments to make, and the guesses that this request goes without."""
        known, tested = [], []
        for cause, entry in [*self._models.get(_key(request), {}).items()] if self._models else ():
            if not facts.meet(cause):
                continue
            if entry.is_guess and not entry.requests_left:
                tested.append(cause)
            else:
                known.append(cause.adjustment)
                entry.requests_left -= entry.is_guess
        return known, tested

    def learn(self, request: Request, cause: Cause, is_guess: bool) -> bool:
        """Remember an adjustment, and say whether it is new."""
        if max(len(cause.adjustment), len(cause.conditions)) > _MAX_SIZE:
            return False
        entries = self._models.setdefault(_key(request), {})
        if old := entries.get(cause):
            old.is_guess &= is_guess and bool(
                old.requests_left
            )  # else the server has refused again
        else:
            entries[cause] = _Entry(is_guess)
        if len(entries) > _MAX_ADJUSTMENTS_OF_A_MODEL:
            del entries[next(iter(entries))]
        if len(self._models) > _MAX_MODELS:
            self._models.popitem(last=False)
        return old is None

    def forget(self, request: Request, cause: Cause) -> None:
        self._models.get(_key(request), {}).pop(cause, None)


def _key(request: Request) -> int:
    return _fact(request.model, request.origin and request.context.get("cache_scope"))
