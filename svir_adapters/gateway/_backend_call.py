"""A caller's request on its way to a back end, and the answer on its way back."""

from functools import partial

from svir_adapters import Client, EventStream
from svir_core import Completion, Request, WireProtocol
from svir_core.server._fields import Notes
from svir_core.server._translation import translate, with_callers_names

from .._client.layering import Terms
from .._streams import Opening


class BackendCall:
    """The request is fitted to each client that it reaches, since a `Fallback` may change protocol.

    `max_tokens` is for a protocol that needs a limit, where the caller gave none. The names of what
    a client does not get are added to `dropped`.
    """

    def __init__(
        self, client: Client, request: Request, notes: Notes, max_tokens: int, dropped: list[str]
    ) -> None:
        self._client = client
        # The caller's wish is for its own stream. Layers and the log want the usage all the same.
        self._request = request.replace(include_usage=request.include_usage or None)
        self._notes = notes
        self._max_tokens = max_tokens
        self._dropped = dropped

    def stream(self, *, parts: bool) -> Opening[EventStream]:
        return Opening(partial(self._client._open, self._request, Terms(parts, fit=self._fit)))

    def first_request(self) -> Request:
        """Return the request as the first client gets it."""
        return self._fit(self._request, self._client.endpoint.protocol)

    def answer(self, completion: Completion) -> Completion:
        """Return the answer with the caller's names for its tools."""
        return with_callers_names(completion, self._request)

    def _fit(self, request: Request, protocol: WireProtocol) -> Request:
        request = translate(request, self._notes, protocol.name, self._dropped)
        if request.max_tokens is None and protocol.api.needs_max_tokens:
            request = request.replace(max_tokens=self._max_tokens)
        return request
