"""The app: from an HTTP request to a request for the backend."""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from svir_adapters import Client
from svir_core import Error
from svir_core.server import (
    Route,
    all_roles,
    find_models_route,
    find_route,
    role_named,
)

from ._admission import Admission, Authenticate, Caller
from ._asgi import (
    TURN_MIDDLEWARE,
    Receive,
    Scope,
    Send,
    headers_of,
    http_error,
    path_of,
    serve_lifespan,
)
from ._backend import Backend, choose_client, list_models
from ._body import receive_body
from ._calls import CallRecord
from ._embeddings import serve_embeddings
from ._exchange import Exchange
from ._last_request import LAST_REQUEST
from ._memory import BodyMemory, Charge
from ._metrics import Metrics
from ._reading import THREADS, Reading
from ._responses import Connection, Shelf, Turn, as_request, open_storage, refusing_send

# All that a path may have before its route: a version, and what Vertex AI's clients add.
_PREFIX = re.compile(r"(/v\d[a-z\d]*)?(/projects/[^/]+/locations/[^/]+)?(/publishers/[^/]+)?")
_STORED_RESPONSE = re.compile(r"(/v\d[a-z\d]*)?/responses/(?P<id>[^/]+)")
_DRAIN_TICK = 0.05
_NO_ROUTE = (
    "there is no such route; this gateway serves answers, embeddings and the list of models. "
    "Check the base URL: Anthropic's and Google's clients add the version themselves"
)

_log = logging.getLogger("svir.gateway")


