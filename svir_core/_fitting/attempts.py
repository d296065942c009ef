"""The attempts at getting one request accepted.

A client sends what `lay_out()` gives, and reports back with `accepted()` or `rejected(error)`.

If a refusal names its cause, the next attempt makes one adjustment for that cause. If it names
nothing, there are up to two *blind* attempts: first without the optional fields that svir itself
added, and then with the lean body. One that works may have been luck, so it is tested again later.
"""

from .._encoding.context import Layout
from .._encoding.encoder import BaseEncoder
from .._encoding.rules import PROMPT_CACHE, REASONING_EFFORT, THINKING, name_of
from .._http.wording import any_of
from .._values.errors import Error
from .causes import Cause, Facts
from .changes import adjust, changes_the_request
from .fitted import Adapt, Fitted
from .memory import Memory
from .proposals import MODEL_FAILED, propose
from .refusal import Refusal
from .token_limits import mark_overflow, may_name_a_limit

_MAX_ATTEMPTS = 10
_OPTION_NAMES = (
    *("temperature", "top_p", "seed", "stop", "logprobs", "max_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
)


class Attempts:
    """`fitted` is the request of the next attempt, with a name for each change that it has had."""

    def __init__(self, fitted: Fitted, encoder: BaseEncoder, memory: Memory, adapt: Adapt) -> None:
        self.fitted = fitted
        self._encoder = encoder
        self._memory = memory
        self._adapt = adapt
        self._first = fitted.request
        self._facts = Facts(fitted.request, encoder.format.protocol)
        self._layout: Layout | None = None
        self._made: list[str] = []
        self._for_encoder: frozenset[str] = frozenset()  # those that leave the request as it is
        self._to_learn: dict[Cause, bool] = {}  # and whether each is a guess
        self._tested: list[Cause] = []  # remembered guesses that this request goes without
        self._count = 1
        self._before_blind_attempts: Error | None = None
        if adapt and memory:
            known, self._tested = memory.recall(fitted.request, self._facts)
            for adjustment in known:
                self._try(adjustment)
        if REASONING_EFFORT in encoder.lean_adjustments and fitted.request.reasoning_effort:
            self.fitted = self.fitted.named(REASONING_EFFORT)

    def lay_out(self) -> Layout:
        """Return the body of the next attempt."""
        if self._layout is None:
            self._layout = self._encoder.lay_out(self.fitted.request, self._for_encoder)
        return self._layout

    def release(self) -> None:
        """Let go of the body and of earlier errors, while the answer is awaited."""
        self._layout = self._before_blind_attempts = None

    def accepted(self) -> list[str]:
        """Note that the server accepted the last attempt. Return the adjustments that are new."""
        if not (self._tested or self._made):
            return []
        for cause in self._tested:
            if cause not in self._to_learn:
                self._memory.forget(self._first, cause)
        return [
            cause.adjustment
            for cause, is_guess in self._to_learn.items()
            if self._memory.learn(self._first, cause, is_guess)
        ]

    def rejected(self, error: Error) -> Error | None:
        """Note that the last attempt failed. Return the error to raise, or None to try again."""
        earlier, self._before_blind_attempts = self._before_blind_attempts, None
        is_the_servers = error.status or error.server_message
        if not (is_the_servers and may_name_a_limit(error)):  # the request is not at fault
            return error
        request = self.fitted.request
        if self._adapt and self._count < _MAX_ATTEMPTS:
            refusal = Refusal(error, request, self._encoder, [*self._made], self._for_encoder)
            adjustments, is_blind = self._answer(refusal)
            for adjustment in adjustments:
                if cause := self._facts.cause_of(adjustment, refusal, is_blind):
                    self._to_learn[cause] = is_blind
            if adjustments:
                self._count += 1
                self._before_blind_attempts = (earlier or error) if is_blind else None
                return None
        mark_overflow(error, request)
        # If a blind attempt is refused too, its error may be about svir's own change.
        return earlier if earlier and _is_plain_refusal(error) else error

    def _answer(self, refusal: Refusal) -> tuple[list[str], bool]:
        """Adjust the request. Return what was done, and whether that is a blind attempt."""
        if proposed := dict.fromkeys(propose(refusal, self._adapt)):
            made = next(filter(self._try, proposed), None)
            return [made] if made else [], False
        if _is_plain_refusal(refusal.error) and not _names_another_cause(refusal):
            added = [THINKING, PROMPT_CACHE, *self.fitted.carried]
            for step in added, sorted(self._encoder.format.lean):
                if guesses := [*filter(self._try, step)]:
                    return guesses, True
        return [], False

    def _try(self, adjustment: str) -> bool:
        """Make an adjustment if it changes the body, and say whether it did."""
        current, fitted, for_encoder = self.lay_out(), self.fitted, self._for_encoder
        try:
            if changes_the_request(adjustment):
                fitted = adjust(fitted, adjustment, self._encoder.format.protocol)
            else:
                fitted, for_encoder = fitted.named(name_of(adjustment)), for_encoder | {adjustment}
            if fitted.request is self.fitted.request and for_encoder == self._for_encoder:
                return False
            layout = self._encoder.lay_out(fitted.request, for_encoder)
        except Error:  # the adjusted field collides with `extra`, or the protocol requires it
            return False
        if layout == current:
            return False
        self.fitted, self._for_encoder, self._layout = fitted, for_encoder, layout
        self._made.append(adjustment)
        return True


def _is_plain_refusal(error: Error) -> bool:
    return error.kind == "invalid_request" and error.status in (400, 422)


def _names_another_cause(refusal: Refusal) -> bool:
    """Say whether the message blames the model, or something that the caller set."""
    names = any_of(*_OPTION_NAMES, *refusal.encoder.format.option_names)
    return bool(
        refusal.limit
        or refusal.named_options
        or refusal.named_extras
        or refusal.says(rf"\b{names}\b|{MODEL_FAILED}")
    )
