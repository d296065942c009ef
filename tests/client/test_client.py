"""The client and its streams, over loopback sockets."""

import asyncio
import json
import sys
import time
from base64 import b64encode

import aiohttp
import anyio
import httpx
import httpx2
import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.aiohttp import AiohttpTransport
from svir_adapters.h11_trio import H11TrioTransport
from svir_adapters.httpx import HttpxTransport
from svir_adapters.testing import Reply
from svir_core import (
    Completion,
    Error,
    Image,
    Limits,
    Model,
    Request,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
)

from ..recordings import FOLDER, PROTOCOLS
from ..sockets import Peer, eventually, replying, response
from ..wire import chat, chunk

pytestmark = pytest.mark.anyio

REQUEST = Request("m", max_tokens=99).user("Hi")
GOOGLE = "https://generativelanguage.googleapis.com"
STALLS = Reply("One two", stall_after=2)


async def failure(call):
    with pytest.raises(Error) as caught:
        await call
    return caught.value


@pytest.mark.parametrize(
    ("make", "path", "key"),
    [
        (Client.openai, "/v1/chat/completions", ("authorization", "Bearer k")),
        (Client.anthropic, "/v1/messages", ("x-api-key", "k")),
        (Client.responses, "/v1/responses", ("authorization", "Bearer k")),
    ],
)
async def test_the_same_request_works_on_every_protocol(mock, make, path, key):
    call, usage = ToolCall("c1", "f", '{"x": 1}'), Usage(9, 4, cached=2)
    headers = {"x-request-id": "r1"}
    server = mock(
        Reply("Hello there.", reasoning="Hm.", calls=[call], usage=usage, headers=headers)
    )
    async with make(server.url, api_key=" k\n", headers={"x-a": "1"}) as client:
        answer = await client.complete(REQUEST.replace(headers={"x-b": "2"}))
        await client.complete(REQUEST)
    assert (answer.text, answer.reasoning, answer.calls[0].json()) == (
        "Hello there.",
        "Hm.",
        {"x": 1},
    )
    assert (answer.usage.input, answer.usage.cached, answer.request_id) == (9, 2, "r1")
    first, second = server.requests
    assert first.path == path
    assert {key, ("x-a", "1"), ("x-b", "2")} <= first.headers.items()
    assert "x-b" not in second.headers


async def test_the_api_key_can_come_from_a_variable_or_a_function(mock, monkeypatch):
    async def fetch():
        return "async"

    server, keys = mock(), iter("12")
    monkeypatch.setenv("OPENAI_API_KEY", "unasked")
    monkeypatch.setenv("MY_KEY", "variable")
    rotating = {"api_key": lambda: next(keys)}
    for options in {}, {"api_key_env": "MY_KEY"}, {"api_key": fetch}, rotating, rotating:
        async with Client(server.url, **options) as client:
            await client.complete(REQUEST)
    sent = [request.headers.get("authorization") for request in server.requests]
    assert sent == [None, "Bearer variable", "Bearer async", "Bearer 1", "Bearer 2"]


@pytest.mark.parametrize(
    "options",
    [
        {"api_key_env": "SVIR_NO_SUCH_VARIABLE"},
        {"api_key_env": "sk-hidden"},
        {"api_key_env": "PATH", "api_key": "hidden"},
        {"api_key": lambda: "hidden"},
    ],
)
def test_bad_client_options_raise_a_config_error_without_secrets(options):
    with pytest.raises(Error, match="config") as caught:
        Client("http://models.test", **options)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "x"},
        {"idle_timeout": 0},
        {"layers": [5]},
        {"transport": HttpxTransport},
        {"lean": 1},
    ],
)
def test_wrong_options_fail_at_once(options):
    with pytest.raises((TypeError, ValueError)):
        Client("http://models.test", **options)


async def test_options_reach_the_codecs(mock):
    server = mock(Reply(body=chat(chunk(content="<think>a", odd=1))))

    async def complete(**options):
        async with Client(server.url, **options) as client:
            return await client.complete(REQUEST)

    assert (await complete(think="keep", include_usage=False)).text == "<think>a"
    assert "stream_options" not in server.requests[0].json()
    assert (await failure(complete(mode="strict"))).kind == "unsupported"
    assert (await failure(complete(limits=Limits(wire_bytes=9)))).kind == "response_limit"
    assert (await failure(complete(context_tokens=100))).kind == "context_overflow"
    assert len(server.requests) == 3


