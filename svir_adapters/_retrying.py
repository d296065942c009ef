"""Trying again after a wait, for the `Retry` layer and for embeddings."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from svir_core import Error

T = TypeVar("T")

_LONGEST_WAIT = 30.0


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    retries: int,
    *,
    backoff: float = 0.5,
    max_retry_after: float | None = 120,
    only_unsent: bool = False,
    sleep: Callable[[float], Awaitable[None]] = anyio.sleep,
) -> T:
    """Await `attempt()`, and again after a retryable error, with the waits that `Retry` has."""
    unsent = True
    while True:
        try:
            return await attempt()
        except Error as error:
            error.unsent = unsent = unsent and error.unsent  # true only if no attempt was sent
            asked = error.retry_after
            asks_too_much = max_retry_after is not None and (asked or 0) > max_retry_after
            if not (retries and error.retryable) or asks_too_much or (only_unsent and not unsent):
                raise
        backoff = min(backoff, _LONGEST_WAIT)
        await sleep(backoff * random.uniform(0.75, 1) if asked is None else asked)
        backoff *= 2
        retries -= 1
