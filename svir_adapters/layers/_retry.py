"""Trying again after a failure that the caller has not seen."""

import random
from dataclasses import dataclass
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Error, Request

from ._base import BaseLayer, Call, CallNext, Until, check_range, check_until, cover

_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True)
class Retry(BaseLayer):
    """Make one with `connect` or `transient`. The caller never sees an event of a failed try.

    `backoff` is the first wait. It doubles up to 30 s, less a jitter of at most a quarter. The
    server's `Retry-After` wins; one above `max_retry_after` raises the error at once.
    """

    _kind: Literal["connect", "transient"]
    _retries: int = 0
    _backoff: float = 0
    _max_retry_after: float | None = None
    _until: Until = "response"

    def __post_init__(self) -> None:
        if not isinstance(self._kind, str):
            raise TypeError("say what to retry: Retry.connect(n) or Retry.transient(n)")
        check_range("the number of retries", self._retries)
        check_range("backoff", self._backoff, int | float)
        check_range("max_retry_after", self._max_retry_after, int | float | None)
        check_until(self._until)

    @classmethod
    def connect(cls, n: int, *, backoff: float = 0.5, max_retry_after: float | None = 120) -> Self:
        """Up to `n` more tries of a call that never reached the server."""
        return cls("connect", n, backoff, max_retry_after)

    @classmethod
    def transient(
        cls,
        n: int,
        *,
        backoff: float = 0.5,
        max_retry_after: float | None = 120,
        until: Until = "response",
    ) -> Self:
        """Up to `n` more tries after any retryable error.

        `until` says how long a failure is covered: until the "response" starts, the "first_token",
        or the "end", which holds all events back until the answer is whole.
        """
        return cls("transient", n, backoff, max_retry_after, until)

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        backoff, retries, unsent = self._backoff, self._retries, True
        while True:
            try:
                return await cover(call_next, request, self._until)
            except Error as error:
                error.unsent = unsent = unsent and error.unsent  # of the call, not of this try
                if not retries or not self._allows(error):
                    raise
                wait = error.retry_after
            backoff = min(backoff, _LONGEST_BACKOFF)
            wait = backoff * random.uniform(0.75, 1) if wait is None else wait
            await Call.of(call_next).sleep(wait)
            backoff, retries = backoff * 2, retries - 1

    def _allows(self, error: Error) -> bool:
        longest = self._max_retry_after
        if longest is not None and (error.retry_after or 0) > longest:
            return False
        return error.retryable and (error.unsent or self._kind == "transient")
