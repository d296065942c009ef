"""Choosing what to change in a request that a server rejects, and remembering it.

Nothing here sends anything. A client asks its `Adjuster` for the `Tries` of a request, sends what
`lay_out()` gives, and reports back with `accepted()` or `rejected(error)`.

Where a rejection names its cause, a rule gives the adjustment. Where it names nothing, there is one
*blind* try with the lean body. If that works, it may have been luck, so it is tested again later.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from .._values.errors import Error
from .._values.request import Request
from .context import Layout
from .encoder import BaseEncoder, extra_of
from .rules import REASONING_EFFORT, echoes_of

_MOST_TRIES = 10
_CALLS_ON_A_GUESS = 20
# A gateway's own callers choose the names of models, and of echoed fields.
_MOST_MODELS = 4096
_MOST_ADJUSTMENTS_OF_A_MODEL = 64
# A rejection that names one of the caller's options gets no blind try: the caller must mend it.
_OPTION_NAMES = (
    "temperature",
    "top_p",
    "seed",
    "stop",
    "logprobs",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "max_tokens",
)


class _Cause(NamedTuple):
    """An adjustment, and the requests that need it."""

    adjustment: str
    effort: str | None = None  # a model that rejects one effort may well take another
    beside: frozenset[str] = frozenset()  # or take it where one of these options is not set

    def applies_to(self, request: Request, protocol: str) -> bool:
        is_same_effort = self.effort in (None, request.reasoning_effort)
        return is_same_effort and (not self.beside or self.beside <= _options_of(request, protocol))


def _cause_of(adjustment: str, request: Request, protocol: str, words: str) -> _Cause:
    if adjustment != REASONING_EFFORT:
        return _Cause(adjustment)
    suspects = {"tools", *re.findall(r"\w+", words)}  # not every server names the tools
    return _Cause(adjustment, request.reasoning_effort, _options_of(request, protocol) & suspects)


def _options_of(request: Request, protocol: str) -> frozenset[str]:
    """Return the names of those that are set."""
    names = [name for name in _OPTION_NAMES if getattr(request, name) not in (None, ())]
    return frozenset([*names, *extra_of(request, protocol)])


@dataclass
class _Remembered:
    is_guess: bool  # only a blind try showed that it is needed
    calls_left: int = _CALLS_ON_A_GUESS  # until a guess is tested

    @property
    def is_due_for_a_test(self) -> bool:
        return self.is_guess and self.calls_left == 0


class Adjuster:
    """Remembers which adjustments one server needs. If not `enabled`, it never makes any."""

    def __init__(self, encoder: BaseEncoder, *, enabled: bool) -> None:
        self.encoder = encoder
        self.enabled = enabled
        self.protocol = encoder.format.protocol
        self._models: dict[str, dict[_Cause, _Remembered]] = {}  # the oldest first

    def tries(self, request: Request) -> "Tries":
        known, tested = set(), []
        for cause, remembered in self._models.get(request.model, {}).items():
            if not cause.applies_to(request, self.protocol):
                continue
            if remembered.is_due_for_a_test:
                tested.append(cause)
                continue
            known.add(cause.adjustment)
            if remembered.is_guess:
                remembered.calls_left -= 1
        return Tries(self, request, frozenset(known), tested)

    def learn(self, model: str, cause: _Cause, is_guess: bool) -> bool:
        """Remember an adjustment, and say whether it is new."""
        of_model = self._models.setdefault(model, {})
        old = of_model.get(cause)
        if old is None and len(of_model) < _MOST_ADJUSTMENTS_OF_A_MODEL:
            of_model[cause] = _Remembered(is_guess)
        elif old and (old.is_due_for_a_test or not is_guess):
            old.is_guess = False  # the server has rejected the plain body again
        if len(self._models) > _MOST_MODELS:
            del self._models[next(iter(self._models))]
        return old is None

    def forget(self, model: str, cause: _Cause) -> None:
        self._models.get(model, {}).pop(cause, None)


class Tries:
    """The tries at getting one request accepted."""

    def __init__(
        self, adjuster: Adjuster, request: Request, known: frozenset[str], tested: list[_Cause]
    ) -> None:
        self._adjuster = adjuster
        self._request = request
        self._tested = tested  # the guesses that the first try goes without
        self._adjustments = known
        self._made: dict[_Cause, bool] = {}  # for this request, and whether each was a guess
        self._count = 1
        self._before_blind_try: Error | None = None

    def lay_out(self) -> Layout:
        """Return the body of the next try."""
        return self._adjuster.encoder.lay_out(self._request, self._adjustments)

    def accepted(self) -> list[str]:
        """Note that the server took the last try. Return the adjustments that are new."""
        adjuster, model = self._adjuster, self._request.model
        for cause in self._tested:
            if cause not in self._made:
                adjuster.forget(model, cause)
        return sorted(
            cause.adjustment
            for cause, is_guess in self._made.items()
            if adjuster.learn(model, cause, is_guess)
        )

    def rejected(self, error: Error) -> Error | None:
        """Note that the last try failed. Return the error to raise, or None to try again."""
        earlier, self._before_blind_try = self._before_blind_try, None
        if error.kind != "invalid_request" or not self._adjuster.enabled:
            return error
        words = f"{error.param or ''} {error.server_message or ''}"
        adjustments, is_blind = self._choose(error, words)
        if not adjustments or self._count == _MOST_TRIES:
            # If a blind try is rejected too, its error may be about svir's change.
            return earlier if earlier and error.status in (400, 422) else error
        self._count += 1
        self._adjustments |= frozenset(adjustments)
        for adjustment in adjustments:
            cause = _cause_of(adjustment, self._request, self._adjuster.protocol, words)
            self._made[cause] = is_blind
        self._before_blind_try = error if is_blind else None
        return None

    def _choose(self, error: Error, words: str) -> tuple[list[str], bool]:
        """Return the adjustments to add, and whether that is a blind try."""
        format = self._adjuster.encoder.format
        echoes = echoes_of(self._request, format.protocol)
        rules = [rule for rule in format.rules if error.status in rule.statuses]
        if named := [name for rule in rules for name in rule.adjustments(words, echoes)]:
            useful = next(filter(self._changes_the_body, dict.fromkeys(named)), None)
            return [useful] if useful else [], False
        extra = extra_of(self._request, format.protocol)
        options = [*_OPTION_NAMES, *format.option_names, *map(re.escape, extra)]
        if error.status not in (400, 422) or re.search(rf"\b({'|'.join(options)})\b", words):
            return [], False
        return [name for name in sorted(format.lean) if self._changes_the_body(name)], True

    def _changes_the_body(self, adjustment: str) -> bool:
        encoder, request = self._adjuster.encoder, self._request
        try:
            adjusted = encoder.lay_out(request, self._adjustments | {adjustment})
        except Error:  # the adjusted field collides with `extra`
            return False
        return adjusted != self.lay_out()
