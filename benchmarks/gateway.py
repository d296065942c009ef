"""`svir serve` for a Messages client on a chat back end: beside the litellm proxy, and as it grows.

The peer is measured only if $SVIR_LITELLM names its program, from `litellm[proxy]` in an
environment of its own. It calls home, so then all runs in a network namespace with only loopback.
"""

import asyncio
import base64
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import aiohttp

from svir_core.anthropic_messages import Decoder

from . import server
from .measure import Table, take_turns

PEER = os.environ.get("SVIR_LITELLM")
KEY = f"sk-{os.urandom(32).hex()}"  # litellm does not start without one, so both check it
PEER_ENV = {
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOG": "ERROR",
    "LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES": "1",
}
HI = [{"role": "user", "content": "Hi"}]


class Gateway:
    """A running gateway, whose own process is measured."""

    def __init__(self, process, port):
        self.process, self.url = process, f"http://127.0.0.1:{port}/v1/messages"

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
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


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def svir(url):
    command = sys.executable, "-m", "svir_adapters.cli", "serve", "--url", url
    return running(*command, "--client-key-env", "KEY", env={"KEY": KEY})


@contextmanager
def litellm(urls):
    common = {"model": "openai/m", "api_key": "x", "use_chat_completions_api": True}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": common | {"api_base": url}}
            for name, url in urls.items()
        ],
        "litellm_settings": {"telemetry": False, "num_retries": 0},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.yaml")).write_text(json.dumps(config))
        with running(PEER, "--config", str(path), env=PEER_ENV) as peer:
            yield peer


def beside_the_peer(url, tiny):
    loads = {  # what is counted, events, the pause between them, streams, calls of each
        "short": ("µs of CPU for a short call", 0, 0, 1, 2 if tiny else 40),
        "burst": ("µs for an event in a burst", 20 if tiny else len(server.EVENTS), 0, 1, 2),
        "paced": ("µs for an event, 10 streams at 50 a second", 6 if tiny else 150, 0.02, 10, 1),
    }
    urls = {name: url(events, pause) for name, (_, events, pause, *_) in loads.items()}
    table = Table("Gateway", ["work", "svir", *(["litellm", "times less"] if PEER else [])])
    with ExitStack() as stack:
        peers = {"litellm": stack.enter_context(litellm(urls))} if PEER else {}
        memory = {}
        for name, (title, events, _, streams, calls) in loads.items():
            with svir(urls[name]) as own:
                gateways = {"svir": own, **peers}
                runs = {
                    k: partial(g.work, streams=streams, calls=calls) for k, g in gateways.items()
                }
                take_turns(runs, 1, partial(str, name))  # to warm up
                times = take_turns(runs, 1 if tiny else 5, partial(str, name))
                memory = {k: max(g.mib(), memory.get(k, 0)) for k, g in gateways.items()}
            count = (events or 1) * streams * calls
            each = [times.median(key) / count * 1e6 for key in gateways]
            table.rows.append([title, *each, *(times.ratio(peer, "svir") for peer in peers)])
        less = [memory[peer] / memory["svir"] for peer in peers]
        table.rows.append(["MiB resident", *memory.values(), *less])
    return table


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


def measure(tiny):
    with server.running() as url:
        return [beside_the_peer(url, tiny), growth(url, tiny)]


def run(tiny):
    if not PEER:
        return measure(tiny)
    isolated = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c"]
    inside = [sys.executable, "-m", __name__, *(["--tiny"] if tiny else [])]
    command = [*isolated, 'ip link set lo up && exec "$@"', "sh", *inside]
    return pickle.loads(subprocess.check_output(command))


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(measure("--tiny" in sys.argv)))
