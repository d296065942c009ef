"""Trying again while no response has started."""

import random
from dataclasses import dataclass
from typing import Literal, Self

import anyio

from svir_core import Error, Request
from svir_core._internal import check_number

from .._client.layering import BaseLayer, CallNext
from .._client.stream import EventStream

_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True)
class Retry(BaseLayer):
    """Make one with `connect` or `transient`. Nothing is retried once it streams.

    `backoff` is the first wait. It doubles up to 30 s, less a jitter of at most a quarter. The
    server's `Retry-After` wins; one above `max_retry_after` raises the error at once.
    """

    _kind: Literal["connect", "transient"]
    _retries: int = 0
    _backoff: float = 0
    _max_retry_after: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self._kind, str):
            raise TypeError("say what to retry: Retry.connect(n) or Retry.transient(n)")
        check_number("the number of retries", self._retries)
        check_number("backoff", self._backoff, int | float)
        check_number("max_retry_after", self._max_retry_after, int | float | None)

    @classmethod
    def connect(cls, n: int, *, backoff: float = 0.5, max_retry_after: float | None = 120) -> Self:
        """Up to `n` more tries of a call that never reached the server."""
        return cls("connect", n, backoff, max_retry_after)

    @classmethod
    def transient(
        cls, n: int, *, backoff: float = 0.5, max_retry_after: float | None = 120
    ) -> Self:
        """Up to `n` more tries after any retryable error."""
        return cls("transient", n, backoff, max_retry_after)

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        backoff, retries, unsent = self._backoff, self._retries, True
        while True:
            try:
                return await call_next(request)
            except Error as error:
                error.unsent = unsent = unsent and error.unsent  # of the call, not of this try
                if not retries or not self._allows(error):
                    raise
                wait = error.retry_after
            backoff = min(backoff, _LONGEST_BACKOFF)
            await anyio.sleep(backoff * random.uniform(0.75, 1) if wait is None else wait)
            backoff, retries = backoff * 2, retries - 1

    def _allows(self, error: Error) -> bool:
        longest = self._max_retry_after
        if longest is not None and (error.retry_after or 0) > longest:
            return False
        return error.retryable and (error.unsent or self._kind == "transient")
