"""Another server, for when the first cannot answer."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from svir_adapters import Client, EventStream, SyncClient
from svir_core import Error, Request
from svir_core._endpoint import is_key_header
from svir_core._values.checks import check, check_duration

from .._client.call import Call
from ._base import BaseLayer, Until, check_until, open_and_read_ahead
from ._clock import SharedClock

_MOST_OUTAGES = 1024
_FELL_BACK = "This is the fallback's error."
# In a chain, one target of a Fallback stands for several servers, and only one of their errors
# comes out. This note on it keeps the Fallback further out from taking them all to be down.
_NOT_ALL_DOWN = "Another target is not down, but it could not answer this request."


class Fallback(BaseLayer):
    """Sends a request to another client if it fails retryably, or the account is out of quota.

        Client.openai(url, layers=[Fallback(spare, model="another-model", cooldown=30)])

    client: of the same kind as this one, and of any protocol. The request passes through its
        layers, so a `Fallback` among them makes a longer chain. You close it yourself. If it
        cannot carry the request, the first error is raised.
    model: replaces the request's. `request.headers` were meant for the first server, so they are
        dropped, except those that belong to the protocol of a gateway's caller.
    until: how long a failure is covered, as in `Retry.transient`.
    rewrite: gets the request after those changes, and returns the one for the other client.
    cooldown: the seconds for which a target that is down is skipped, unless all are. A target is
        down if it is unreachable, answers 502, 503 or 529, is out of quota or refuses the key.
        Unless it is unreachable, that holds only for the model that was asked for. After the time,
        one request tries the target while the others still skip it. With a cooldown, a refused key
        also gives way to the next target; without one, that error is raised at once.
    """

    def __init__(
        self,
        client: Client | SyncClient,
        model: str | None = None,
        *,
        until: Until | None = None,
        rewrite: Callable[[Request], Request] | None = None,
        cooldown: float | None = None,
    ) -> None:
        check("client", client, Client | SyncClient)
        if model is not None:
            Request(model)  # which checks the name
        check_until(until)
        if rewrite is not None:
            check("rewrite", rewrite, Callable)
        if cooldown is not None:
            check_duration("cooldown", cooldown)
        self._client = client
        self._model = model
        self._until: Until | None = until
        self._rewrite = rewrite
        self._cooldown = cooldown
        self._outages = _Outages(cooldown)

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        call_other = call_next.via(self._client)  # a wrong client fails before it is needed
        skipped: list[_Target] = []
        errors: list[Error] = []
        try:
            for call in call_next, call_other:
                is_other = call is call_other
                target = _Target(call, self._for_other(request) if is_other else request, is_other)
                if self._outages.should_skip(target):
                    skipped.append(target)
                elif (stream := await self._attempt(target, errors)) is not None:
                    return stream
            for target in skipped:  # they are the last hope if no other target is of any use
                is_needed = all(_is_down(error) or _cannot_carry(error) for error in errors)
                if is_needed and (stream := await self._attempt(target, errors)) is not None:
                    return stream
            raise self._error_to_raise(errors)
        finally:
            errors.clear()  # their tracebacks hold this frame, and with it the request

    async def _attempt(self, target: "_Target", errors: list[Error]) -> EventStream | None:
        """Return the stream, or None after a failure that gives way. That is added to `errors`."""
        began = self._outages.clock.now()
        try:
            stream = await open_and_read_ahead(target.call, target.request, self._until)
        except Error as error:
            self._outages.record(target, began, error)
            gives_way = (
                error.retryable
                or error.kind == "quota_exceeded"
                or (error.kind == "authentication" and self._cooldown is not None)
                or (target.is_other and _cannot_carry(error))
            )
            if not gives_way:
                if errors:
                    _note_earlier(error, errors[0])
                raise
            errors.append(error)
            return None
        self._outages.record(target, began, None)
        return stream

    def _error_to_raise(self, errors: list[Error]) -> Error:
        """Choose the last error, unless that only says that the request could not be carried."""
        if len(errors) == 1:
            return errors[0]
        earlier, error = errors
        if _cannot_carry(error):
            earlier, error = error, earlier
        if _cannot_carry(earlier):
            error.add_note(f"The fallback could not carry the request: {earlier.detail}")
        else:
            _note_earlier(error, earlier)
        if self._cooldown and _is_down(error) and not _is_down(earlier):
            error.add_note(_NOT_ALL_DOWN)
        return error

    def _for_other(self, request: Request) -> Request:
        passed = request.origin.headers if request.origin else ()
        headers = {name: value for name, value in request.headers.items() if name in passed}
        request = request.replace(headers=headers)
        request = request.replace(model=self._model) if self._model else request
        if self._rewrite:
            request = self._rewrite(request)
            check("what rewrite returns", request, Request)
        return request


@dataclass(frozen=True)
class _Target:
    call: Call
    request: Request
    is_other: bool

    def scopes(self) -> tuple[int, int]:
        """Name the whole server, and this model on it with any key that the request brings.

        One caller's forbidden model or wrong key must not turn other callers away from a server.
        The names are hashes, so that their size does not depend on what a caller sent.
        """
        server = self.is_other, repr(self.call.endpoint)
        keys = frozenset(pair for pair in self.request.headers.items() if is_key_header(pair[0]))
        return hash(server), hash((server, self.request.model, keys))


class _Outages:
    """Remembers which targets are down. Without a cooldown it remembers nothing."""

    def __init__(self, cooldown: float | None) -> None:
        self.clock = SharedClock()
        self._cooldown = cooldown or 0
        self._since: dict[int, float] = {}  # by scope, the time of the last failure or trial
        self._lock = threading.Lock()  # loops in several threads may share the layer

    def should_skip(self, target: _Target) -> bool:
        now = self.clock.now()
        with self._lock:
            down = [scope for scope in target.scopes() if scope in self._since]
            if any(now < self._since[scope] + self._cooldown for scope in down):
                return True
            for scope in down:  # this request is the trial, so the others go on skipping
                self._since[scope] = now
            return False

    def record(self, target: _Target, began: float, error: Error | None) -> None:
        if not self._cooldown or (error and error.unsent and not _is_down(error)):
            return  # a request that never left says nothing of the server
        server, model = target.scopes()
        with self._lock:
            for scope in server, model:
                # A long answer that began before the outage does not show that it is over.
                if self._since.get(scope, began) <= began:
                    self._since.pop(scope, None)
            if error and _is_down(error):
                # The error of a chain does not say why its other targets were down.
                is_of_a_chain = any(note.startswith(_FELL_BACK) for note in _notes(error))
                is_whole_server = _is_unreachable(error) and not is_of_a_chain
                self._since[server if is_whole_server else model] = self.clock.now()
                if len(self._since) > _MOST_OUTAGES:
                    del self._since[next(iter(self._since))]


def _note_earlier(error: Error, earlier: Error) -> None:
    error.unsent &= earlier.unsent
    error.add_note(f"{_FELL_BACK} The first was {earlier.kind}.")


def _notes(error: Error) -> list[str]:
    return getattr(error, "__notes__", [])


def _is_down(error: Error) -> bool:
    return _NOT_ALL_DOWN not in _notes(error) and (
        _is_unreachable(error)
        or error.status in (502, 503, 529)
        or (error.kind == "unavailable" and error.status is None)  # said inside a stream
        or error.kind in ("quota_exceeded", "authentication")
    )


def _is_unreachable(error: Error) -> bool:
    """Say whether no connection could be made, or it broke before any response."""
    if error.kind == "timeout":
        return error.unsent
    return error.kind == "transport" and not error.headers


def _cannot_carry(error: Error) -> bool:
    """Say whether the client's encoder turned the request down, so that no server has seen it."""
    return error.unsent and error.kind in ("unsupported", "context_overflow")
