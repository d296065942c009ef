"""Trying again after a failure that the caller has not seen."""

import random
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Error, Request

from ._base import BaseLayer, Call, CallNext, Until, call_and_read_ahead, check_range, check_until

_LONGEST_BACKOFF = 30.0


class Retry(BaseLayer):
    """Make one with `connect` or `transient`. The caller never sees an event of a failed try.

    `backoff` is the first wait. It doubles up to 30 s, less a jitter of at most a quarter. The
    server's `Retry-After` wins; one above `max_retry_after` raises the error at once.
    """

    def __init__(
        self,
        kind: Literal["connect", "transient"],
        n: int = 0,
        backoff: float = 0,
        max_retry_after: float | None = None,
        until: Until = "response",
        /,
    ) -> None:
        if kind not in ("connect", "transient"):
            raise TypeError("say what to retry: Retry.connect(n) or Retry.transient(n)")
        check_range("the number of retries", n)
        check_range("backoff", backoff, int | float)
        check_range("max_retry_after", max_retry_after, int | float | None)
        check_until(until)
        self._kind = kind
        self._retries = n
        self._backoff = backoff
        self._max_retry_after = max_retry_after
        self._until: Until = until

    def __repr__(self) -> str:
        until = "" if self._until == "response" else f", until={self._until!r}"
        waits = f"backoff={self._backoff}, max_retry_after={self._max_retry_after}"
        return f"Retry.{self._kind}({self._retries}, {waits}{until})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Retry) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._kind, self._retries))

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
                return await call_and_read_ahead(call_next, request, self._until)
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
