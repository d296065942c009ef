"""One serving process: the gateway on uvicorn, and how it shuts down."""

import asyncio
import gc
import multiprocessing
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from types import FrameType
from typing import Any

import uvicorn

from ... import Client
from ...gateway import Gateway
from ...gateway.uvicorn import HttpProtocol
from .assembly import Plan, assemble
from .log import Log
from .recording import Recorder

BACKLOG = 4096
_SECONDS_TO_CLOSE = 3  # after the grace, for the last errors to be written
_TICK = 0.1


def serve(plan: Plan, listener: socket.socket) -> int:
    """Serve until a signal comes, and return the exit status."""
    arguments = plan.arguments
    gateway, clients = assemble(plan, Log(arguments.log_format).write_call)
    secrets = plan.config.secrets if plan.config else ()
    recorder = arguments.record and Recorder(arguments.record, clients, secrets)
    app = partial(recorder.serve, gateway) if recorder else gateway
    server = _Server(app, gateway, clients, arguments.grace, arguments.max_body)
    # One agent's request makes thousands of objects, and reference counts free nearly all of them.
    # By default the cycle collector would search them, and all imported modules, again and again.
    # When it does run, it should soon reach the cycles that long and abandoned streams have left.
    gc.freeze()
    gc.set_threshold(20_000, 1, 1)
    server.run([listener])
    return 130 if server.was_interrupted else 0


class _Server(uvicorn.Server):
    """At a signal, it gives the calls in progress `grace` seconds, and then closes the clients."""

    def __init__(
        self, app: Any, gateway: Gateway, clients: Sequence[Client], grace: float, max_body: int
    ) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=HttpProtocol,
            lifespan="off",
            ws="websockets-sansio",
            # A message that is a little too large gets a 413. A larger one closes the socket.
            ws_max_size=max_body + 2**20,
            ws_per_message_deflate=False,  # its buffers would cost more than short events save
            ws_ping_timeout=None,  # some clients answer a ping only while they read a response
            backlog=BACKLOG,
            log_config=None,
            log_level="error",  # its warnings can quote a request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients and proxies keep a connection
            timeout_graceful_shutdown=_SECONDS_TO_CLOSE,
        )
        super().__init__(config)
        self._gateway, self._clients, self._grace = gateway, clients, grace
        self._supervisor = multiprocessing.parent_process()
        self.was_interrupted = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not make the process die of the signal afterwards."""
        if sig == signal.SIGINT:
            if self._supervisor:  # a terminal sends Ctrl-C to the supervisor too, which decides
                return
            self.force_exit, self.was_interrupted = self.should_exit, True
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        # A worker whose supervisor was killed would hold the port for ever.
        is_orphan = self._supervisor is not None and not self._supervisor.is_alive()
        return await super().on_tick(counter) or is_orphan

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async with AsyncExitStack() as stack:
            for client in self._clients:
                await stack.enter_async_context(client)
            # The port stays open meanwhile, so that a load balancer can see the 503 of /health.
            draining = asyncio.create_task(self._gateway.drain(self._grace))
            while not (draining.done() or self.force_exit):
                await asyncio.wait([draining], timeout=_TICK)
            self._gateway.end_calls()  # those that a second Ctrl-C did not wait for
            await super().shutdown(sockets)
