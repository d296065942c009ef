"""The whole client, against the same stack under the baseline loop and against the SDK."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio

from tests.stacks import SETUPS

from . import callers, server
from .measure import Table, cpu, take_turns

BARE = {
    "httpx-asyncio": partial(callers.bare_httpx, "httpx"),
    "httpx-trio": partial(callers.bare_httpx, "httpx"),
    "httpx2-asyncio": partial(callers.bare_httpx, "httpx2"),
    "aiohttp": callers.bare_aiohttp,
    "h11-trio": callers.bare_h11,
}


def run_async(backend, caller, streams, calls, url):
    """`streams` tasks make `calls` calls each. Setting the client up is not counted."""

    async def work(call):
        for _ in range(calls):
            texts.append(await call())

    async def main():
        async with caller(url) as call:
            started = time.process_time()
            async with anyio.create_task_group() as tasks:
                for _ in range(streams):
                    tasks.start_soon(work, call)
            return time.process_time() - started, texts

    texts = []
    return anyio.run(main, backend=backend)


def run_blocking(caller, streams, calls, url):
    with caller(url) as call, ThreadPoolExecutor(streams) as pool:
        return cpu(lambda: list(pool.map(lambda _: call(), range(streams * calls))))


def contenders(streams, calls):
    def on(backend, caller):
        return partial(run_async, backend, caller, streams, calls)

    def blocking(caller):
        return partial(run_blocking, caller, streams, calls)

    found = {("SDK", use): on("asyncio", partial(callers.sdk, use)) for use in (False, True)}
    for setup in SETUPS:
        if setup.name in BARE:
            found[setup.name, "bare"] = on(setup.backend, BARE[setup.name])
            for kind, layers in ("svir", []), ("layers", callers.LAYERS):
                caller = partial(callers.svir, setup.transport, layers)
                found[setup.name, kind] = on(setup.backend, caller)
    found["SyncClient", "bare"] = blocking(callers.bare_blocking)
    for kind, layers in ("svir", []), ("layers", callers.LAYERS):
        found["SyncClient", kind] = blocking(partial(callers.svir_blocking, layers))
    return found


def short_calls(url, calls, rounds):
    """One call after another, on a connection that is kept."""
    table = Table("Client: a short call", ["stack", "svir, µs a call", "times bare"])
    for setup in SETUPS:
        if setup.name in ("aiohttp", "httpx2-asyncio"):
            ways = {
                "svir": partial(callers.svir_complete, setup.transport),
                "bare": BARE[setup.name],
            }
            runs = {name: partial(run_async, setup.backend, ways[name], 1, calls) for name in ways}
            times = take_turns(runs, rounds, partial(url, 0, 0))
            each = times.median("svir") / calls * 1e6
            table.rows.append([setup.name, each, times.ratio("svir", "bare")])
    return table


def run(tiny):
    loads = {  # events, the pause between them, streams, calls of each, rounds
        "burst": (20, 0, 1, 1, 1) if tiny else (len(server.EVENTS), 0, 1, 5, 9),
        "paced": (6, 0.02, 2, 1, 1) if tiny else (100, 0.02, 40, 1, 3),
    }
    tables = []
    with server.running() as url:
        for load, (events, pause, streams, calls, rounds) in loads.items():
            times = take_turns(contenders(streams, calls), rounds, partial(url, events, pause))
            header = ["stack", "svir, µs an event", "times bare", "times SDK", "layers, times none"]
            tables.append(table := Table(f"Client: {load}", header))
            for name in [*BARE, "SyncClient"]:
                own, bare, sdk = (name, "svir"), (name, "bare"), ("SDK", name == "aiohttp")
                pairs = (own, bare), (own, sdk), ((name, "layers"), own)
                each = times.median(own) / (events * streams * calls) * 1e6
                table.rows.append([name, each, *(times.ratio(*pair) for pair in pairs)])
        tables.append(short_calls(url, 2, 1) if tiny else short_calls(url, 200, 15))
    return tables
