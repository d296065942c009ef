"""A second server, for when the first cannot answer."""

from collections.abc import Callable

from svir_adapters import Client, EventStream, SyncClient
from svir_core import Error, Request
from svir_core._values.checks import check

from .._client.call import Call
from ._base import BaseLayer, Until, check_until, open_and_read_ahead


class Fallback(BaseLayer):
    """Sends a request that fails retryably to another client, and through that client's layers.

        Client.openai(url, layers=[Fallback(spare, model="another-model")])

    client: of the same kind as this one, and of any protocol. You close it yourself. If it cannot
        carry the request, the first error is raised.
    model: replaces the request's. `request.headers` were meant for the first server, so they are
        dropped, except those that belong to the protocol of a gateway's caller.
    until: how long a failure is covered, as in `Retry.transient`.
    rewrite: gets the request after those changes, and returns the one for the other client.
    """

    def __init__(
        self,
        client: Client | SyncClient,
        model: str | None = None,
        *,
        until: Until | None = None,
        rewrite: Callable[[Request], Request] | None = None,
    ) -> None:
        check("client", client, Client | SyncClient)
        if model is not None:
            Request(model)  # which checks the name
        check_until(until)
        if rewrite is not None:
            check("rewrite", rewrite, Callable)
        self._client = client
        self._model = model
        self._until: Until | None = until
        self._rewrite = rewrite

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        call_other = call_next.via(self._client)  # a wrong client fails before the need
        try:
            return await open_and_read_ahead(call_next, request, self._until)
        except Error as error:
            if not error.retryable:
                raise
            first = error
        try:
            try:
                return await open_and_read_ahead(call_other, self._for_other(request), self._until)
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
        passed = request.origin.headers if request.origin else ()
        headers = {name: value for name, value in request.headers.items() if name in passed}
        request = request.replace(model=self._model or request.model, headers=headers)
        if self._rewrite:
            request = self._rewrite(request)
            check("what rewrite returns", request, Request)
        return request


def _cannot_carry(error: Error) -> bool:
    """Say whether the client's encoder turned the request down, so that no server has seen it."""
    return error.unsent and error.kind in ("unsupported", "context_overflow")
