"""The attempts at getting one request accepted.

A client sends what `lay_out()` gives, and reports back with `accepted()` or `rejected(error)`.

If a refusal names its cause, the next attempt makes one adjustment for that cause. If it names
nothing, there are up to two *blind* attempts: first without the optional fields that svir itself
added, and then with the lean body. One that works may have been luck, so it is tested again later.
"""

import re

from .._encoding.context import Layout
from .._encoding.encoder import BaseEncoder, extra_of
from .._encoding.rules import PROMPT_CACHE, REASONING_EFFORT, THINKING, name_of
from .._values.errors import Error, ErrorKind
from .changes import adjust, changes_the_request
from .fitted import Adapt, Fitted
from .memory import Cause, Facts, Memory
from .refusals import Refusal, propose

_MAX_ATTEMPTS = 10


class Attempts:
    """`fitted` is the request of the next attempt, with a name for each change that it has had."""

    def __init__(self, fitted: Fitted, encoder: BaseEncoder, memory: Memory, adapt: Adapt) -> None:
        self._encoder = encoder
        self._protocol = encoder.format.protocol
        self._memory = memory
        self._adapt = adapt
        self._first = fitted.request
        self._facts = Facts(fitted.request, self._protocol)
        self.fitted = fitted
        self._for_encoder: frozenset[str] = frozenset()
        self._made: dict[Cause, bool] = {}  # for this request, and whether each was a guess
        self._count = 1
        self._before_blind_attempts: Error | None = None
        known, self._tested = memory.recall(fitted.request, self._facts) if adapt else ([], [])
        for adjustment in known:
            self._make(adjustment)
        if REASONING_EFFORT in encoder.lean_adjustments and fitted.request.reasoning_effort:
            self.fitted = self.fitted.named(REASONING_EFFORT)

    def lay_out(self) -> Layout:
        """Return the body of the next attempt."""
        return self._encoder.lay_out(self.fitted.request, self._for_encoder)

    def accepted(self) -> list[str]:
        """Note that the server accepted the last attempt. Return the adjustments that are new."""
        for cause in self._tested:
            if cause not in self._made:
                self._memory.forget(self._first, cause)
        learned = (
            cause
            for cause, is_guess in self._made.items()
            if self._memory.learn(self._first, cause, is_guess)
        )
        return sorted(cause.adjustment for cause in learned)

    def rejected(self, error: Error) -> Error | None:
        """Note that the last attempt failed. Return the error to raise, or None to try again."""
        earlier, self._before_blind_attempts = self._before_blind_attempts, None
        may_be_the_request = (
            error.kind in ("invalid_request", "context_overflow") or error.status == 500
        )
        if not (self._adapt and error.status and may_be_the_request):
            return error
        request = self.fitted.request
        body, _ = self._encoder.write(request, self._for_encoder)
        refusal = Refusal(error, request, body, self._encoder.format)
        adjustments, is_blind = self._choose(refusal)
        if not adjustments or self._count == _MAX_ATTEMPTS:
            # If a blind attempt is refused too, its error may be about svir's own change.
            error = _as_overflow(refusal)
            is_plain_refusal = error.kind == "invalid_request" and error.status in (400, 422)
            return earlier if earlier and is_plain_refusal else error
        self._count += 1
        for adjustment in adjustments:
            self._make(adjustment)
            if not (refusal.limit and refusal.limit.is_room):  # another prompt leaves other room
                self._made[self._facts.cause_of(adjustment, refusal)] = is_blind
        self._before_blind_attempts = (earlier or error) if is_blind else None
        return None

    def _make(self, adjustment: str) -> None:
        self.fitted, self._for_encoder = self._with(adjustment)

    def _with(self, adjustment: str) -> tuple[Fitted, frozenset[str]]:
        if not changes_the_request(adjustment):
            return self.fitted.named(name_of(adjustment)), self._for_encoder | {adjustment}
        return adjust(self.fitted, adjustment, self._protocol), self._for_encoder

    def _choose(self, refusal: Refusal) -> tuple[list[str], bool]:
        """Return the adjustments to make, and whether that is a blind attempt."""
        origin = self._first.origin
        has_ceiling = bool(origin and "max_tokens" in origin.fixed)
        current = self.lay_out()
        if proposed := dict.fromkeys(propose(refusal, self._adapt, has_ceiling)):
            useful = next((each for each in proposed if self._changes(each, current)), None)
            return [useful] if useful else [], False
        if (
            refusal.error.kind != "invalid_request"
            or refusal.error.status not in (400, 422)
            or _blames_caller(refusal)
        ):
            return [], False
        added = [THINKING, PROMPT_CACHE, *self.fitted.carried]
        for step in added, sorted(self._encoder.format.lean):
            if useful_ones := [each for each in step if self._changes(each, current)]:
                return useful_ones, True
        return [], False

    def _changes(self, adjustment: str, current: Layout) -> bool:
        try:
            fitted, for_encoder = self._with(adjustment)
            if fitted.request is self.fitted.request and for_encoder == self._for_encoder:
                return False
            return self._encoder.lay_out(fitted.request, for_encoder) != current
        except Error:  # the adjusted field collides with `extra`
            return False


def _blames_caller(refusal: Refusal) -> bool:
    """Say whether the message names something that the caller set, and so must mend itself."""
    extra = extra_of(refusal.request, refusal.format.protocol)
    names = [*_OPTION_NAMES, *refusal.format.option_names]
    words = set(re.findall(r"\w+", refusal.message))
    return bool(
        refusal.limit
        or refusal.named_options
        or words & extra.keys()
        or re.search(rf"\b({'|'.join(names)})\b", refusal.message)
    )


_OPTION_NAMES = (
    *("temperature", "top_p", "seed", "stop", "logprobs", "max_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
)


def _as_overflow(refusal: Refusal) -> Error:
    """If the prompt leaves too little room, say so in the way on which agents compact."""
    error = refusal.error
    if error.kind == "invalid_request" and refusal.limit and refusal.limit.is_room:
        error.kind = ErrorKind.CONTEXT_OVERFLOW
        error.detail = f"the request does not fit the model's context (HTTP {error.status})"
        error.args = error.kind.value, error.detail
    return error