async def test_the_decoder_is_told_max_tokens(mock):
    async with Client.responses(mock(Reply("a", usage=Usage(1, 99))).url) as client:
        assert (await client.complete(REQUEST)).finish == "length"


async def test_a_stream_may_be_handed_to_another_task(mock):
    server, events = mock(STALLS), []

    async def consume(stream):
        events.append(await anext(stream))
        events.append(await failure(anext(stream)))

    async with Client(server.url) as client, anyio.create_task_group() as tasks:
        stream = await client.stream(REQUEST)
        tasks.start_soon(consume, stream)
        await eventually(lambda: events)
        with pytest.raises(anyio.BusyResourceError):
            await anext(stream)
        await stream.aclose()
        await eventually(lambda: not server.in_flight)
    assert events[0] == TextDelta("One")
    assert (events[1].kind, events[1].partial.text) == ("truncated_stream", "One")


async def test_a_stream_whose_read_was_cancelled_does_not_look_finished(mock):
    server = mock(STALLS)
    async with Client(server.url) as client, client.stream(REQUEST) as stream:
        await anext(stream)
        with anyio.move_on_after(0.05) as scope:
            await anext(stream)
        assert scope.cancelled_caught
        await eventually(lambda: not server.in_flight)
        for _ in range(2):
            assert (await failure(anext(stream))).kind == "truncated_stream"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("transport", [AiohttpTransport, HttpxTransport])
@pytest.mark.parametrize("reply", [STALLS, Reply(delay=60)])
async def test_native_asyncio_cancellation_interrupts_a_request(
    mock, anyio_backend, transport, reply
):
    server = mock(reply)
    async with Client(server.url, transport=transport()) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.complete(REQUEST), 0.2)
        await eventually(lambda: not server.in_flight)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(status=429), "rate_limited"),
        (STALLS, "timeout"),
        (Reply(cut_after=1), "truncated_stream"),
    ],
)
async def test_send_maps_failures_and_skips_layers(mock, reply, kind):
    async def relay():
        async with client.send(REQUEST) as stream:
            return [data async for data in stream]

    async with Client(mock(reply).url, idle_timeout=0.5, layers=[pytest.fail]) as client:
        assert (await failure(relay())).kind == kind


async def list_models(serve, *bodies, make=Client.openai):
    def handler(peer):
        for body in bodies:
            peer.request()
            peer.send(response(200, body if isinstance(body, bytes) else json.dumps(body).encode()))

    server = serve(handler)
    async with make(server.url) as client:
        return await client.list_models(), [line for line, _ in server.heads]


@pytest.mark.parametrize(
    ("body", "models"),
    [
        ((FOLDER / "model-lists/llama.json").read_bytes(), [Model("smollm2", context_tokens=1024)]),
        ([{"id": "a", "context_window": 8}], [Model("a", context_tokens=8)]),
        ({"data": None}, []),
    ],
)
async def test_list_models_reads_each_form_of_list(serve, body, models):
    assert (await list_models(serve, body))[0] == models


async def test_list_models_follows_pages(serve):
    first = {"data": [{"id": "a"}], "has_more": True, "last_id": "a"}
    models, lines = await list_models(serve, first, {"data": [{"id": "b"}]}, make=Client.anthropic)
    assert [model.id for model in models] == ["a", "b"]
    assert lines[1] == "GET /v1/models?after_id=a HTTP/1.1"
    assert (await failure(list_models(serve, first, first))).kind == "protocol"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"<html>", "unsupported"),
        ({"error": "no"}, "server"),
        ({"data": [5]}, "protocol"),
        ({"data": [], "has_more": True}, "protocol"),
    ],
)
async def test_list_models_raises_a_typed_error_for_a_bad_body(serve, body, kind):
    assert (await failure(list_models(serve, body))).kind == kind


async def test_an_endless_error_body_is_cut(serve):
    def flood(peer):
        while True:
            peer.send(b"x" * 9999)

    server = serve(replying(response(500, content_length=10**12), then=flood))
    async with Client(server.url) as client:
        assert (await failure(client.complete(REQUEST))).kind == "unavailable"


async def test_the_default_transport_depends_on_the_event_loop_and_installed_packages(
    mock, anyio_backend, monkeypatch
):
    async def chosen():
        async with Client(mock().url) as client:
            await client.complete(REQUEST)
            return type(client._sender.transport)

    assert await chosen() is {"asyncio": AiohttpTransport, "trio": H11TrioTransport}[anyio_backend]
    for name in ("aiohttp", "h11_trio"):
        monkeypatch.setitem(sys.modules, f"svir_adapters.{name}", None)
    assert await chosen() is HttpxTransport


