"""The set-ups that one suite runs on, behind one async interface."""

import signal
import sys
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from unittest.mock import patch

import anyio
import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.aiohttp import AiohttpTransport
from svir_adapters.h11_trio import H11TrioTransport
from svir_adapters.httpx import HttpxTransport

from .sockets import eventually


def plain_httpx(**options):
    import httpx  # noqa: F401 - loaded first, since the patch forgets what is imported inside it

    with patch.dict(sys.modules, httpx2=None):
        return HttpxTransport(**options)


class Threaded:
    """A `SyncClient` or its stream, with each blocking call made in a worker thread."""

    def __init__(self, inner):
        self.inner = inner

    async def call(self, fn, *args):
        return await anyio.to_thread.run_sync(fn, *args, limiter=anyio.CapacityLimiter(1))

    def __getattr__(self, name):
        if name in ("complete", "list_models"):
            return lambda *args: self.call(getattr(self.inner, name), *args)
        if name in ("stream", "send"):
            return lambda request: self.open(getattr(self.inner, name), request)
        return getattr(self.inner, name)

    @asynccontextmanager
    async def open(self, method, request):
        async with Threaded(await self.call(method, request)) as stream:
            yield stream

    async def aclose(self):
        await self.call(self.inner.close)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        await self.aclose()

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (item := await self.call(next, self.inner, None)) is None:
            raise StopAsyncIteration
        return item


@dataclass
class Setup:
    name: str
    backend: str
    transport: object

    def client(self, url, ssl_context=None, **options):
        options["transport"] = self.transport(ssl_context=ssl_context)
        return (
            Threaded(SyncClient(url, **options)) if self.name == "sync" else Client(url, **options)
        )

    async def cancel(self, client, request, when):
        """Cancel a call once `when()` holds, as Ctrl-C does a blocking one."""
        if self.name == "sync":
            return interrupt(lambda: client.inner.complete(request), when)

        async def watch():
            await eventually(when)
            await anyio.sleep(0.05)
            scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            with anyio.CancelScope() as scope:
                await client.complete(request)
        assert scope.cancelled_caught
        return None


def interrupt(call, when):
    def watch():
        anyio.run(eventually, when)
        anyio.run(anyio.sleep, 0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    watcher = threading.Thread(target=watch)
    try:
        with pytest.raises(KeyboardInterrupt):
            watcher.start()
            call()
    finally:
        watcher.join()
        signal.signal(signal.SIGUSR1, previous)


SETUPS = [
    Setup("httpx-asyncio", "asyncio", plain_httpx),
    Setup("httpx-trio", "trio", plain_httpx),
    Setup("httpx2-asyncio", "asyncio", HttpxTransport),
    Setup("httpx2-trio", "trio", HttpxTransport),
    Setup("aiohttp", "asyncio", AiohttpTransport),
    Setup("h11-trio", "trio", H11TrioTransport),
    Setup("sync", "asyncio", AiohttpTransport),
]
