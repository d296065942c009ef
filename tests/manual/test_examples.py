"""The programs in examples/, each in a process of its own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import httpx
import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.testing import MockServer, Reply
from svir_core import Error, Request

from ..recordings import BY_NAME
from ..sockets import eventually
from ..wire import read

EXAMPLES = Path(__file__).parents[2] / "examples"
RECORDING = BY_NAME["llama-chat-reasoning"].body
REPLIES = {
    "recorded": Reply(body=RECORDING),
    "limited": Reply("Slow down", status=429, headers={"retry-after": "7"}),
    "quota_exceeded": Reply(status=429, body=b'{"error": {"code": "insufficient_quota"}}'),
    "content_filter": Reply(status=400, body=b'{"error": {"code": "content_filter"}}'),
    "context_overflow": Reply(status=400, body=b'{"error": {"code": "context_length_exceeded"}}'),
    "cut": Reply("a b", cut_after=2),
    "silent": Reply(delay=600),
    "stalls": Reply("a b", stall_after=2),
}


@contextmanager
def running(server, *arguments, model="m", **options):
    env = os.environ | {"SVIR_URL": server.url, "SVIR_MODEL": model}
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=EXAMPLES, env=env, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def relay():
    upstream = MockServer(lambda request: REPLIES[request.json()["model"]])
    with upstream, socket.create_server(("127.0.0.1", 0)) as listener:
        command = "-m", "uvicorn", "relay:app", "--fd", str(listener.fileno())
        with running(upstream, *command, pass_fds=[listener.fileno()]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", upstream


def test_the_relay_serves_another_protocol_and_counts(relay):
    url, _ = relay
    with SyncClient.anthropic(url) as client:
        answer = client.complete(Request("recorded", max_tokens=99).user("Hi"))
    assert answer.text == read(RECORDING).text
    assert httpx.get(f"{url}/tokens", trust_env=False).json() == {"input": 13, "output": 22}


def test_the_relay_passes_failures_on(relay):
    with SyncClient.openai(relay[0]) as client:
        with pytest.raises(Error, match="rate_limited") as caught:
            client.complete(Request("limited").user("Hi"))
        assert (caught.value.retry_after, caught.value.server_message) == (7, "Slow down")
        for kind in "quota_exceeded", "content_filter", "context_overflow":
            with pytest.raises(Error, match=f"^{kind}"):
                client.complete(Request(kind).user("Hi"))
        with pytest.raises(Error, match="inside the stream") as caught:
            client.complete(Request("cut").user("Hi"))
        assert (caught.value.partial.text, caught.value.retryable) == ("a", True)
    for body in {"model": "recorded"}, {"stream": True, "messages": 5}:
        response = httpx.post(f"{relay[0]}/v1/chat/completions", json=body, trust_env=False)
        assert response.status_code == 400


@pytest.mark.parametrize("model", ["silent", "stalls"])
def test_the_relay_stops_the_upstream_when_its_client_leaves(relay, model):
    url, upstream = relay

    async def leave():
        async with Client.openai(url) as client, anyio.create_task_group() as tasks:
            await eventually(lambda: not upstream.in_flight)
            tasks.start_soon(client.complete, Request(model).user("Hi"))
            await eventually(lambda: upstream.in_flight)
            await anyio.sleep(0.2)
            tasks.cancel_scope.cancel()
        await eventually(lambda: not upstream.in_flight)

    anyio.run(leave)
