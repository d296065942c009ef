"""`svir serve` beside other gateways and a bare relay, on the work of `agent.py`.

$SVIR_PEERS names the Python of an environment with smg and tensorzero, and $SVIR_LITELLM the
program of one with `litellm[proxy]`. A route is left out if its peer is not named. These programs
call home, so all runs in a network namespace with only loopback, and they get an empty environment.
"""

import asyncio
import itertools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import aiohttp
import psutil

from . import agent
from .gateway import KEY, Gateway, free_port, is_listening, running, svir
from .measure import Table, take_turns

PYTHON, LITELLM = os.environ.get("SVIR_PEERS"), os.environ.get("SVIR_LITELLM")
HEADERS = {
    "content-type": "application/json",
    "authorization": f"Bearer {KEY}",
    "anthropic-version": "2023-06-01",
}
TENSORZERO = """
import sys, time, urllib.parse, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None,
    async_setup=False,
)
print(urllib.parse.urlsplit(gateway.base_url).port, file=open(sys.argv[2], "w"), flush=True)
time.sleep(3600)
"""
TENSORZERO_CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
[models.m]
routing = ["p"]
[models.m.providers.p]
type = "anthropic"
model_name = "m"
api_base = "{backend}/v1/messages"
api_key_location = "env::BACKEND_KEY"
"""
WORK = {  # what is counted, how many of those a request has, callers at once, requests of each
    "turn": ("an agent's turn, µs", 1, 1, 10),
    "short": ("a short request, µs", 1, 1, 100),
    "paced": ("a paced event, µs", len(agent.ANSWERS["paced"][0]), 10, 1),
    "burst": ("an event in a burst, µs", len(agent.ANSWERS["burst"][0]), 1, 5),
}


@contextmanager
def peer(command, home, find_port, **env):
    """Run a peer until the block ends. `find_port` gives its port, once that is known."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    command = ["/usr/bin/timeout", "--kill-after=1", "1h", *map(str, command)]
    with subprocess.Popen(command, env={"HOME": str(home), **env}, cwd=home, **quiet) as timeout:
        try:
            while not ((port := find_port()) and is_listening(port)):
                if timeout.poll() is not None:
                    raise RuntimeError(f"a peer did not start: {command}")
                time.sleep(0.1)
            [process] = psutil.Process(timeout.pid).children(recursive=True)
            yield Gateway(process, port)
        finally:
            timeout.terminate()


def smg(backend, home):
    port = free_port()
    options = (
        f"--worker-urls {backend} --policy round_robin --host 127.0.0.1 --port {port} "
        f"--prometheus-host 127.0.0.1 --prometheus-port {free_port()} --disable-retries "
        "--disable-tokenizer-autoload --disable-load-monitoring --history-backend none"
    )
    return peer([PYTHON, "-m", "smg.launch_router", *options.split()], home, lambda: port)


def tensorzero(backend, home):
    def find_port():
        return int(note.read_text() or 0)

    (config := home / "tensorzero.toml").write_text(TENSORZERO_CONFIG.format(backend=backend))
    (note := home / "port").write_text("")
    return peer([PYTHON, "-c", TENSORZERO, config, note], home, find_port, BACKEND_KEY="dummy")


