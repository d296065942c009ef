"""What `call_next` tells a layer, and what travels with a call."""

import ast
import json
import re
import socket
from hashlib import sha256
from pathlib import Path

import anyio
import pytest

import svir_adapters
import svir_adapters.layers
from svir_adapters import Client
from svir_adapters.layers import Call, Concurrency, Fallback, Retry, Timeout
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Request

from .streams import failure, scripted

pytestmark = pytest.mark.anyio

REQUEST = Request("m", max_tokens=99).user("Hi")


@pytest.fixture
def refusing():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


async def test_a_layer_is_told_the_requests_destination_but_not_the_api_key():
    async def layer(request, call_next):
        calls.append(call_next)
        return await call_next(request)

    calls = []
    headers = {"X-Team": "a", "Authorization": "hidden", "x-mine": "hidden", "x-token": "hidden"}
    options = {"api_key": "hidden", "key_header": "X-Mine", "headers": headers, "lean": True}
    async with Client.anthropic(
        "https://models.test", transport=ScriptedTransport(), layers=[layer], **options
    ) as client:
        await client.complete(REQUEST)
    (call,) = calls
    assert call.endpoint is client.endpoint and isinstance(call, Call)
    assert (call.endpoint.protocol.name, call.vendor) == ("messages", "anthropic")
    assert json.loads(json.dumps(call.options)) == {
        "headers": {"x-team": "a", "x-token": f"sha256:{sha256(b'hidden').hexdigest()}"},
        "mode": "lenient",
        "think": "leading",
        "include_usage": True,
        "lean": True,
        "adapt": True,
    }
    with pytest.raises(TypeError):
        call.options["headers"]["x-team"] = "b"
    assert (await failure(call(REQUEST))).kind == "config"  # the client is closed


async def test_a_deadline_does_not_raise_another_calls_error():
    async def shadow(request, call_next):
        tasks.start_soon(failure, audit.complete(request))
        return await call_next(request)

    audit = scripted(Reply(status=401, stall_after=0), idle_timeout=0.3)
    client = scripted(Reply(delay=60), layers=[Timeout.total(0.1), shadow])
    async with audit, client, anyio.create_task_group() as tasks:
        assert (await failure(client.complete(REQUEST))).kind == "timeout"


async def test_a_failing_status_travels_through_fallback():
    async with scripted(Reply(status=401, stall_after=0)) as other:
        layers = [Timeout.total(0.3), Fallback(other)]
        async with scripted(Reply(status=503), layers=layers) as client:
            assert (await failure(client.complete(REQUEST))).kind == "authentication"


async def test_a_request_that_a_fallback_sent_is_not_unsent(refusing):
    transport = ScriptedTransport(Reply(delay=60))
    async with Client(refusing, transport=transport) as other:
        layers = [Retry.connect(2, backoff=0), Timeout.total(0.5), Fallback(other)]
        async with Client(refusing, layers=layers) as client:
            error = await failure(client.complete(REQUEST))
    assert (error.kind, error.unsent, len(transport.requests)) == ("timeout", False, 1)


async def test_a_deadline_between_tries_that_were_never_sent(refusing):
    layers = [Timeout.total(0.5), Retry.connect(1, backoff=30)]
    async with Client(refusing, layers=layers) as client:
        error = await failure(client.complete(REQUEST))
    assert (error.kind, error.unsent) == ("timeout", True)


async def test_one_concurrency_on_a_client_and_its_fallback(mock):
    async def call():
        texts.append((await client.complete(REQUEST)).text)

    cap, texts, spare = Concurrency(1), [], mock(Reply("spare", pace=0.005))
    async with (
        Client(spare.url, layers=[cap]) as other,
        scripted(Reply(status=503), layers=[cap, Fallback(other)]) as client,
    ):
        with anyio.fail_after(20):
            async with anyio.create_task_group() as tasks:
                for _ in range(3):
                    tasks.start_soon(call)
            async with client.stream(REQUEST):
                with anyio.move_on_after(0.05) as waiting:
                    await other.complete(REQUEST)
    assert texts == ["spare"] * 3
    assert waiting.cancelled_caught and len(spare.requests) == 4


def test_the_layers_and_the_gateway_touch_no_other_objects_private_member():
    root = Path(svir_adapters.__file__).parent
    for path in [*root.glob("layers/**/*.py"), *root.glob("gateway/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                assert ast.unparse(node.value) in ("self", "cls"), (path, node.lineno)