async def test_a_transport_on_the_wrong_event_loop_is_refused(mock, anyio_backend):
    transport = {"asyncio": H11TrioTransport, "trio": AiohttpTransport}[anyio_backend]()
    async with Client(mock().url, transport=transport) as client:
        assert (await failure(client.complete(REQUEST))).kind == "config"


@pytest.mark.parametrize("library", [httpx, httpx2])
async def test_the_callers_own_httpx_client_can_be_used(mock, library):
    server = mock(Reply("a", delay=0.2), Reply(status=307, headers={"location": "/v1/messages"}))
    async with library.AsyncClient(
        timeout=0.05, follow_redirects=True, headers={"x-a": "1"}
    ) as own:
        async with Client(server.url, transport=HttpxTransport(own)) as client:
            assert (await client.complete(REQUEST)).text == "a"
            assert (await failure(client.complete(REQUEST))).status == 307
        assert not own.is_closed
    async with Client(server.url, transport=HttpxTransport(own)) as client:
        with pytest.raises(Error, match=r"config.*closed"):
            await client.complete(REQUEST)
    assert server.requests[0].headers["x-a"] == "1"


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("size", [1, 500_000])
async def test_the_callers_httpx_auth_may_read_a_body_and_send_it_again(mock, library, size):
    class Signer(library.Auth):
        def auth_flow(self, request):
            yield request
            request.headers["x-signed"] = str(len(request.content))
            yield request

    server = mock(Reply(status=401), Reply("a"))
    async with (
        library.AsyncClient(auth=Signer()) as own,
        Client(server.url, transport=HttpxTransport(own)) as client,
    ):
        assert (await client.complete(REQUEST.user("x" * size))).text == "a"
    first, second = server.requests
    assert first.body == second.body
    assert second.headers["x-signed"] == str(len(second.body))


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("size", [1, 500_000])
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_failed_write_on_httpx_abandons_no_generator(library, size, anyio_backend, recwarn):
    class Broken(library.AsyncBaseTransport):
        async def handle_async_request(self, request):
            async for _ in request.stream:  # as httpcore sends it
                raise library.WriteError("reset")

    async with (
        library.AsyncClient(transport=Broken()) as own,
        Client("http://models.test", transport=HttpxTransport(own)) as client,
    ):
        assert (await failure(client.complete(REQUEST.user("x" * size)))).kind == "transport"
    assert not recwarn.list


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_callers_own_aiohttp_session_can_be_used(mock, anyio_backend):
    server = mock(Reply("a", delay=0.2), Reply(status=401))
    timeout = aiohttp.ClientTimeout(total=0.05, sock_read=0.05)
    async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as own:
        async with Client(server.url, transport=AiohttpTransport(own)) as client:
            assert (await client.complete(REQUEST)).text == "a"
            assert (await failure(client.complete(REQUEST))).kind == "authentication"
        assert not own.closed
    async with Client(server.url, transport=AiohttpTransport(own)) as client:
        with pytest.raises(Error, match=r"config.*closed"):
            await client.complete(REQUEST)


