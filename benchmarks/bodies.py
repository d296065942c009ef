"""What costly request bodies do to a gateway, which runs under a cap of 3 GiB of memory.

The first two tables send each shape of body at a tenth of the largest legal size, at that size, and
once more while another caller reads a stream. The third compares uvicorn's HTTP protocols.
"""

import http.client
import json
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Cache

from . import server
from .gateway import running
from .measure import Table, take_turns

HTTP_PROTOCOL = "svir_adapters.gateway.uvicorn:HttpProtocol"
MEMORY_CAP = 3 * 2**30
LARGEST = 64 * 2**20 - 1000
CHAT, RESPONSES, GEMINI = "/v1/chat/completions", "/v1/responses", "/v1/models/m:generateContent"
HI = {"role": "user", "content": "Hi"}


def empty_turns(n):
    return GEMINI, {"contents": [{}] * n}


def short_messages(n):
    return CHAT, {"model": "m", "messages": [HI] * n}


def allowed_namespaces(n):
    members = [{"type": "function", "name": f"f{i}", "strict": False} for i in range(n)]
    tools = [{"type": "namespace", "name": "n", "tools": members}]
    choice = {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}] * n}
    return RESPONSES, {"model": "m", "input": "Hi", "tools": tools, "tool_choice": choice}


def thinking_parts(n):
    part = {"type": "thinking", "thinking": [{"type": "text", "text": "x" * 1000}]}
    answer = {"role": "assistant", "content": [part] * n}
    return CHAT, {"model": "m", "messages": [HI, answer, HI]}


def results_of_a_long_name(n):
    call = {"functionCall": {"name": "n" * 20 * n, "id": "1", "args": {}}}
    result = {"functionResponse": {"name": "f", "id": "1", "response": {}}}
    turns = ("user", [{"text": "Hi"}]), ("model", [call]), ("user", [result] * n)
    return GEMINI, {"contents": [{"role": role, "parts": parts} for role, parts in turns]}


def members_of_a_long_description(n):
    members = [{"type": "function", "name": f"f{i}"} for i in range(n)]
    tool = {"type": "namespace", "name": "n", "description": "d" * 20 * n, "tools": members}
    return RESPONSES, {"model": "m", "input": "Hi", "tools": [tool]}


def long_model_name(n):
    return CHAT, {"model": "m" * n, "messages": [HI]}


def text_of(unit, n):
    return CHAT, {"model": "m", "messages": [{"role": "user", "content": unit * n}]}


def one_image(n):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * n}}
    return CHAT, {"model": "m", "messages": [{"role": "user", "content": [image]}]}


def copies_of(number, n):
    return CHAT, {"model": "m", "messages": [HI], "numbers": [number] * n}


