"""A larger cache may make a hit 1.5 times as dear, and ten times the waiters may cost 12 times."""

import asyncio
import gc
import hashlib
import itertools
import json
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio
import trio.testing

from svir_adapters import Client, EventStream
from svir_adapters.layers import Cache, RateLimit, Store
from svir_core import Completion, Endpoint, Request, Text, Usage

from .measure import Table, cpu, take_turns

ANSWER = Completion("stop", [Text("word " * 200)], usage=Usage(10, 200))


async def canned(request, call_next):
    return EventStream.of(ANSWER)


def client_with(layer):
    return Client("http://127.0.0.1", layers=[layer, canned])  # which never calls


async def ask(cache, numbers):
    async with client_with(cache) as client:
        return [(await client.complete(Request("m").user(str(n)))).text for n in numbers]


def filled(store, size, asked):
    """Return an offline cache of `size` answers, among which those to `asked` are spread."""
    asyncio.run(ask(Cache(real := {}), range(asked)))
    others = (f"svir:{hashlib.sha256(b'%d' % n).hexdigest()}" for n in range(size - asked))
    keys, text = [*real, *others], json.dumps(ANSWER.to_dict())
    random.Random(0).shuffle(keys)

    async def fill(entries, share):
        for key in share:
            await entries.set(key, text)

    async def fill_together():  # a burst of writes shares one connection to SQLite
        entries = Store(store)
        await asyncio.gather(*(fill(entries, keys[n::8]) for n in range(8)))

    asyncio.run(fill_together())
    return Cache(store, offline=True)


def hits(size, asked, rounds):
    header = ["store", "µs a hit in the larger", "times the smaller"]
    table = Table(f"Cache: a hit among {10 * size:,} answers, and among {size:,}", header)
    each, rng = asked // 10, random.Random(0)

    def timed(cache, numbers):
        return cpu(asyncio.run, ask(cache, numbers))

    with tempfile.TemporaryDirectory() as folder:
        for name, make in ("SQLite", lambda n: Path(folder, f"{n}.db")), ("dict", lambda n: {}):
            caches = {n: partial(timed, filled(make(n), n, asked)) for n in (size, 10 * size)}
            times = take_turns(caches, rounds, lambda: rng.sample(range(asked), each))
            micros = round(times.median(10 * size) / each * 1e6)
            table.rows.append([name, micros, times.ratio(10 * size, size)])
    return table


def misses(count, rounds):
    """A write may wait for the disk, so this alone goes by the clock and not by the CPU."""
    table = Table("Cache: a miss, and storing its answer", ["store", "µs on the clock"])
    numbers = itertools.count()

    def timed(cache, asked):
        started = time.perf_counter()
        texts = asyncio.run(ask(cache, asked))
        return time.perf_counter() - started, texts

    with tempfile.TemporaryDirectory() as folder:
        stores = {"SQLite": Path(folder, "cache.db"), "dict": {}}
        caches = {name: partial(timed, Cache(store)) for name, store in stores.items()}
        times = take_turns(caches, rounds, lambda: [*itertools.islice(numbers, count)])
    table.rows += ([name, round(times.median(name) / count * 1e6)] for name in caches)
    return table


async def wait_in_line(count, are_cancelled):
    """All calls wait at once. They start a hundred to a window, or are cancelled in any order."""
    limit, request = RateLimit(requests=100, tokens=10**6), Request("m").user("Hi")
    call_next, cancelled = partial(canned, call_next=None), []
    call_next.endpoint = Endpoint("http://127.0.0.1")  # whose vendor decides which tokens count
    scopes = [anyio.CancelScope() for _ in range(count)]

    async def call(scope):
        with scope:
            stream = await limit(request, call_next)
            await stream.completion()
        cancelled.append(scope.cancelled_caught)

    for _ in range(100):
        await limit(request, call_next)
    started = time.process_time()
    async with anyio.create_task_group() as tasks:
        for scope in scopes:
            tasks.start_soon(call, scope)
        await anyio.wait_all_tasks_blocked()
        for scope in random.Random(0).sample(scopes, count * are_cancelled):
            scope.cancel()
    return time.process_time() - started, cancelled == [are_cancelled] * count


def waiters(count, rounds):
    header = ["waiters", "cycle collector", "µs each of the many", "times the CPU of the few"]
    table = Table(f"RateLimit: {10 * count:,} calls that wait, and {count:,}", header)

    def timed(count, are_cancelled, _):
        gc.collect()
        clock = trio.testing.MockClock(autojump_threshold=0)
        return trio.run(wait_in_line, count, are_cancelled, clock=clock)

    for name, are_cancelled in ("start in turn", False), ("are cancelled", True):
        for collector, switch in ("off", gc.disable), ("on", gc.enable):
            switch()
            sizes = {n: partial(timed, n, are_cancelled) for n in (count, 10 * count)}
            times = take_turns(sizes, rounds)
            micros = round(times.median(10 * count) / (10 * count) * 1e6)
            table.rows.append([name, collector, micros, times.ratio(10 * count, count)])
    return table


def run(tiny):
    gc.freeze()  # the collector's passes over the benchmark's own imports are not svir's cost
    if tiny:
        return [hits(20, 10, 1), misses(2, 1), waiters(20, 1)]
    return [hits(10_000, 5_000, 15), misses(200, 9), waiters(1_000, 7)]
