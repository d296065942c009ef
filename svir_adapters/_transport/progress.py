"""How far one HTTP attempt has come, reported to the deadlines around it.

A deadline is set above the transport. But only the code below it can see an upload advance, can
know that nothing has been sent yet, or can tell that a failing status has already arrived.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from svir_core import Error

from .interface import HttpRequest


class Watcher(Protocol):
    def attempt_began(self, progress: "Progress") -> None: ...

    def attempt_ended(self, progress: "Progress") -> None: ...

    def bytes_moved(self) -> None: ...


class Progress:
    """The record of one attempt. Its `with` block lasts until the response starts or it fails.

    With `is_pause` it stands for the wait between two attempts, in which nothing is sent.
    """

    def __init__(self, watchers: Sequence[Watcher] = (), *, is_pause: bool = False) -> None:
        self._watchers = watchers
        self.is_pause = is_pause
        self._has_sent: bool | None = None  # None if the transport does not report it
        # This is set while the body of an error response is being read. If a deadline passes, it
        # builds the server's error from what has arrived, which says more than a timeout would.
        self.status_error: Callable[[], Error] | None = None

    def __enter__(self) -> Self:
        for watcher in self._watchers:
            watcher.attempt_began(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        for watcher in self._watchers:
            watcher.attempt_ended(self)

    @property
    def is_unsent(self) -> bool:
        """Whether it is certain that the server has seen nothing of the request."""
        return self.is_pause or self._has_sent is False

    def note_nothing_sent(self) -> None:
        """Whoever calls this promises to call `note_bytes` before any of the request is written."""
        self._has_sent = bool(self._has_sent)

    def note_bytes(self) -> None:
        """Some of the request is being written, or some of the response has come."""
        self._has_sent = True
        for watcher in self._watchers:
            watcher.bytes_moved()


@dataclass(frozen=True, repr=False)
class TrackedRequest(HttpRequest):
    """A request with its `Progress`. A user's own transport treats it as a plain `HttpRequest`."""

    progress: Progress = field(compare=False)


def progress_of(request: HttpRequest) -> Progress:
    return request.progress if isinstance(request, TrackedRequest) else Progress()
