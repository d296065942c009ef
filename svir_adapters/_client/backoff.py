"""How long to wait before a retry, for the `Retry` layer and for embeddings."""

import random

FIRST_WAIT = 0.5
MAX_RETRY_AFTER = 120.0
_LONGEST_WAIT = 30.0


class Backoff:
    """The wait doubles up to 30 s, less a jitter of at most a quarter."""

    def __init__(self, first: float = FIRST_WAIT) -> None:
        self._next = first

    def next_wait(self, retry_after: float | None) -> float:
        """Return the seconds to wait now. The server's `retry_after` wins."""
        wait = min(self._next, _LONGEST_WAIT)
        self._next = wait * 2
        return wait * random.uniform(0.75, 1) if retry_after is None else retry_after