def test_aiohttp_still_has_the_private_attribute_that_the_transport_uses():
    assert callable(aiohttp.StreamReader._read_nowait)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_aiohttp_transport_works_without_aiohttps_private_attribute(
    mock, anyio_backend, monkeypatch
):
    from svir_adapters.aiohttp import _transport

    unread = _transport._unread
    monkeypatch.setattr(_transport, "_unread", lambda content: unread(object()))
    server = mock(Reply("a"), Reply("a", cut_after=2))
    async with Client(server.url, transport=AiohttpTransport()) as client:
        assert (await client.complete(REQUEST)).text == "a"
        assert (await failure(client.complete(REQUEST))).kind == "truncated_stream"


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_h11s_idle_connections_expire(serve, anyio_backend, monkeypatch):
    monkeypatch.setattr("svir_adapters.h11_trio._transport.IDLE_SECONDS", 0.05)
    server = serve(Peer.serve_answers)
    async with Client(server.url) as client:
        await client.complete(REQUEST)
        await anyio.sleep(0.1)
        await client.complete(REQUEST)
    assert len(server.peers) == 2


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=repr)
async def test_an_error_has_the_request_id(mock, protocol):
    headers = {"request-id": "r1"}
    server = mock(
        Reply("Slow down", status=429, headers=headers), Reply("a", cut_after=1, headers=headers)
    )
    async with Client(server.url, protocol=protocol) as client:
        refused, cut = [await failure(client.complete(REQUEST)) for _ in range(2)]
    assert (refused.server_message, refused.request_id, cut.request_id) == ("Slow down", "r1", "r1")


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=repr)
async def test_answers_and_errors_have_the_responses_headers(mock, protocol):
    headers = {"X-Ratelimit-Remaining": "7"}
    replies = {}, {"status": 429}, {"cut_after": 1}, {"stall_after": 1}
    server = mock(*(Reply("a", headers=headers, **reply) for reply in replies))
    async with Client(server.url, protocol=protocol) as client:
        ends = [await client.complete(REQUEST)]
        ends += [await failure(client.complete(REQUEST)) for _ in range(2)]
        async with client.stream(REQUEST) as stream:
            ends.append(await failure(stream.idle_timeout(0.05).completion()))
    assert [end.headers["x-ratelimit-remaining"] for end in ends] == ["7"] * 4


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("openai", "https://api.openai.com/v1/chat/completions"),
        ("responses", "https://api.openai.com/v1/responses"),
        ("anthropic", "https://api.anthropic.com/v1/messages"),
        ("gemini", f"{GOOGLE}/v1beta/models/m:streamGenerateContent?alt=sse"),
    ],
)
@pytest.mark.parametrize("kind", [Client, SyncClient])
def test_the_vendors_url_is_the_default_only_where_none_is_given(kind, name, url):
    assert getattr(kind, name)(api_key="k").endpoint.url_for(REQUEST) == url
    with pytest.raises(TypeError, match="base_url"):
        getattr(kind, name)(None)


@pytest.mark.parametrize("key", ["k", lambda: "k"])
@pytest.mark.parametrize(
    ("make", "name", "sent"),
    [
        (Client.openai, "API-Key", {"api-key": "k"}),
        (Client.anthropic, "authorization", {"authorization": "Bearer k"}),
    ],
)
async def test_the_client_sends_the_api_key_in_the_chosen_header(mock, key, make, name, sent):
    server = mock()
    async with make(server.url, api_key=key, key_header=name) as client:
        await client.complete(REQUEST)
    assert {k: v for k, v in server.requests[0].headers.items() if v.endswith("k")} == sent
    with pytest.raises(Error, match="unencrypted"):
        make("http://models.test", api_key=key, key_header=name)


async def test_the_client_uses_count_tokens_to_detect_a_context_overflow(mock):
    server = mock()
    async with Client(server.url, context_tokens=100, count_tokens=lambda r: len(r.messages)) as c:
        await c.complete(REQUEST)
        assert (await failure(c.complete(REQUEST.user("More")))).kind == "context_overflow"
    assert len(server.requests) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=repr)
async def test_a_results_attachment_is_sent_from_its_path(mock, tmp_path, protocol):
    (tmp_path / "a.png").write_bytes(data := bytes(range(256)) * 2000)
    result = ToolResult("c1", "Here.", attachments=[Image.from_path(tmp_path / "a.png")])
    request = REQUEST.assistant(Completion("tool_calls", [ToolCall("c1", "f", "{}")]))
    server = mock()
    async with Client(server.url, protocol=protocol) as client:
        await client.complete(request.tool_results([result]))
    (sent,) = server.requests
    assert b64encode(data) in sent.body and sent.json()
    assert int(sent.headers["content-length"]) == len(sent.body)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("pause", [0, 0.02])
@pytest.mark.parametrize(
    ("transport", "make_own"),
    [(AiohttpTransport, aiohttp.ClientSession), (HttpxTransport, httpx2.AsyncClient)],
)
async def test_an_unsolicited_response_in_the_callers_own_pool_is_not_used(
    serve, anyio_backend, transport, make_own, pause
):
    def handler(peer):
        while True:
            body = chat(chunk(content=json.loads(peer.request())["model"]))
            answer = response(200, body, content_type="text/event-stream")
            peer.send(answer, b"" if pause else answer)
            time.sleep(pause)
            peer.send(answer if pause else b"")
            repeated.append(answer)

    repeated = []
    async with make_own() as own, Client(serve(handler).url, transport=transport(own)) as client:
        for count, model in enumerate("abc", 1):
            assert (await client.complete(Request(model))).text == model
            await eventually(lambda count=count: len(repeated) == count)
