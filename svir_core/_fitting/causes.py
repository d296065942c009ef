"""Deciding which later requests would meet the same refusal as an earlier one.

An adjustment is remembered with *conditions*: facts about the refused request, which a later one
must share. Too many conditions cost a later request one more attempt. Too few would change a
request that the server would have accepted, and in a gateway one caller's mistake would then change
everybody's requests.

A program's conditions are the value that was refused and the other options that the refusal named.
The callers of a gateway are strangers to each other, so for them svir assumes the worst: all their
options must be equal, and a change to the history holds for that conversation alone.

Callers choose names and values of any size, so a fact is kept only as a hash.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from .._encoding.encoder import extra_of
from .._encoding.options import OPTIONS
from .._encoding.rules import (
    CALL_IDS,
    ECHOED_FIELD,
    HISTORY_ADJUSTMENTS,
    OWN_THINKING,
    PROMPT_CACHE,
    REASONING_EFFORT,
    THINKING,
    THINKING_BUDGET,
    echoes_of,
    name_of,
)
from .._values.parts import Reasoning
from .._values.request import Request
from . import roles, strict
from .changes import MIN_TOKENS, OLDER_LIMIT_NAME
from .refusal import Refusal, value_of

_OF_THE_HISTORY = {*HISTORY_ADJUSTMENTS, "role_order", "signature"}
_OF_SCHEMAS = {*strict.ADJUSTMENTS, "response_format"}
_RENAMES = ("max_tokens_name", OLDER_LIMIT_NAME)
# The option whose value was refused, where it is not the adjustment's own name.
_OPTION_OF = {
    **dict.fromkeys((THINKING, THINKING_BUDGET, OWN_THINKING), REASONING_EFFORT),
    **dict.fromkeys((MIN_TOKENS, *_RENAMES), "max_tokens"),
}
_HOLD_THINKING = ("thinking", "reasoning", "generationConfig")
# The kind of thing in an earlier answer that an adjustment of the history is about.
_TOPIC_OF = {CALL_IDS: "call", "stand_in_signature": "call", "returned_reasoning": "reasoning"}
# "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`" (Anthropic),
# "'messages' must contain the word 'json' in some form" (OpenAI)
_BLAMES_THE_HISTORY = r"\b(messages|input|contents)[.\[]\d|must contain the word"


class Cause(NamedTuple):
    """An adjustment, and the requests that need it."""

    adjustment: str
    conditions: frozenset[int]


class Facts:
    """What can be said of one request. Each group of facts is worked out on demand."""

    def __init__(self, request: Request, protocol: str) -> None:
        self._request = request
        self._protocol = protocol

    def meet(self, cause: Cause) -> bool:
        """Say whether this request would be refused for the same reason."""
        name = name_of(cause.adjustment)
        if name in _OF_THE_HISTORY:
            return cause.conditions <= self._of_history
        others = cause.conditions - self._of_options
        return not others or (name in _OF_SCHEMAS and others == {self._schemas})

    def cause_of(self, adjustment: str, refusal: Refusal, is_guess: bool) -> Cause | None:
        """Return the cause to remember, or None if the refusal holds for this request alone."""
        name = name_of(adjustment)
        if name in _OF_THE_HISTORY:
            return Cause(adjustment, frozenset(self._history_conditions(adjustment)))
        if refusal.limit and refusal.limit.is_room:  # another prompt leaves other room
            return None
        is_about_options = name != PROMPT_CACHE and not is_guess
        if is_about_options and refusal.says(_BLAMES_THE_HISTORY):
            return None
        relevant = self._relevant_options(adjustment, refusal, is_guess) & self._values.keys()
        conditions = {*map(self._option, relevant)}
        if name in _OF_SCHEMAS:
            conditions.add(self._schemas)
        return Cause(adjustment, frozenset(conditions))

    # Options.

    def _relevant_options(self, adjustment: str, refusal: Refusal, is_guess: bool) -> set[str]:
        """Return the keys of `_values` at which a later request must equal this one."""
        name = name_of(adjustment)
        own = _OPTION_OF.get(name, name)
        named = {option.name for option in refusal.named_options} | refusal.named_extras
        others = {"has seed" if other == "seed" else other for other in named - {own}}
        if name in _RENAMES:  # which hold for any value
            return {"has newer name", *others}
        if name == "stream_options" and not (is_guess and self._request.origin):
            return {own, "include_usage", *others}
        relevant = {own, "betas", *others}
        if self._request.origin:
            relevant |= {each.name for each in OPTIONS.values() if not each.is_label}
            relevant |= {"other fields", "thinking"}
        elif own == REASONING_EFFORT:  # servers do not always say that the tools are the reason
            relevant |= {"tools"} if self._request.tools else set()
        elif own in OPTIONS and own != "max_tokens":  # or that thinking is
            relevant |= {REASONING_EFFORT, "thinking"}
        # A model's own limit changes only a request that is above it.
        return relevant - {"max_tokens"} if refusal.limit else relevant

    def _option(self, name: str) -> int:
        return _fact(name, self._values[name])

    @cached_property
    def _values(self) -> dict[str, object]:
        """The value of each option, as far as a server could refuse the request for it."""
        request, extra = self._request, extra_of(self._request, self._protocol)
        options = {name: value_of(each, request, self._protocol) for name, each in OPTIONS.items()}
        callers = request.origin.body if request.origin else {}
        return {
            "stream_options": None,
            **extra,
            **options,
            "tools": bool(request.tools),
            "has seed": request.seed is not None,  # an option clashes with all seeds or with none
            "tool_choice": getattr(request.tool_choice, "name", request.tool_choice),
            "response_format": type(request.response_format),
            "include_usage": request.include_usage,
            # Two callers may ask for the same thing in different forms, of which one is refused.
            "has newer name": "max_completion_tokens" in callers,
            "thinking": [extra.get("thinking"), *map(callers.get, _HOLD_THINKING)],
            "betas": [pair for pair in request.headers.items() if "beta" in pair[0]],
            "other fields": (sorted(extra), dict(request.headers), extra.get("include")),
        }

    @cached_property
    def _of_options(self) -> frozenset[int]:
        return frozenset(map(self._option, self._values))

    @cached_property
    def _schemas(self) -> int:
        return _fact("schemas", (self._request.tools, self._request.response_format))

    # The history.

    def _history_conditions(self, adjustment: str) -> Iterator[int]:
        name, _, parameter = adjustment.partition(":")
        is_strangers = bool(self._request.origin)
        if name == "role_order":
            yield from map(hash, roles.irregularities(self._request))
            if is_strangers and parameter.endswith("results"):
                yield self._conversation
        elif is_strangers:
            yield self._conversation
            yield from map(hash, self._shapes() if name != "signature" else ())
        elif name != "signature":  # which changes only a history that has those signatures
            topic = parameter if name == ECHOED_FIELD else _TOPIC_OF.get(name, "answer")
            yield from (hash(s) for s in self._shapes() if s[0] == topic and len(s) < 3)

    @cached_property
    def _of_history(self) -> frozenset[int]:
        shapes = *self._shapes(), *roles.irregularities(self._request)
        return frozenset([*map(hash, shapes), self._conversation])

    @cached_property
    def _conversation(self) -> int:
        """A conversation is known by its messages up to the first answer."""
        messages = self._request.messages
        answers = (n for n, message in enumerate(messages) if message.role == "assistant")
        return _fact("conversation", messages[: next(answers, len(messages)) + 1])

    def _shapes(self) -> Iterator[tuple[str, ...]]:
        """Yield the kinds of thing that the earlier answers hold.

        A shape begins with its topic. Those of three items are the more exact ones, which only a
        gateway's callers must share.
        """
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
