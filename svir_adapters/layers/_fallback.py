"""A second server, for when the first cannot answer."""

from typing import Protocol, runtime_checkable

from svir_core import Error, Request
from svir_core._internal import check_name

from .._client.layering import BaseLayer, CallNext
from .._client.stream import EventStream


@runtime_checkable
class _AnyClient(Protocol):
    def _opener(self) -> CallNext: ...


class Fallback(BaseLayer):
    """Sends a call that fails retryably, before its response starts, to the other client.

    It goes through that client's layers, for `model` if one is given, and without
    `request.headers`, which were meant for the first server. Closing the other client is the
    caller's job.
    """

    def __init__(self, client: _AnyClient, model: str | None = None) -> None:
        if not isinstance(client, _AnyClient):
            raise TypeError(f"client must be a Client or a SyncClient, not {type(client).__name__}")
        if model is not None:
            check_name("model", model)
        self._client = client
        self._model = model

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        call_other = self._client._opener()  # so that a wrong client is found before it is needed
        try:
            return await call_next(request)
        except Error as error:
            if not error.retryable:
                raise
            was_sent = not error.unsent
        request = request.replace(model=self._model or request.model, headers={})
        try:
            return await call_other(request)
        except Error as error:
            error.unsent &= not was_sent
            raise