class Gateway:
    """An ASGI app that answers the clients of every protocol.

        app = Gateway(Client.openai("http://localhost:8080/v1"))

    backend: a `Client`, a `Router`, or a plain or async function from a `Request` to a `Client`.
        Requests pass through the client's layers. For embeddings, which pass through none, the
        function gets a request without messages. For the list of models, it gets one for the model
        "*". The clients stay yours to close.
    authenticate: a plain or async function that gets the caller's key, or None, before the body is
        read. It returns a mapping, which becomes `request.context`; anything else is a 401. Unless
        the mapping has a `cache_scope`, the key's digest is added as that. Its `key_name` is for
        the log. `Keys` is such a function. Without one anyone may call, except that requests from
        browsers, which have an Origin header, are refused.
    accept_host: a function that gets the name in the Host header, in lower case and without the
        port. If it returns false, the request is a 403. By default any name is accepted.
    store: where the responses of the Responses API are kept, for `previous_response_id` and the
        like: whatever `Cache` takes, or False for nowhere. By default it is 256 MiB of this
        process's memory. A caller sees only those that have its `cache_scope`.
    max_body: the most bytes of a request's body, decompressed and with its stored history.
    body_memory: the most bytes that all requests in progress may hold together. One caller gets
        half. The default is 512 MiB, or four times `max_body` if that is more. A quarter as
        much again may be kept between requests, so that an agent's history is parsed only once.
    caller_timeout: the seconds for which a caller may stop sending its body, or stop reading.
    keep_alive: the seconds after which a quiet stream gets a keep-alive. It is also the longest
        that a stream's status waits for the backend's.
    max_tokens: the limit for a backend that needs one, where the caller gave none.
    on_call: a function that gets the `CallRecord` of each call when it has ended. By default the
        record is logged to "svir.gateway", at the level INFO.
    metrics: whether `GET /metrics` serves Prometheus metrics to callers who are admitted. They are
        summed over the processes that have the same `PROMETHEUS_MULTIPROC_DIR`.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        authenticate: Authenticate | None = None,
        accept_host: Callable[[str], bool] | None = None,
        store: Any = None,
        max_body: int = 64 * 2**20,
        body_memory: int | None = None,
        caller_timeout: float = 30,
        keep_alive: float = 15,
        max_tokens: int = 32_000,
        on_call: Callable[[CallRecord], object] | None = None,
        metrics: bool = False,
    ) -> None:
        if not (isinstance(backend, Client) or callable(backend)):
            raise TypeError("backend must be a Client, or a function that returns one")
        if not all(each is None or callable(each) for each in (authenticate, accept_host, on_call)):
            raise TypeError("authenticate, accept_host and on_call must be functions")
        if not (max_body > 0 and caller_timeout > 0 and keep_alive > 0 and max_tokens > 0):
            raise ValueError("max_body, caller_timeout, keep_alive and max_tokens must be above 0")
        if body_memory is None:
            body_memory = max(512 * 2**20, 4 * max_body)
        elif body_memory < 4 * max_body:
            raise ValueError("body_memory must be at least four times max_body")
        self._backend = backend
        self._choose = partial(choose_client, backend)
        self._admission = Admission(authenticate, accept_host)
        self._max_body = max_body
        self._memory = BodyMemory(body_memory)
        self._memory_between_requests = BodyMemory(body_memory // 4)
        self._storage = open_storage(store)
        self._max_tokens = max_tokens
        self._threads = anyio.CapacityLimiter(THREADS)
        self._caller_timeout = caller_timeout
        self._keep_alive = keep_alive
        self._on_call = on_call or partial(_log.info, "%s")
        self._metrics = Metrics() if metrics else None
        self._is_draining = False
        list(all_roles())  # imports them now, and not during the first request
        self._exchanges: set[Exchange] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await serve_lifespan(receive, send)
        elif scope["type"] == "websocket":
            await self._serve_websocket(scope, receive, send)
        elif path_of(scope) == "/health":
            await self._serve_health(send)
        else:
            await self._serve_http(scope, receive, send)

    async def drain(self, grace: float) -> None:
        """Begin a shutdown, and return when the requests in progress have ended.

        From now on `/health` and new requests get a 503. Requests that have not finished after
        `grace` seconds are ended with an error.
        """
        self._is_draining = True
        admitted = set(self._exchanges)
        with anyio.move_on_after(grace):
            while admitted & self._exchanges:
                await anyio.sleep(_DRAIN_TICK)
        self.end_calls()

    def end_calls(self) -> None:
        """End every request in progress with an error, as a server that shuts down must.

        Call it on the app's event loop. A request that the server cancels ends in the same way.
        """
        for exchange in self._exchanges:
            exchange.stop()

    def _report(self, call: CallRecord) -> None:
        if call.action != "metrics":  # a scrape would show up in what it measures
            if self._metrics:
                self._metrics.count(call)
            self._on_call(call)

    async def _serve_health(self, send: Send) -> None:
        status, body = (503, b"shutting down\n") if self._is_draining else (200, b"ok\n")
        headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _serve_http(
        self, scope: Scope, receive: Receive, send: Send, connection: Connection | None = None
    ) -> Awaitable[Exchange]:
        # This is no coroutine itself, because each level of those costs time for every event.
        route = _route_of(scope)
        serve = partial(self._serve, route, scope, receive, connection)
        return self._run(route, receive, send, serve)

    async def _run(
        self,
        route: Route | None,
        receive: Receive,
        send: Send,
        serve: Callable[[Exchange], Awaitable[None]],
    ) -> Exchange:
        role = route.role if route else role_named("chat")
        exchange = Exchange(
            role, receive, send, keep_alive=self._keep_alive, caller_timeout=self._caller_timeout
        )
        self._exchanges.add(exchange)
        try:
            await exchange.run(partial(serve, exchange))
        finally:
            self._exchanges.remove(exchange)
            self._report(exchange.call)
        return exchange

    async def _serve_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The handshake is checked as a request is, and each of its turns is checked again."""
        await receive()
        route = _route_of(scope)
        try:
            caller = await self._admission.admit(headers_of(scope), scope, route)
            if not route or (route.role.name, route.action) != ("responses", "answer"):
                raise http_error(404, "this gateway has a WebSocket only at /v1/responses")
            if self._is_draining:
                raise Error("unavailable", "the gateway is shutting down", retry_after=1)
        except Exception as failure:
            await self._run(route, receive, refusing_send(scope, send), partial(_raise, failure))
            return
        connection = Connection(receive, send, partial(Charge, self._memory, caller.key_digest))
        run_turn = partial(self._serve_http, connection=connection)
        if middleware := scope.get(TURN_MIDDLEWARE):
            run_turn = partial(middleware, run_turn)
        await connection.serve(partial(run_turn, as_request(scope)), self._caller_timeout)

    async def _serve(
        self,
        route: Route | None,
        scope: Scope,
        receive: Receive,
        connection: Connection | None,
        exchange: Exchange,
    ) -> None:
        headers, is_too_late = headers_of(scope), self._is_draining
        listing = None if route else find_models_route(path_of(scope), headers)
        if listing and listing.role:
            exchange.answer_as(listing.role)
        caller = await self._admission.admit(headers, scope, route)
        if name := caller.context.get("key_name"):
            exchange.call.key = str(name)
        if self._metrics and not route and path_of(scope) == "/metrics":
            _require_method(exchange, scope, "GET")
            exchange.call.action = "metrics"
            text = await anyio.to_thread.run_sync(self._metrics.render)  # it may read many files
            await exchange.response.send_whole(200, {"content-type": Metrics.content_type}, text)
        elif is_too_late:
            exchange.response.headers["connection"] = "close"  # the next may reach another gateway
            raise Error("unavailable", "the gateway is shutting down", retry_after=1)
        elif route:
            _require_method(exchange, scope, "POST")
            if last_request := scope.get(LAST_REQUEST):
                last_request.serve(caller.key_digest, self._memory_between_requests)
            with Charge(self._memory, caller.key_digest) as charge:
                limits = self._max_body, self._max_tokens, self._threads
                reading = Reading(route, headers, caller.context, charge, *limits, last_request)
                await self._serve_route(exchange, reading, receive, caller, connection)
        elif scope["method"] in ("GET", "DELETE") and (
            stored := _STORED_RESPONSE.fullmatch(path_of(scope))
        ):
            exchange.answer_as(role_named("responses"))
            await self._serve_stored(exchange, scope["method"], stored["id"], caller)
        elif listing and _PREFIX.fullmatch(listing.prefix):
            _require_method(exchange, scope, "GET")
            exchange.call.action = "models"
            exchange.watch_caller()
            models = await list_models(self._backend, caller.context, listing.model)
            await exchange.send_json(listing.write(models))
        else:
            raise http_error(404, _NO_ROUTE)

    async def _serve_route(
        self,
        exchange: Exchange,
        reading: Reading,
        receive: Receive,
        caller: Caller,
        connection: Connection | None,
    ) -> None:
        route, headers, charge = reading.route, reading.headers, reading.charge
        data = await receive_body(receive, headers, charge, self._max_body, self._caller_timeout)
        exchange.watch_caller()
        body = await reading.parse(data)
        if route.action == "embed":
            asked = await reading.run(partial(route.role.embeddings.read, body, route.model))
            await serve_embeddings(exchange, route, asked, charge, caller.context, self._choose)
            return
        if route.role.name == "responses" and isinstance(body, dict):
            turn = Turn(exchange, reading, self._choose, self._shelf(caller), connection)
            if route.action != "count":
                await (turn.compact if route.action == "compact" else turn.answer)(body)
                return
            await turn.expand(body)
        request, is_stream, writer = await reading.read(body)
        form = "stream" if is_stream else "whole"
        exchange.call.action = "count" if route.action == "count" else form
        client = await self._choose(request)
        if route.action == "count":
            await exchange.send_json(route.role.write_count(await client.count_tokens(request)))
        elif is_stream:
            await exchange.send_stream(client, request, writer)
        else:
            await exchange.send_at_once(partial(client.complete, request), writer, is_stream)

    async def _serve_stored(self, exchange: Exchange, method: str, id: str, caller: Caller) -> None:
        exchange.call.action = "retrieve" if method == "GET" else "delete"
        if not (shelf := self._shelf(caller)):
            raise http_error(404, "this gateway stores no responses")
        await exchange.send_json(await (shelf.retrieve if method == "GET" else shelf.delete)(id))

    def _shelf(self, caller: Caller) -> Shelf | None:
        scope = caller.context.get("cache_scope")
        scope = caller.key_digest if scope is None else scope
        return Shelf(self._storage, scope) if self._storage else None


async def _raise(failure: Exception, exchange: Exchange) -> None:
    raise failure


def _route_of(scope: Scope) -> Route | None:
    route = find_route(path_of(scope), scope.get("query_string", b"").decode("latin-1"))
    return route if route and _PREFIX.fullmatch(route.prefix) else None


def _require_method(exchange: Exchange, scope: Scope, method: str) -> None:
    if scope["method"] != method:
        exchange.response.headers["allow"] = method
        raise http_error(405, f"this route takes {method}")
