"""The app: from an HTTP request to a call of the backend."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from svir_adapters import Client
from svir_core import Error, Model, Request
from svir_core.server import (
    Route,
    ServerRole,
    all_roles,
    find_key,
    find_route,
    refuse_references,
    role_named,
    write_models,
)

from ._asgi import Receive, Scope, Send, headers_of, http_error, path_of, read_json, serve_lifespan
from ._exchange import Exchange, without_secrets

Backend: TypeAlias = Client | Callable[[Request], Client | Awaitable[Client]]
Authenticate: TypeAlias = Callable[[str | None], object]

_VERSION = re.compile(r"(/v\d[a-z\d]*)?")  # all that a path may have before its route
_NO_ROUTE = (
    "there is no such route; this gateway serves answers and the list of models. "
    "Check the base URL: Anthropic's and Google's clients add the version themselves"
)

_log = logging.getLogger("svir.gateway")


class Gateway:
    """An ASGI app that answers the clients of every protocol. It keeps no state between requests.

        app = Gateway(Client.openai("http://localhost:8080/v1"))  # uvicorn module:app

    backend: a `Client`, or a plain or async function from a `Request` to one. Calls pass through
        its layers. For the list of models, the function gets a request for the model "*". The
        clients stay yours to close.
    authenticate: a plain or async function that gets the caller's key, or None, before the body is
        read. It returns a mapping, which becomes `request.context`; anything else is a 401. Compare
        keys with `hmac.compare_digest`. Without it, anyone may call, except that requests from
        browsers, which have an Origin header, are refused.
    max_body: the most bytes of a request.
    keep_alive: the seconds after which a quiet stream gets a keep-alive. It is also the longest
        that the status waits for the backend's.
    max_tokens: the limit for a backend that needs one, where the caller gave none.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        authenticate: Authenticate | None = None,
        max_body: int = 64 * 2**20,
        keep_alive: float = 15,
        max_tokens: int = 4096,
    ) -> None:
        if not (isinstance(backend, Client) or callable(backend)):
            raise TypeError("backend must be a Client, or a function that returns one")
        if not (authenticate is None or callable(authenticate)):
            raise TypeError("authenticate must be a function")
        if not (max_body > 0 and keep_alive > 0 and max_tokens > 0):
            raise ValueError("max_body, keep_alive and max_tokens must be more than 0")
        self._backend = backend
        self._authenticate = authenticate
        self._max_body = max_body
        self._keep_alive = keep_alive
        self._max_tokens = max_tokens
        list(all_roles())  # imports them now, and not during the first call
        self._exchanges: set[Exchange] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await serve_lifespan(receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        else:
            route = find_route(path_of(scope))
            route = route if route and _VERSION.fullmatch(route.prefix) else None
            exchange = Exchange(route.role if route else role_named("chat"), receive, send)
            self._exchanges.add(exchange)
            try:
                await exchange.run(partial(self._serve, exchange, route, scope, receive))
            finally:
                self._exchanges.remove(exchange)

    def end_calls(self) -> None:
        """End every call that is under way with an error, as a server that shuts down must.

        Call it on the app's event loop. A call whose task the server cancels ends in the same way.
        """
        for exchange in self._exchanges:
            exchange.stop()

    async def _serve(
        self, exchange: Exchange, route: Route | None, scope: Scope, receive: Receive
    ) -> None:
        headers = headers_of(scope)
        context = await self._admit(headers, scope, route.role if route else None)
        if route:
            await self._serve_route(exchange, route, scope, receive, headers, context)
        elif _is_the_list_of_models(path_of(scope)):
            _require_method(exchange, scope, "GET")
            exchange.action = "models"
            exchange.watch_caller()
            await exchange.send_json(write_models(await self._models(context)))
        else:
            raise http_error(404, _NO_ROUTE)

    async def _serve_route(
        self,
        exchange: Exchange,
        route: Route,
        scope: Scope,
        receive: Receive,
        headers: dict[str, str],
        context: Mapping[str, Any],
    ) -> None:
        _require_method(exchange, scope, "POST")
        body = await read_json(receive, headers, self._max_body)
        exchange.watch_caller()
        request = route.role.read(body, route.model, headers)
        is_stream = route.role.wants_stream(route, body)
        del body  # it may be large, and the call long
        form = "stream" if is_stream else "whole"
        exchange.action = "count" if route.action == "count" else form
        refuse_references(request)
        writer = route.role.Writer(request)
        request = request.replace(
            context=context,
            origin=request.origin and replace(request.origin, default_max_tokens=self._max_tokens),
            # A caller may want no usage in its own stream, but the layers and the log need it.
            include_usage=request.include_usage or None,
        )
        client = await self._choose(request)
        if route.action == "count":
            await exchange.send_json(route.role.write_count(await client.count_tokens(request)))
        elif is_stream:
            await exchange.send_stream(client, request, writer, self._keep_alive)
        else:
            await exchange.send_whole(client, request, writer)

    async def _admit(
        self, headers: dict[str, str], scope: Scope, role: ServerRole | None
    ) -> Mapping[str, Any]:
        """Return the caller's context."""
        if self._authenticate is None:
            if "origin" in headers:
                raise http_error(403, "a gateway that asks for no key serves no web page")
            return {}
        key = find_key(headers, scope.get("query_string", b""), role)
        context = await _result(self._authenticate(key))
        if not isinstance(context, Mapping):
            if context:  # it was meant as a yes, and the 401 alone would not say what is wrong
                _log.warning("to admit a caller, authenticate must return a mapping, such as {}")
            raise http_error(401, "the API key is wrong or missing")
        return context

    async def _choose(self, request: Request) -> Client:
        if isinstance(self._backend, Client):
            return self._backend
        client = await _result(self._backend(request))
        if not isinstance(client, Client):
            raise TypeError(f"the backend function must return a Client, not {type(client)}")
        return client

    async def _models(self, context: Mapping[str, Any]) -> list[Model]:
        try:
            client = await self._choose(Request("*", context=context))
        except (Error, LookupError):  # a function that goes by the model has no list
            return []
        try:
            models = await client.list_models()
        except Error as error:
            raise without_secrets(error) from None
        return [replace(model, name=model.name or model.id) for model in models]


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _is_the_list_of_models(path: str) -> bool:
    return path.endswith("/models") and bool(_VERSION.fullmatch(path.removesuffix("/models")))


def _require_method(exchange: Exchange, scope: Scope, method: str) -> None:
    if scope["method"] != method:
        exchange.headers["allow"] = method
        raise http_error(405, f"this route takes {method}")
