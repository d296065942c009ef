"""The gateway on ASGI servers and middleware that order things differently from uvicorn."""

import anyio
import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import Reply, ScriptedTransport

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])]

SCOPE = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
WHOLE = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
STREAM = WHOLE.replace(b"{", b'{"stream": true, ', 1)


async def serve(body, send, disconnected, reply, **options):
    """Run one request, and return its record."""
    messages, calls = [{"type": "http.request", "body": body}], []

    async def receive():
        if messages:
            return messages.pop()
        await disconnected.wait()
        return {"type": "http.disconnect"}

    async with Client.openai("http://localhost", transport=ScriptedTransport(reply)) as client:
        with anyio.fail_after(20):
            await Gateway(client, on_call=calls.append, **options)(SCOPE, receive, send)
    return calls[0]


@pytest.mark.parametrize(
    ("body", "outcome"), [(WHOLE, "stop"), (STREAM, "stop"), (b"{", "invalid_request")]
)
async def test_the_last_write_finishes_if_the_server_reports_a_disconnect_in_it(body, outcome):
    """Hypercorn does so for every response, and only then closes or reuses the connection."""
    disconnected, finished = anyio.Event(), anyio.Event()

    async def send(message):
        if message["type"] == "http.response.body" and not message["more_body"]:
            disconnected.set()
            await anyio.sleep(0.02)
            finished.set()

    call = await serve(body, send, disconnected, Reply("Hi"))
    assert (finished.is_set(), call.outcome) == (True, outcome)


@pytest.mark.parametrize(
    ("body", "delay"), [(WHOLE, 0), (STREAM, 0), (STREAM, 60)], ids=["whole", "stream", "quiet"]
)
async def test_middleware_gets_a_response_if_the_caller_leaves_during_the_status(body, delay):
    """Starlette's `BaseHTTPMiddleware` waits before it takes a message, and raises without one."""
    disconnected, taken = anyio.Event(), []

    async def send(message):
        if not disconnected.is_set():
            disconnected.set()
            await anyio.sleep_forever()
        taken.append(message.get("status"))

    call = await serve(body, send, disconnected, Reply("Hi", delay=delay), keep_alive=0.05)
    assert (taken, call.status, call.outcome) == ([499, None], None, "left")


async def test_nothing_is_received_after_the_app_has_returned():
    """On a WebSocket, such a late read would take the next turn's message."""
    reads = []

    async def receive():
        reads.append(None)
        return (
            {"type": "http.request", "body": b"{"}
            if len(reads) == 1
            else {"type": "http.disconnect"}
        )

    async def send(message):
        pass

    async with Client.openai("http://localhost", transport=ScriptedTransport()) as client:
        await Gateway(client)(SCOPE, receive, send)
        count = len(reads)
        await anyio.wait_all_tasks_blocked()
    assert len(reads) == count


async def test_a_caller_who_left_just_before_the_answer_is_logged_as_having_left():
    disconnected, calls = anyio.Event(), []
    messages = [{"type": "http.disconnect"}, {"type": "http.request", "body": WHOLE}]

    async def receive():
        if len(messages) == 1:
            disconnected.set()
        return messages.pop()

    async def answer_late(request, call_next):
        with anyio.CancelScope(shield=True):
            await disconnected.wait()
            stream = await call_next(request)
            await stream.prefetch("end")
            return stream

    async def send(message):
        pass

    transport = ScriptedTransport(Reply("Hi"))
    async with Client("http://localhost", transport=transport, layers=[answer_late]) as client:
        await Gateway(client, on_call=calls.append)(SCOPE, receive, send)
    assert calls[0].outcome == "left"
