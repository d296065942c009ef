"""Checks an installed wheel from outside the checkout: with no extra, or with the one named."""

import subprocess
import sys
from importlib import import_module, metadata, resources
from importlib.util import find_spec
from pathlib import Path

STACKS = {"httpx", "httpx2", "aiohttp", "trio"}
PARTS = {
    "svir_adapters.httpx": "httpx",
    "svir_adapters.aiohttp": "aiohttp",
    "svir_adapters.h11_trio": "trio",
    "svir_adapters.typed": "pydantic",
    "svir_adapters.layers:OpenTelemetry": "otel",
}


def refusal(part):
    module, _, name = part.partition(":")
    try:
        getattr(import_module(module), name or "__name__")
    except ImportError as error:
        return str(error)
    return ""


def check_core():
    assert {d.name for d in metadata.distributions()} - {"pip", "setuptools"} == {"svir"}
    capture = Path(__file__).parents[1] / "svir_adapters/cli/recordings/reasoning.sse"
    command = [Path(sys.executable).with_name("svir"), "decode", capture]
    assert subprocess.check_output(command, text=True).startswith("Yes, wet.\n")
    for part, extra in (
        PARTS | {"svir_adapters:Client": "httpx", "svir_adapters.gateway": "serve"}
    ).items():
        assert f"svir[{extra}]" in refusal(part), part
    for package in "svir_core", "svir_adapters":
        assert (resources.files(package) / "py.typed").is_file()


def check_stack(extra):
    import anyio

    from svir_adapters import Client
    from svir_adapters.testing import MockServer, Reply
    from svir_core import Request

    async def call():
        async with MockServer(Reply("Fine.")) as server, Client.openai(server.url) as client:
            return await client.complete(Request("m").user("Hi"))

    assert {stack for stack in STACKS if find_spec(stack)} == {extra}
    assert anyio.run(call, backend="trio" if extra == "trio" else "asyncio").text == "Fine."
    for part, needed in PARTS.items():
        assert extra.startswith(needed) or f"svir[{needed}]" in refusal(part), part


def check_serve():
    from svir_adapters import SyncClient
    from svir_adapters.testing import MockServer, Reply
    from svir_core import Request

    with MockServer(Reply("Fine.")) as server:
        svir = Path(sys.executable).with_name("svir")
        command = [svir, "serve", "--port", "0", "--url", server.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = process.stderr.readline().split()[2].rstrip(".")
                with SyncClient.responses(url) as client:
                    assert client.complete(Request("m").user("Hi")).text == "Fine."
            finally:
                process.terminate()


if sys.argv[1:] == ["serve"]:
    check_serve()
elif sys.argv[1:]:
    check_stack(sys.argv[1])
else:
    check_core()
