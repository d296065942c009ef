"""Another server, for when the first cannot answer."""

from collections.abc import Callable, Iterator
from functools import partial

from svir_adapters import Client, EventStream, SyncClient
from svir_core import Request
from svir_core._values.checks import check, check_duration

from .._client.call import Call
from ._base import BaseLayer, Until, check_until, open_and_read_ahead
from ._failover import Failover, Target, for_another_server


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
        self._failover = Failover(cooldown)

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        return await self._failover.run(self._targets(request, call_next))

    def _targets(self, request: Request, call_next: Call) -> Iterator[Target[EventStream]]:
        call_other = call_next.via(self._client)  # a wrong client fails before it is needed
        yield self._target(0, call_next, request)
        request = for_another_server(request)
        if self._model:
            request = request.replace(model=self._model)
        if self._rewrite:
            request = self._rewrite(request)
            check("what rewrite returns", request, Request)
        yield self._target(1, call_other, request)

    def _target(self, position: int, call: Call, request: Request) -> Target[EventStream]:
        attempt = partial(open_and_read_ahead, call, request, self._until)
        return Target(position, repr(call.endpoint), request.model, request.headers, attempt)
