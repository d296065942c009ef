"""The room that a chain of stored responses takes, and the cost of a body that unpacks to 1 GB."""

import asyncio
import http.client
import resource
import sys
import time
import zlib
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import Reply, ScriptedTransport

from . import server
from .bodies import RESPONSES, serving
from .measure import Table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROOM_TO_GROW = 256 * 2**20  # of the gateway's address space


async def chain(lengths):
    """Return the stored bytes, and the CPU seconds of the last turn, at each of these lengths."""
    store, previous, figures = {}, None, []
    transport = ScriptedTransport(Reply("An answer of ordinary length. " * 5))
    async with Client("http://models.test", transport=transport) as client:
        app = httpx.ASGITransport(Gateway(client, store=store))
        async with httpx.AsyncClient(transport=app, base_url="http://127.0.0.1") as caller:
            for length in range(1, max(lengths) + 1):
                body = {"model": "m", "input": "A question? " * 9, "previous_response_id": previous}
                started = time.process_time()
                response = await caller.post(RESPONSES, json=body)
                previous = response.raise_for_status().json()["id"]
                if length in lengths:
                    size = sum(len(key) + len(text.encode()) for key, text in store.items())
                    figures.append((size, time.process_time() - started))
                if len(transport.requests.pop().json()["messages"]) != 2 * length - 1:
                    raise AssertionError("the backend did not get the whole history")
    return figures


def chains(tiny):
    lengths = (2, 20) if tiny else (100, 1000)
    figures = asyncio.run(chain(lengths))
    header = ["turns", "stored KB", "times", "CPU ms of the last turn"]
    table = Table("A chain of stored responses", header)
    for length, (size, seconds) in zip(lengths, figures, strict=True):
        table.rows.append([length, round(size / 1000), size / figures[0][0], round(seconds * 1000)])
    return table


def bombs(url, tiny):
    header = ["encoding", "KB", "status", "seconds", "MiB"]
    table = Table("A body that unpacks to 1 GB, with 256 MiB of memory to spare", header)
    compressors = {"gzip": zlib.compressobj(wbits=31), "zstd": zstd.ZstdCompressor()}
    for encoding, compressor in compressors.items():
        pieces = (compressor.compress(b" " * 10**6) for _ in range(70 if tiny else 1000))
        data = b"".join(pieces) + compressor.flush()
        with serving(url(0, 0), url(0, 0)) as gateway:
            pid, memory = gateway.process.pid, gateway.mib()
            cap = int(gateway.mib("VmSize") * 2**20) + ROOM_TO_GROW
            resource.prlimit(pid, resource.RLIMIT_AS, (cap, cap))
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
            with closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc)) as caller:
                started = time.monotonic()
                caller.request("POST", RESPONSES, data, {"content-encoding": encoding})
                status, seconds = caller.getresponse().status, time.monotonic() - started
            memory = round(gateway.mib("VmHWM") - memory)
        table.rows.append([encoding, round(len(data) / 1000), status, seconds, memory])
    return table


def run(tiny):
    yield chains(tiny)
    with server.running() as url:
        yield bombs(url, tiny)
