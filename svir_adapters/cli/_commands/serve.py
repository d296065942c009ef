"""`svir serve`: the gateway on uvicorn, in front of the backend that the options name."""

import asyncio
import hmac
import logging
import os
import socket
from argparse import Namespace
from functools import partial

import uvicorn

from svir_core import Request
from svir_core._endpoint import is_loopback

from ... import Client, EventStream
from ...gateway import Gateway
from ...gateway.uvicorn import HttpProtocol
from ...layers import Call, Layer, Timeout
from .._arguments import UsageError
from .._connect import connect
from .._terminal import note

_GRACE_SECONDS = 3  # for the requests in progress at a signal
_STALL_SECONDS = 600  # our keep-alives would hide a backend that sends only its own


def run(arguments: Namespace) -> int:
    key = _client_key(arguments)
    layers: list[Layer] = [Timeout.first_token(_STALL_SECONDS), Timeout.stall(_STALL_SECONDS)]
    if arguments.model:
        layers.insert(0, partial(_use_model, arguments.model))
    client = connect(Client, arguments, layers=layers)
    gateway = Gateway(
        client,
        authenticate=partial(_check_key, key) if key else None,
        # A web page can point its own domain at 127.0.0.1. Only the Host header gives that away.
        accept_host=None if key else is_loopback,
        max_body=arguments.max_body,
        max_tokens=arguments.max_tokens,
    )

    if arguments.port > 65535:
        raise UsageError("--port must be at most 65535")
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    address = arguments.host, arguments.port
    with socket.create_server(address, family=family, backlog=4096) as listener:
        _show_directions(arguments, listener.getsockname()[1])
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("svir").setLevel(logging.ERROR)  # its warnings name a caller's model
        logging.getLogger("svir.gateway").setLevel(logging.INFO)
        _Server(gateway, client).run([listener])
    return 0


def _client_key(arguments: Namespace) -> str | None:
    if arguments.client_key_env is None:
        if not is_loopback(arguments.host):
            raise UsageError("to listen beyond this machine, set a key with --client-key-env NAME")
        return None
    if not (key := os.environ.get(arguments.client_key_env, "").strip()):
        raise UsageError("the variable that --client-key-env names is not set; set it to a key")
    return key


def _check_key(right: str, given: str | None) -> dict[str, object] | None:
    is_right = hmac.compare_digest(os.fsencode(right), (given or "").encode("latin-1", "replace"))
    return {} if is_right else None


async def _use_model(model: str, request: Request, call_next: Call) -> EventStream:
    return await call_next(request.replace(model=model))


def _show_directions(arguments: Namespace, port: int) -> None:
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    url = f"http://{host}:{port}"
    key = f"${arguments.client_key_env}" if arguments.client_key_env else "none"
    note(
        f"Serving on {url}. Point a client at it with one of:\n"
        f"  OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY={key}\n"
        f"  ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key}\n"
        f"  GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY={key}"
    )
    if arguments.model:  # it may come from the environment
        note(f"Whatever model a request names, it gets {arguments.model}.")


class _Server(uvicorn.Server):
    """At a signal, it ends the requests that do not finish soon, and then closes the client."""

    def __init__(self, gateway: Gateway, client: Client) -> None:
        config = uvicorn.Config(
            gateway,
            http=HttpProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",  # its warnings can quote a request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients and proxies keep a connection
            timeout_graceful_shutdown=_GRACE_SECONDS + 2,
        )
        super().__init__(config)
        self._gateway, self._client = gateway, client

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._gateway.end_calls)
        async with self._client:
            await super().shutdown(sockets)
            self._gateway.end_calls()  # those that a second Ctrl-C did not wait for
