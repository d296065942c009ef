"""A second server, for when the first cannot answer."""

from collections.abc import Callable

from svir_adapters import Client, EventStream, SyncClient
from svir_core import Error, Request

from ._base import BaseLayer, Call, CallNext, Until, call_and_read_ahead, check_until


class Fallback(BaseLayer):
    """Sends a call that fails retryably to the other client, and through that client's layers.

    client: of the same kind as this one, and of any protocol. To close it is the caller's job. If
        it cannot carry the request, the first error is raised.
    model: replaces the request's. `request.headers`, meant for the first server, are dropped.
    until: how long a failure is covered: until the "response" starts, the "first_token", or the
        "end", which holds all events back until the answer is whole.
    rewrite: gets the request after those changes, and returns the one for the other client.
    """

    def __init__(
        self,
        client: Client | SyncClient,
        model: str | None = None,
        *,
        until: Until = "response",
        rewrite: Callable[[Request], Request] | None = None,
    ) -> None:
        if not isinstance(client, Client | SyncClient):
            raise TypeError(f"client must be a Client or a SyncClient, not {type(client).__name__}")
        if model is not None:
            Request(model)  # which checks the name
        check_until(until)
        if rewrite is not None and not callable(rewrite):
            raise ValueError("rewrite must be a function from a Request to a Request")
        self._client = client
        self._model = model
        self._until: Until = until
        self._rewrite = rewrite

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        call_other = Call.of(call_next).via(self._client)  # a wrong client fails before the need
        try:
            return await call_and_read_ahead(call_next, request, self._until)
        except Error as error:
            if not error.retryable:
                raise
            first = error
        try:
            try:
                return await call_and_read_ahead(call_other, self._for_other(request), self._until)
            except Error as error:
                if not _cannot_carry(error):
                    error.unsent &= first.unsent
                    error.add_note(f"This is the fallback's error. The first was {first.kind}.")
                    raise
                first.add_note(f"The fallback could not carry the request: {error.detail}")
            raise first
        finally:
            del first  # it holds this frame, and with it the request

    def _for_other(self, request: Request) -> Request:
        request = request.replace(model=self._model or request.model, headers={})
        if self._rewrite:
            request = self._rewrite(request)
            if not isinstance(request, Request):
                raise TypeError(f"rewrite must return a Request, not {type(request).__name__}")
        return request


def _cannot_carry(error: Error) -> bool:
    """Say whether the client's encoder turned the request down, so that no server has seen it."""
    had_response = error.status is not None or error.partial is not None
    return error.kind in ("unsupported", "context_overflow") and not had_response
