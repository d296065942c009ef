"""Sending a request again after a failure that the caller has not seen."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Request
from svir_core._values.checks import check_number

from .._client.call import Call
from .._retrying import with_retries
from ._base import BaseLayer, Until, check_until, open_and_read_ahead


@dataclass(frozen=True)
class Retry(BaseLayer):
    """Make one with `connect` or `transient`. The caller never sees an event of a failed attempt.

        Client.openai(url, layers=[Retry.transient(3)])

    `backoff` is the first wait. It doubles up to 30 s, less a jitter of at most a quarter. The
    server's `Retry-After` wins; one above `max_retry_after` raises the error at once.
    """

    kind: Literal["connect", "transient"]
    retries: int = 0
    backoff: float = 0
    max_retry_after: float | None = None
    until: Until | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("connect", "transient"):
            raise TypeError("say what to retry: Retry.connect(n) or Retry.transient(n)")
        check_number("the number of retries", self.retries)
        check_number("backoff", self.backoff, int | float)
        check_number("max_retry_after", self.max_retry_after, int | float | None)
        check_until(self.until)

    @classmethod
    def connect(cls, n: int, *, backoff: float = 0.5, max_retry_after: float | None = 120) -> Self:
        """Retry up to `n` times a request that never reached the server."""
        return cls("connect", n, backoff, max_retry_after, "response")

    @classmethod
    def transient(
        cls,
        n: int,
        *,
        backoff: float = 0.5,
        max_retry_after: float | None = 120,
        until: Until | None = None,
    ) -> Self:
        """Retry up to `n` times after any retryable error.

        By default this covers all that the caller has not seen: the whole answer for `complete()`,
        and up to the first token for `stream()`. `until` sets that point instead: when the
        "response" starts, the "first_token", or the "end". Events are held back until then.
        """
        return cls("transient", n, backoff, max_retry_after, until)

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        attempt = partial(open_and_read_ahead, call_next, request, self.until)
        return await with_retries(
            attempt,
            self.retries,
            backoff=self.backoff,
            max_retry_after=self.max_retry_after,
            only_unsent=self.kind == "connect",
            sleep=call_next.sleep,
        )
