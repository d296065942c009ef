"""The deadlines of a stream, and those further out that watch it."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from svir_core import Error

from .._native import timekeeping
from .source import Items, Source

# A caller who reads late gets this long to find a first token that had come in time.
_GRACE_SECONDS = 0.05


class Watcher(Protocol):
    """A deadline further out, which hears of what is read while it waits."""

    def bytes_moved(self) -> None: ...

    def token_came(self) -> None: ...

    def answer_ended(self) -> None: ...


class StreamDeadlines:
    """All but the limit on silence, which each source keeps. Most streams need none of this."""

    def __init__(self) -> None:
        self.first_token_by = self.complete_by = self.stall = math.inf
        self.watchers: Sequence[Watcher] = ()
        self._clock: Callable[[], float] | None = None  # a stream may be made outside any loop

    async def read(self, source: Source, idle: float, has_token: bool) -> Items:
        """Read past keep-alives to the next items, which are a `timeout` if a deadline passes."""
        clock = self._clock = self._clock or timekeeping()[0]
        now = clock()
        piece_by = now + self.stall if has_token else self.first_token_by
        if piece_by <= now:
            piece_by = now + _GRACE_SECONDS
        deadline = min(piece_by, self.complete_by)
        # The clock is read too: under a flood no read waits, so no timer would fire.
        while now < deadline and (items := await source.read(deadline, idle)) is not None:
            for watcher in self.watchers:
                watcher.bytes_moved()
            if items:
                return items
            now = clock()
        return [source.abort(Error("timeout", self._missed(deadline, has_token)))]

    def _missed(self, deadline: float, has_token: bool) -> str:
        if deadline == self.complete_by:
            return "the answer was not complete by its deadline"
        if has_token:
            return f"the answer stalled for {self.stall:g} s"
        return "no token came by the deadline for the first"
