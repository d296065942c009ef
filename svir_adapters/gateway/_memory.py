"""The limit on how much memory all callers' requests may hold together.

A request is charged as its bytes arrive, and not for the length that it declares, so that holding
memory takes really sending it. The charge lasts until the response ends, because a retry needs the
request again.

A fixed share for each caller would waste memory when there are few callers, and run out when there
are many. Instead a caller may hold only as much as it leaves free. One caller alone thus gets half,
a second half of the rest, and there is always room for a newcomer. Small requests may go on until
their caller holds three times what is free, so that large uploads do not lock out the other people
who share their key.
"""

from typing import Self

from svir_core import Error

_SMALL_REQUEST = 2**20


class BodyMemory:
    """Counts the bytes that each caller's requests hold."""

    def __init__(self, limit: int) -> None:
        self.free = limit
        self.held: dict[str, int] = {}


class Charge:
    """What one request holds. Leaving the `with` block gives it back."""

    def __init__(self, memory: BodyMemory, caller: str) -> None:
        self._memory = memory
        self._caller = caller
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def release(self) -> None:
        self._move(-self._size)

    def check(self, size: int) -> None:
        """Raise `unavailable` unless there is room for this many more bytes."""
        ratio = 3 if self._size + size <= _SMALL_REQUEST else 1
        if self._memory.held.get(self._caller, 0) + size > ratio * (self._memory.free - size):
            detail = "the gateway has no memory free for this request just now"
            raise Error("unavailable", detail, retry_after=1)

    def add(self, size: int) -> None:
        self.check(size)
        self._move(size)

    def _move(self, size: int) -> None:
        self._size += size
        self._memory.free -= size
        if held := self._memory.held.pop(self._caller, 0) + size:
            self._memory.held[self._caller] = held
