"""A caller's request is fitted once for each client, from the caller's own form."""

import copy

import httpx
import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Cache, Fallback
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Message, Request, ToolCall

pytestmark = pytest.mark.anyio

HI = [{"role": "user", "content": "Hi"}]
BUSY = Reply("Busy.", status=503)


def backend(protocol, *replies, layers=()):
    transport = ScriptedTransport(*replies)
    return Client(
        "http://models.test", protocol=protocol, transport=transport, layers=layers
    ), transport.requests


async def post(client, path, body, headers=None):
    transport = httpx.ASGITransport(Gateway(client))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        return await http.post(f"/v1/{path}", json={"model": "m", **body}, headers=headers)


async def test_a_limit_that_only_the_first_backend_needs_does_not_reach_the_fallback():
    spare, sent = backend("chat")
    first, refused = backend("messages", BUSY, layers=[Fallback(spare)])
    await post(first, "chat/completions", {"messages": HI})
    assert "max_tokens" in refused[0].json() and "max_tokens" not in sent[0].json()


@pytest.mark.parametrize("first_protocol", ["chat", "messages"])
@pytest.mark.parametrize("second_protocol", ["chat", "messages"])
async def test_a_beta_header_goes_wherever_its_field_goes(first_protocol, second_protocol):
    spare, sent = backend(second_protocol)
    first, _ = backend(first_protocol, BUSY, layers=[Fallback(spare)])
    body = {"messages": HI, "max_tokens": 9, "context_management": {"edits": []}}
    response = await post(first, "messages", body, {"anthropic-beta": "context"})
    is_carried = second_protocol == "messages"
    assert ("anthropic-beta" in sent[0].headers) == is_carried
    assert ("context_management" in sent[0].json()) == is_carried
    assert ("anthropic-beta" in response.headers.get("x-svir-dropped", "")) != is_carried


async def test_content_that_a_layer_copied_is_still_refused_where_it_cannot_be_carried():
    async def copying(request, call_next):
        messages = [Message(m.role, copy.deepcopy(m.parts)) for m in request.messages]
        return await call_next(request.replace(messages=messages))

    client, sent = backend("messages", layers=[copying])
    video = {"type": "video_url", "video_url": {"url": "https://videos.test/a.mp4"}}
    response = await post(
        client, "chat/completions", {"messages": [{"role": "user", "content": [video]}]}
    )
    assert (response.status_code, sent) == (400, [])
    assert response.json()["error"]["param"] == "messages[0].content[0]"


async def test_layers_and_the_cache_see_the_callers_own_names_for_its_tools():
    name, seen = "server.tools." + "x" * 70, []

    def call_it(received):
        return Reply(calls=[ToolCall("c", received.json()["tools"][0]["name"], "{}")])

    async def watch(request, call_next):
        seen.append(request.tools[0].name)
        return await call_next(request)

    client, sent = backend("messages", call_it, layers=[watch, Cache({})])
    body = {"messages": HI, "tools": [{"type": "function", "function": {"name": name}}], "seed": 1}
    for _ in range(2):
        response = await post(client, "chat/completions", body)
        (call,) = response.json()["choices"][0]["message"]["tool_calls"]
        assert (call["function"]["name"], response.headers["x-svir-dropped"]) == (name, "seed")
    assert (seen, len(sent)) == ([name, name], 1)


async def test_the_gateway_goes_through_the_methods_of_a_clients_subclass():
    class Fixed(Client):
        async def complete(self, request):
            return await super().complete(Request("fixed").user("Hi"))

    transport = ScriptedTransport()
    await post(
        Fixed("http://models.test", transport=transport), "chat/completions", {"messages": HI}
    )
    assert transport.requests[0].json()["model"] == "fixed"


def test_an_unknown_protocol_name_is_refused():
    with pytest.raises(ValueError, match="must be one of 'chat', 'messages'"):
        Client("http://models.test", protocol="anthropic")
