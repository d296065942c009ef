"""`svir serve` for a Messages client on a chat backend, as its load grows."""

import asyncio
import base64
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import aiohttp

from svir_core.anthropic_messages import Decoder

from . import server
from .measure import Table, take_turns

KEY = f"sk-{os.urandom(32).hex()}"
HI = [{"role": "user", "content": "Hi"}]


class Gateway:
    """A running gateway, whose own process is measured."""

    def __init__(self, process, port):
        self.process, self.base_url = process, f"http://127.0.0.1:{port}"
        self.url = f"{self.base_url}/v1/messages"

    def cpu(self):
        return time.clock_gettime((~self.process.pid << 3) | 2)  # Linux's clock of that process

    def mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    def work(self, model, streams, calls, messages=HI):
        """`streams` callers make `calls` calls each. Return the CPU seconds, and the answers."""
        body = json.dumps(
            {"model": model, "max_tokens": 9999, "stream": True, "messages": messages}
        )
        headers = {"content-type": "application/json", "x-api-key": KEY}

        async def caller(session):
            for _ in range(calls):
                async with session.post(self.url, data=body, headers=headers) as response:
                    bodies.append(await response.read())

        async def main():
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                await asyncio.gather(*(caller(session) for _ in range(streams)))
                await asyncio.sleep(0.1)  # for what a gateway does after it has answered

        bodies, started = [], self.cpu()
        asyncio.run(main())
        answers = ([*Decoder().decode([body])][-1].completion for body in bodies)
        return self.cpu() - started, [(answer.reasoning, answer.text) for answer in answers]


@contextmanager
def running(*command, env=()):
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | dict(env), **quiet) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} did not start")
                time.sleep(0.1)
            yield Gateway(process, port)
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def svir(url, *options):
    command = sys.executable, "-m", "svir_adapters.cli", "serve", "--url", url, *options
    return running(*command, "--client-key-env", "KEY", env={"KEY": KEY})


def history(count):
    roles = ["user", "assistant"] * (count // 2) + ["user"]
    return [{"role": r, "content": [{"type": "text", "text": "A word. " * 100}]} for r in roles]


def picture(size):
    data = base64.b64encode(os.urandom(size)).decode()
    source = {"type": "base64", "media_type": "image/png", "data": data}
    return [{"role": "user", "content": [{"type": "image", "source": source}]}]


def growth(url, tiny):
    """Each size has a new process. Its memory is the peak, above what it has after one call."""
    shapes = {  # the usual size, the back end, and from a size to the work
        "messages in a request": (500, url(0, 0), lambda n: (1, 1, history(n))),
        "streams at once": (100, url(6 if tiny else 40, 0.05), lambda n: (n, 1, HI)),
        "bytes in an image": (2**21, url(0, 0), lambda n: (1, 1, picture(n))),
    }
    header = ["input", "usual size", "ms at the larger", "times the CPU", "times the memory"]
    table = Table("Gateway: growth to ten times the size", header)
    for name, (size, back_end, work_of) in shapes.items():
        size = 2 if tiny else size
        with svir(back_end) as small, svir(back_end) as large:
            gateways = {"small": (small, work_of(size)), "large": (large, work_of(10 * size))}
            idle = {key: (g.work("m", 1, 1), g.mib())[1] for key, (g, _) in gateways.items()}
            runs = {key: partial(answers_alike, *pair) for key, pair in gateways.items()}
            times = take_turns(runs, 1 if tiny else 5)
            more = {key: max(g.mib("VmHWM") - idle[key], 0.1) for key, (g, _) in gateways.items()}
        ratios = times.ratio("large", "small"), more["large"] / more["small"]
        table.rows.append([name, size, round(times.median("large") * 1000), *ratios])
    return table


def answers_alike(gateway, work, _):
    seconds, answers = gateway.work("m", *work)
    return seconds, set(answers)


def run(tiny):
    with server.running() as url:
        return [growth(url, tiny)]
