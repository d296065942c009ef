"""A backend that refuses as a test says, reached by a program or through a gateway."""

import httpx
import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Completion, Error, Request, Tool, ToolCall, ToolResult

from ..recordings import PROTOCOLS

HI = Request("m", max_tokens=8000).user("Hi")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = Tool("weather", "The weather in a city.", CITY)
CALL = ToolCall("call_1", "weather", '{"city":"Oslo"}')
AFTER_A_CALL = (
    HI.replace(tools=[WEATHER])
    .assistant(Completion("tool_calls", [CALL]))
    .tool_results([ToolResult("call_1", "Rain.")])
)
USER = {"role": "user", "content": "Hi"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)

_PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}


class Backend:
    """`judge(body)` returns a refusal's message, a whole `Reply`, or a false value to accept.

    `sent` has the bodies of the latest request's attempts.
    """

    def __init__(self, protocol="chat", judge=lambda body: None, *, status=400, **options):
        def reply(received):
            self.sent.append(received.json())
            verdict = judge(received.json()) or Reply("Fine.")
            return Reply(verdict, status=status) if isinstance(verdict, str) else verdict

        self.sent = []
        transport = ScriptedTransport(reply)
        self.client = Client(
            "http://models.test", protocol=PROTOCOLS[protocol], transport=transport, **options
        )

    async def ask(self, request):
        self.sent.clear()
        return await self.client.complete(request)

    async def fail(self, request):
        with pytest.raises(Error) as caught:
            await self.ask(request)
        return caught.value

    async def serve(self, front="chat", **fields):
        """Post a caller's body to a gateway in front of this backend."""
        self.sent.clear()
        history = {"input": [USER]} if front == "responses" else {"messages": [USER]}
        limit = {"max_tokens": 8000} if front == "messages" else {}
        app = httpx.ASGITransport(Gateway(self.client))
        async with httpx.AsyncClient(transport=app, base_url="http://127.0.0.1") as http:
            return await http.post(_PATHS[front], json={"model": "m", **history, **limit, **fields})

    def values(self, key):
        return [body.get(key) for body in self.sent]


def roles_of(body):
    return [item.get("role") for item in body.get("messages") or body["input"]]


def dropped(response):
    assert response.status_code == 200, response.text
    return {name.strip() for name in response.headers.get("x-svir-dropped", "").split(",")} - {""}


def short(value):
    """Name a test's parameter by the start of its message."""
    return value[:40] if isinstance(value, str) else None