# Each shape has the backend's protocol, and the largest size that is within the gateway's limits.
SHAPES = {
    "Empty turns": (empty_turns, "chat", 124_000),
    "Short messages": (short_messages, "chat", 82_000),
    "Allowed namespaces": (allowed_namespaces, "chat", 35_000),
    "Thinking parts": (thinking_parts, "chat", 41_000),
    "Results of a call with a long name": (results_of_a_long_name, "gemini", 41_000),
    "A namespace with a long description": (members_of_a_long_description, "chat", 82_000),
    "A long model name": (long_model_name, "chat", LARGEST),
    "Plain text": (partial(text_of, "a"), "chat", LARGEST),
    "Escaped text": (partial(text_of, '",'), "chat", LARGEST // 3),
    "Text that is not ASCII": (partial(text_of, "é😀"), "chat", LARGEST // 6),
    "An image": (one_image, "chat", LARGEST // 4),
    "Long integers": (partial(copies_of, 10**99), "chat", 249_000),
    "Long floats": (partial(copies_of, 1.2345678901234567e-300), "chat", 100_000),
}


class EmptyStore(dict):
    """With it, a body that is sent again costs as much as the first time."""

    def __setitem__(self, key, value):
        pass


def make_app():
    """The gateway that uvicorn runs. The model "paced" has a backend of its own."""
    layers = [Cache(EmptyStore())] if os.environ["CACHE"] else []
    usual = Client(os.environ["URL"], protocol=os.environ["PROTOCOL"], layers=layers)
    paced = Client(os.environ["PACED_URL"])
    return Gateway(lambda request: paced if request.model == "paced" else usual)


@contextmanager
def serving(url, paced_url, protocol="chat", *, has_cache=False, parser=HTTP_PROTOCOL):
    command = sys.executable, "-m", "uvicorn", "--factory", f"{__name__}:make_app"
    env = {"URL": url, "PACED_URL": paced_url, "PROTOCOL": protocol, "CACHE": "1" * has_cache}
    with running(*command, "--http", parser, "--no-access-log", env=env) as gateway:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        yield gateway


def encoded(shape, n):
    path, body = shape(n)
    return path, json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


@contextmanager
def posting(gateway, path, data):
    with closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc, timeout=120)) as caller:
        caller.request("POST", path, data)
        with caller.getresponse() as response:
            yield response


def status_of(gateway, path, data):
    with posting(gateway, path, data) as response:
        response.read()
        return response.status


def cost_of(gateway, path, data, times):
    """Return the mean CPU seconds, and by how many MiB the memory rose the first time."""
    Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")  # resets the peak
    memory, cpu = gateway.mib(), gateway.cpu()
    status_of(gateway, path, data)
    memory = gateway.mib("VmHWM") - memory
    for _ in range(times - 1):
        status_of(gateway, path, data)
    return (gateway.cpu() - cpu) / times, memory


def longest_pause(gateway, work):
    """Return what `work` gives, and the most CPU that the gateway used between two events."""
    ask = json.dumps({"model": "paced", "stream": True, "messages": [HI]}).encode()

    def reads():  # of one stream after another, since a body may take longer than a stream
        while True:
            with posting(gateway, CHAT, ask) as stream:
                yield from iter(stream.read1, b"")

    with ThreadPoolExecutor(1) as pool, closing(reads()) as events:
        next(events)
        longest, last, result = 0.0, gateway.cpu(), pool.submit(work)
        while not result.done():
            next(events)
            now = gateway.cpu()
            longest, last = max(longest, now - last), now
        return result.result(), longest


def shapes(url, tiny, has_cache):
    header = ["body", "MB", "status", "CPU s", "MiB", "CPU, times", "memory, times", "pause, CPU s"]
    title = "Costly bodies, and their growth from a tenth of the size"
    table = Table(title + (", with a Cache" if has_cache else ""), header)
    backends = url(0, 0), url(len(server.EVENTS), 0.02)
    for name, (shape, protocol, largest) in list(SHAPES.items())[: 1 if tiny else None]:
        largest //= 100 if tiny else 1
        with serving(*backends, protocol, has_cache=has_cache) as gateway:
            status_of(gateway, *encoded(shape, 1))
            small_cpu, small_memory = cost_of(gateway, *encoded(shape, largest // 10), times=10)
            path, data = encoded(shape, largest)
            cpu, memory = cost_of(gateway, path, data, times=1)
            status, pause = longest_pause(gateway, partial(status_of, gateway, path, data))
        growth = cpu / small_cpu, memory / max(small_memory, 1)
        table.rows.append([name, len(data) / 1e6, status, cpu, round(memory), *growth, pause])
    return table


def http_protocols(url, tiny):
    names = {
        "svir": HTTP_PROTOCOL,
        "httptools": "httptools",
        "h11": "h11",
    }
    loads = {  # the backend, the streams, and the requests of each
        "A short request": (url(0, 0), 1, 2 if tiny else 150),
        "A paced event": (url(6 if tiny else 50, 0.02), 10, 1),
    }
    table = Table("CPU, as a multiple of uvicorn's on httptools", ["work", "svir", "h11"])
    for title, (backend, streams, calls) in loads.items():
        with ExitStack() as stack:
            contenders = {}
            for name, parser in names.items():
                gateway = stack.enter_context(serving(backend, backend, parser=parser))
                gateway.work("m", streams, 1)
                contenders[name] = partial(gateway.work, streams=streams, calls=calls)
            times = take_turns(contenders, 1 if tiny else 5, lambda: "m")
        table.rows.append([title, *(times.ratio(name, "httptools") for name in ("svir", "h11"))])
    return table


def run(tiny):
    with server.running() as url:
        yield shapes(url, tiny, has_cache=False)
        yield shapes(url, tiny, has_cache=True)
        yield http_protocols(url, tiny)
