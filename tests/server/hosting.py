"""Running gateways for the tests, and calling them in any protocol."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import uvicorn

from svir_adapters.gateway.uvicorn import HttpProtocol
from svir_core import Endpoint

from ..recordings import PACKAGES, PROTOCOLS


class Host:
    """One uvicorn in a thread, on which each app is mounted under a path of its own."""

    def __init__(self, protocol=HttpProtocol):
        self.protocol = protocol

    def __enter__(self):
        self.apps = {}
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.loop = asyncio.new_event_loop()
        config = uvicorn.Config(
            self.dispatch,
            interface="asgi3",
            http=self.protocol,
            lifespan="off",
            ws="websockets-sansio",
            log_config=None,
        )
        self.server = uvicorn.Server(config)
        serving = self.server.serve([self.listener])
        self.thread = threading.Thread(target=self.loop.run_until_complete, args=[serving])
        self.thread.start()
        return self

    def __exit__(self, *exc_info):
        self.server.should_exit = True
        self.thread.join()
        self.loop.close()

    async def dispatch(self, scope, receive, send):
        root = "/" + scope["path"].split("/")[1]
        await self.apps[root]({**scope, "root_path": root}, receive, send)

    def mount(self, app):
        self.apps[root := f"/app{len(self.apps)}"] = app
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}{root}"

    def run(self, function):
        return asyncio.run_coroutine_threadsafe(function(), self.loop).result()


@contextmanager
def svir_serve(*arguments, env=()):
    """Run the command on a free port, and yield the process with its `url`."""
    command = [sys.executable, "-m", "svir_adapters.cli", "serve", "--port", "0", *arguments]
    env = {k: v for k, v in os.environ.items() if not k.startswith("SVIR_")} | dict(env)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving on"), line + process.stderr.read()
            process.url = re.search(r"http://\S+:\d+", line)[0]
            yield process
        finally:
            process.kill()


def body_of(protocol, request):
    return json.loads(bytes(PROTOCOLS[protocol].Encoder().encode(request)))


def read_request(protocol, body, model="m"):
    """A body without its model had it in the URL."""
    in_url = {"model": model} if protocol == "gemini" else {}
    return PACKAGES[protocol].read_request(body, **in_url)


def url_for(base, protocol, request):
    return Endpoint(f"{base}/v1", protocol=PROTOCOLS[protocol]).url_for(request)


HTTP = httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_keepalive_connections=0))


@contextmanager
def raw_call(served, *headers, body=b"", path="/v1/chat/completions"):
    """Send a request's head and as much of its body, and yield the socket."""
    url = urlsplit(served.url)
    with socket.create_connection((url.hostname, url.port), timeout=20) as sock:
        lines = [f"POST {url.path}{path} HTTP/1.1", "host: h", *headers, "", ""]
        sock.sendall("\r\n".join(lines).encode() + body)
        yield sock


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
