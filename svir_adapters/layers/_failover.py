"""Trying targets in turn, and skipping those that are down, for `Fallback` and for a `Router`."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from svir_core import Error, Request
from svir_core._endpoint import is_key_header

from ._clock import SharedClock

T = TypeVar("T")

# What an error shows to be down: nothing, the model that was asked for, or the whole server.
_Outage: TypeAlias = Literal["model", "server"] | None

_MOST_OUTAGES = 1024


class Target(NamedTuple, Generic[T]):
    """One place to which a request can go.

    position: 0 for the first choice.
    server: a name that tells it from other servers.
    model, headers: those of the request, as this target gets it.
    attempt: sends the request there.
    """

    position: int
    server: str
    model: str
    headers: Mapping[str, str]
    attempt: Callable[[], Awaitable[T]]

    def scopes(self) -> tuple[int, int]:
        """Name the whole server, and this model on it with any key that the request brings.

        One caller's forbidden model or wrong key must not turn other callers away from a server.
        The names are hashes, so that their size does not depend on what a caller sent.
        """
        server = self.position, self.server
        keys = frozenset(pair for pair in self.headers.items() if is_key_header(pair[0]))
        return hash(server), hash((server, self.model, keys))


class Failover:
    """Keeps the rules that `Fallback` describes. Without a cooldown it remembers no outage."""

    def __init__(self, cooldown: float | None) -> None:
        self._cooldown = cooldown or 0
        self._clock = SharedClock()
        self._down_since: dict[int, float] = {}  # by scope, the time of the last failure or trial
        self._lock = threading.Lock()  # loops in several threads may share a layer

    async def run(self, targets: Iterable[Target[T]]) -> T:
        """Return the result of the first target that succeeds."""
        errors: list[Error] = []
        try:
            for target in self._in_turn(targets, errors):
                began = self._clock.now() if self._cooldown else 0
                try:
                    result = await target.attempt()
                except Error as error:
                    if _outage_of(error) or not error.unsent:  # or it says nothing of the server
                        self._record(target, began, _outage_of(error))
                    if not self._gives_way(target, error):
                        _note_others(error, errors)
                        raise
                    errors.append(error)
                else:
                    self._record(target, began, None)
                    return result
            raise _error_to_raise(errors)
        finally:
            errors.clear()  # their tracebacks hold this frame, and with it the request

    def _in_turn(self, targets: Iterable[Target[T]], errors: list[Error]) -> Iterator[Target[T]]:
        """Yield the targets that are up. The others are the last hope if none of those is of use.

        `errors` grows meanwhile, by one for each target that was yielded.
        """
        skipped = []
        for target in targets:
            if self._down_since and self._should_skip(target):
                skipped.append(target)
            else:
                yield target
        for target in skipped:
            if all(_outage_of(error) or _cannot_carry(error) for error in errors):
                yield target

    def _gives_way(self, target: Target[T], error: Error) -> bool:
        return (
            error.retryable
            or error.kind == "quota_exceeded"
            or (error.kind == "authentication" and self._cooldown > 0)
            or (target.position > 0 and _cannot_carry(error))
        )

    def _should_skip(self, target: Target[T]) -> bool:
        now = self._clock.now()
        with self._lock:
            down = [scope for scope in target.scopes() if scope in self._down_since]
            if any(now < self._down_since[scope] + self._cooldown for scope in down):
                return True
            for scope in down:  # this request is the trial, so the others go on skipping
                self._down_since[scope] = now
            return False

    def _record(self, target: Target[T], began: float, outage: _Outage) -> None:
        if not (self._cooldown and (outage or self._down_since)):
            return
        server, model = target.scopes()
        with self._lock:
            for scope in server, model:
                # A long answer that began before the outage does not show that it is over.
                if self._down_since.get(scope, began) <= began:
                    self._down_since.pop(scope, None)
            if outage:
                self._down_since[server if outage == "server" else model] = self._clock.now()
                if len(self._down_since) > _MOST_OUTAGES:
                    del self._down_since[next(iter(self._down_since))]


def for_another_server(request: Request) -> Request:
    """Drop the request's headers, except those that belong to a gateway caller's protocol."""
    passed = request.origin.headers if request.origin else ()
    return request.replace(headers={k: v for k, v in request.headers.items() if k in passed})


def _error_to_raise(errors: Sequence[Error]) -> Error:
    """Choose the last error that does not merely say that the request could not be carried."""
    error = ([each for each in errors if not _cannot_carry(each)] or errors)[-1]
    _note_others(error, [each for each in errors if each is not error])
    return error


def _note_others(error: Error, others: Sequence[Error]) -> None:
    """Make the one error that is raised stand for those of the other targets too."""
    if not others:
        return
    if failed := [other for other in others if not _cannot_carry(other)]:
        error.add_note(f"This is the fallback's error. The first was {failed[0].kind}.")
    for other in filter(_cannot_carry, others):
        error.add_note(f"The fallback could not carry the request: {other.detail}")
    error.unsent &= all(other.unsent for other in others)
    # To a `Fallback` further out, all these targets are one. It must skip them only if each is
    # down, and only for this model, since some of them may be up for other models.
    vars(error)["_outage"] = "model" if all(map(_outage_of, [error, *others])) else None


def _outage_of(error: Error) -> _Outage:
    is_unreachable = (error.kind == "timeout" and error.unsent) or (
        error.kind == "transport" and not error.headers  # it broke before any response
    )
    is_refusing = (
        error.status in (502, 503, 529)
        or (error.kind == "unavailable" and error.status is None)  # said inside a stream
        or error.kind in ("quota_exceeded", "authentication")
    )
    own: _Outage = "server" if is_unreachable else "model" if is_refusing else None
    return getattr(error, "_outage", own)  # which is set if it stands for several targets


def _cannot_carry(error: Error) -> bool:
    """Say whether the client's encoder turned the request down, so that no server has seen it."""
    return error.unsent and error.kind in ("unsupported", "context_overflow")
