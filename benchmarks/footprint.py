"""Memory, encoding and start-up, and the cost of a call among many."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from svir_core import Message, Request, ToolCall, ToolResult
from tests.recordings import PROTOCOLS
from tests.stacks import SETUPS

from . import server
from .measure import Table, cpu, take_turns

# Runs in a new process, so that its peak memory is its own. It prints megabytes and CPU seconds.
PROBE = """
import re, resource, sys, time, anyio
from svir_core import Image, Request
from tests.stacks import SETUPS

name, url, streams, *image = sys.argv[1:]
setup = next(setup for setup in SETUPS if setup.name == name)
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)

def now():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    return int(peak) / 1000, time.process_time()

async def main():
    request = Request("m").user("Hi")
    async with setup.client(url) as client:
        await client.complete(request)
        before = now()
        async with anyio.create_task_group() as tasks:
            for _ in range(int(streams)):
                tasks.start_soon(client.complete, request.user("See", *map(Image.from_path, image)))
        print(*(after - earlier for after, earlier in zip(now(), before)))

anyio.run(main, backend=setup.backend)
"""
FIRST_CALL = """
import asyncio, sys
sys.modules["httpx2"] = None
from svir_adapters import Client
from svir_adapters.httpx import HttpxTransport
from svir_core import Request

async def main():
    async with Client.openai(sys.argv[1], transport=HttpxTransport()) as client:
        await client.complete(Request("m").user("Hi"))

asyncio.run(main())
"""


def probe(*arguments):
    output = subprocess.check_output([sys.executable, "-c", PROBE, *map(str, arguments)])
    return [float(word) for word in output.split()]


def memory(url, tiny):
    counts, megabytes = ([2], 1) if tiny else ([10, 100, 1000], 200)
    header = [f"{n} streams: {unit}" for n in counts for unit in ("ms", "KB")]
    table = Table("Footprint: for each call", ["stack", *header, f"{megabytes} MB image: MB more"])
    with tempfile.TemporaryDirectory() as folder:
        (image := Path(folder, "large.png")).write_bytes(bytes(megabytes * 10**6))
        for setup in SETUPS[-2:] if tiny else SETUPS:
            probe(setup.name, url(8, 0), 1, image)  # so that every module has its bytecode
            table.rows.append(row := [setup.name])
            for count in counts:
                grown, seconds = probe(setup.name, url(8, 0.1), count)
                row += [seconds / count * 1000, round(grown / count * 1000)]
            row.append(probe(setup.name, url(8, 0), 1, image)[0])
    return table


def conversation(size, with_tools):
    words = "A sentence of some length, as people and models write them, with a café in it. " * 3
    messages = []
    for n in range(size // 2):
        if with_tools and n % 4 == 3:
            call = ToolCall(f"call_{n}", "search", json.dumps({"query": f"thing {n}", "limit": 5}))
            messages += [
                Message("assistant", [call]),
                Message("tool", [ToolResult(call.id, words)]),
            ]
        else:
            messages += [Message(role, [f"{n}: {words}"]) for role in ("user", "assistant")]
    return Request("m", messages, max_tokens=9)


def encoding(tiny):
    def make(encoder, with_tools):
        body = bytes(encoder.encode(conversation(size, with_tools)))
        return conversation(size, with_tools), json.loads(body)

    def timed(work, given):
        seconds, output = cpu(work, *given)
        return seconds, json.loads(output)

    size = 20 if tiny else 2000
    header = ["protocol", "text", "a quarter calls and results"]
    table = Table(f"Footprint: encoding {size} new messages, times json.dumps", header)
    for name, protocol in PROTOCOLS.items():
        table.rows.append(row := [name])
        encoder = protocol.Encoder()
        contenders = {
            "svir": partial(timed, lambda request, _, e=encoder: bytes(e.encode(request))),
            "dumps": partial(timed, lambda _, body: json.dumps(body)),
        }
        for with_tools in False, True:
            times = take_turns(contenders, 1 if tiny else 21, partial(make, encoder, with_tools))
            row.append(times.ratio("svir", "dumps"))
    return table


def start_up(url, tiny):
    def script(source, _):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, "-c", source, url(8, 0)], check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(after[:2]) - sum(before[:2]), True

    scripts = {
        "nothing": "pass",
        "import openai": "import openai",
        "import the core": "from svir_core import Decoder, Encoder, Request",
        "import the client and make a first call on httpx": FIRST_CALL,
    }
    contenders = {name: partial(script, source) for name, source in scripts.items()}
    take_turns(contenders, 1)  # so that every module has its bytecode
    times = take_turns(contenders, 1 if tiny else 15)
    empty = statistics.median(times.pop("nothing"))
    for rounds in times.values():
        rounds[:] = [seconds - empty for seconds in rounds]
    rows = [[k, round(times.median(k) * 1000), times.ratio(k, "import openai")] for k in times]
    return Table("Footprint: start-up", ["work", "ms", "times import openai"], rows)


def run(tiny):
    with server.running() as url:
        return [memory(url, tiny), encoding(tiny), start_up(url, tiny)]
