"""Remembering which adjustments a server needs, so that later requests are accepted at once.

`causes` decides which requests an adjustment is for. This module keeps the causes, in a space that
is bounded whatever names and values callers choose.
"""

from dataclasses import dataclass

from .._values.request import Request
from .causes import Cause, Facts

_MAX_CAUSES = 4096
_MAX_CAUSES_OF_A_MODEL = 64
_MAX_CHARACTERS = 4096  # of an adjustment, which may list hundreds of signatures
_MAX_CONDITIONS = 128
_REQUESTS_ON_A_GUESS = 20


@dataclass
class _Entry:
    is_guess: bool  # only a blind attempt showed that it is needed
    requests_left: int = _REQUESTS_ON_A_GUESS  # until a guess is tested


class Memory:
    """What one client has learned of its server. The oldest causes are forgotten first."""

    def __init__(self) -> None:
        self._models: dict[int, dict[Cause, _Entry]] = {}
        self._count = 0

    def __bool__(self) -> bool:
        return bool(self._count)

    def recall(self, request: Request, facts: Facts) -> tuple[list[str], list[Cause]]:
        """Return the adjustments to make, and the guesses that this request goes without."""
        known, tested = [], []
        # A copy, since a large request is fitted in a thread while others go on learning.
        for cause, entry in [*self._models.get(_key(request), {}).items()]:
            if not facts.meet(cause):
                continue
            if entry.is_guess and entry.requests_left <= 0:
                tested.append(cause)
            else:
                known.append(cause.adjustment)
                entry.requests_left -= entry.is_guess
        return known, tested

    def learn(self, request: Request, cause: Cause, is_guess: bool) -> bool:
        """Remember an adjustment, and say whether it is new."""
        if len(cause.adjustment) > _MAX_CHARACTERS or len(cause.conditions) > _MAX_CONDITIONS:
            return False
        entries = self._models.setdefault(key := _key(request), {})
        if old := entries.get(cause):
            # A guess is confirmed once the server has refused the request that tested it.
            old.is_guess &= is_guess and old.requests_left > 0
            return False
        entries[cause] = _Entry(is_guess)
        self._count += 1
        if len(entries) > _MAX_CAUSES_OF_A_MODEL:
            self._remove(key, next(iter(entries)))
        elif self._count > _MAX_CAUSES:
            oldest = next(iter(self._models))
            self._remove(oldest, next(iter(self._models[oldest])))
        return True

    def forget(self, request: Request, cause: Cause) -> None:
        self._remove(_key(request), cause)

    def _remove(self, key: int, cause: Cause) -> None:
        if self._models.get(key, {}).pop(cause, None):
            self._count -= 1
            if not self._models[key]:
                del self._models[key]


def _key(request: Request) -> int:
    """Callers share nothing with those of another scope or protocol, or with the program itself.

    The program's requests may also be at a lower level of `adapt` than its gateway's are.
    """
    caller = request.origin and (request.origin.protocol, repr(request.context.get("cache_scope")))
    return hash((request.model, caller))