def litellm(backend, home):
    model = {"model": "openai/m", "api_base": f"{backend}/v1", "api_key": "dummy"}
    model["use_chat_completions_api"] = True
    settings = {
        "model_list": [{"model_name": "m", "litellm_params": model}],
        "litellm_settings": {"telemetry": False, "num_retries": 0},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    (config := home / "litellm.yaml").write_text(json.dumps(settings))
    env = {
        "LITELLM_MASTER_KEY": KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES": "1",
    }
    port = free_port()
    command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", port]
    return peer(command, home, lambda: port, **env)


def relay(backend):
    options = "--lifespan=off", "--no-access-log", "--no-proxy-headers", "--no-server-header"
    command = sys.executable, "-m", "uvicorn", "benchmarks.relay:app", *options
    return running(*command, env={"BACKEND": backend})


ROUTES = [  # the caller's protocol, the backend's, the peer, and whether that is installed
    ("chat", "chat", smg, PYTHON),
    ("messages", "messages", smg, PYTHON),
    ("chat", "messages", tensorzero, PYTHON),
    ("messages", "chat", litellm, LITELLM),
]


class Caller:
    """Sends one gateway the work, in one protocol, and checks every answer."""

    def __init__(self, gateway, protocol, is_tensorzero=False):
        self.gateway, self._protocol = gateway, protocol
        prefix, self._model = "", "m"
        if is_tensorzero:
            prefix, self._model = "/openai", "tensorzero::model_name::m"
        self._url = gateway.base_url + prefix + agent.PATHS[protocol]

    def send(self, work, callers, count, seed):
        """Return the gateway's CPU seconds, and the number of right answers."""
        if work == "turn":
            bodies = agent.session(self._protocol, self._model, seed, count)
        else:
            bodies = [agent.question(self._protocol, self._model, work)] * count
        requests, answered = [agent.compact(body).encode() for body in bodies], []

        async def caller(session):
            for request in requests:
                async with session.post(self._url, data=request, headers=HEADERS) as response:
                    answered.append((request, await response.read()))

        async def main():
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(caller(session) for _ in range(callers)))
                await asyncio.sleep(0.02)  # for what a gateway does after it has answered

        started = self.gateway.cpu()
        asyncio.run(main())
        seconds = self.gateway.cpu() - started
        for request, response in answered:
            agent.check(self._protocol, work, request, response)
        return seconds, len(answered)

    def wait_until_ready(self):
        """smg listens before it has found its backend, and answers with errors until then."""
        for _ in range(100):
            try:
                return self.send("short", 1, 1, 0)
            except AssertionError:
                time.sleep(0.1)
        return self.send("short", 1, 1, 0)


def compare(backend, protocol, backend_protocol, start_peer, tiny):
    name = start_peer.__name__
    header = ["work", "svir", name, f"times {name}", "times the bare relay"]
    table = Table(f"Gateways: a {protocol} caller and a {backend_protocol} backend", header)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        own = stack.enter_context(svir(f"{backend}/v1", "--protocol", backend_protocol))
        other = stack.enter_context(start_peer(backend, home))
        callers = {
            "svir": Caller(own, protocol),
            name: Caller(other, protocol, start_peer is tensorzero),
            "relay": Caller(stack.enter_context(relay(backend)), backend_protocol),
        }
        callers[name].wait_until_ready()
        new_seed = itertools.count().__next__
        for work, (title, units, at_once, count) in WORK.items():
            if tiny and work == "paced":  # it takes seconds
                continue
            count = min(count, 2) if tiny else count
            runs = {key: partial(each.send, work, at_once, count) for key, each in callers.items()}
            if work != "paced":
                take_turns(runs, 1, new_seed)  # to warm up
            rounds = 3 if start_peer is litellm else 15
            times = take_turns(runs, 1 if tiny else rounds, new_seed)
            each = [times.median(key) / (units * at_once * count) * 1e6 for key in ("svir", name)]
            ratios = [times.ratio("svir", key) for key in (name, "relay")]
            table.rows.append(
                [title, *(round(n, 1) if n < 100 else round(n) for n in each), *ratios]
            )
        mine, its, least = (each.gateway.mib() for each in callers.values())
        table.rows.append(["MiB resident", round(mine), round(its), mine / its, mine / least])
    return table


def measure(tiny):
    with running(sys.executable, "-m", agent.__name__) as backend:
        with svir(backend.base_url):
            pass  # so that every module has its bytecode
        return [compare(backend.base_url, *route, tiny) for *route, is_there in ROUTES if is_there]


def run(tiny):
    isolated = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c"]
    inside = [sys.executable, "-m", __name__, *(["--tiny"] if tiny else [])]
    command = [*isolated, 'ip link set lo up && exec "$@"', "sh", *inside]
    return pickle.loads(subprocess.check_output(command))


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(measure("--tiny" in sys.argv)))
