"""The gateway's side of HTTP: keys, limits, statuses, keep-alives, and callers who leave."""

import json
import logging

import anyio
import httpx
import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Cache, Timeout
from svir_adapters.testing import MockServer, Reply, ScriptedTransport
from svir_core import Error, Image, Request

from ..recordings import PROTOCOLS
from ..sockets import STREAM_HEAD, framed
from ..wire import sse, text
from .hosting import HTTP, body_of, raw_call, url_for, wait_until

HI = Request("m", max_tokens=9).user("Hi")
CHAT = body_of("chat", HI)


def post(served, body=CHAT, path="chat/completions", **options):
    return HTTP.post(f"{served.url}/v1/{path}", json=body, **options)


def failure(served, protocol):
    client = SyncClient(served.url, protocol=PROTOCOLS[protocol], adapt=False)
    with client, pytest.raises(Error) as caught:
        client.complete(HI)
    return caught.value


def whole_call(served, fields=()):
    body = json.dumps(CHAT | dict(fields)).encode()
    return raw_call(served, f"content-length: {len(body)}", body=body)


@pytest.mark.parametrize("verdict", [None, False, True, "yes"])
def test_a_wrong_key_is_refused_before_the_body(gateway, verdict, caplog):
    served = gateway("chat", authenticate=lambda key: verdict)
    with raw_call(served, "content-length: 999") as sock:
        assert sock.recv(12) == b"HTTP/1.1 401"
    assert HTTP.get(f"{served.url}/v1/models").status_code == 401
    assert served.backend.requests == []
    assert ("must return a mapping" in caplog.text) == bool(verdict)


def test_the_context_picks_the_backend_and_keeps_caches_apart(host):
    async def authenticate(key):
        return {"cache_scope": key}

    async def backend(request):
        seen.append(request.context["cache_scope"])
        return client

    seen = []
    with MockServer() as server:
        client = Client.openai(server.url, layers=[Cache({})])
        url = f"{host.mount(Gateway(backend, authenticate=authenticate))}/v1"
        for headers in {"x-api-key": "a"}, {"authorization": "bearer a"}, {}:
            assert HTTP.post(f"{url}/chat/completions", json=CHAT, headers=headers).is_success
        assert len(server.requests) == 2
        assert HTTP.get(f"{url}/models").json()["data"][0]["id"] == "mock"
        host.run(client.aclose)
    assert seen == ["a", "a", None, None]


def test_a_gateway_that_routes_by_model_lists_no_models(host):
    url = host.mount(Gateway(lambda request: {}[request.model]))
    assert HTTP.get(f"{url}/v1/models").json()["data"] == []


def test_a_web_page_needs_a_key(gateway):
    headers = {"origin": "https://page.test"}
    assert post(gateway("chat"), headers=headers).status_code == 403
    assert post(gateway("chat", authenticate=lambda key: {}), headers=headers).status_code == 200


def test_only_the_beta_header_reaches_a_backend(gateway, back):
    served = gateway(back, client_options={"api_key": "own"})
    headers = {"anthropic-beta": "b1,b2", "x-api-key": "theirs", "cookie": "theirs"}
    post(served, body_of("messages", HI), "messages?beta=true", headers=headers)
    post(served, headers=headers)
    first, second = (received.headers for received in served.backend.requests)
    assert first.get("anthropic-beta") == ("b1,b2" if back == "messages" else None)
    assert "anthropic-beta" not in second and "theirs" not in str([first, second])


def test_a_large_body_is_refused_at_once(gateway):
    served = gateway("chat", max_body=1000)
    with raw_call(served, "content-length: 1001") as sock:
        assert sock.recv(12) == b"HTTP/1.1 413"
    with raw_call(served, "transfer-encoding: chunked", body=framed(b" " * 600) * 2) as sock:
        assert sock.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b'{"a": NaN}', b"[" * 100_000, b"1" * 9999], ids=len
)
def test_bad_json_is_refused_in_the_callers_protocol(gateway, front, body):
    served = gateway("chat")
    response = HTTP.post(url_for(served.url, front, HI), content=body)
    assert (response.status_code, served.backend.requests) == (400, [])
    error = response.json()["error"]
    assert (error if front == "ollama" else error["message"]).startswith("the body")
    assert (response.json().get("type") == "error") == (front == "messages")


def test_unknown_routes_are_refused_with_advice(gateway):
    served = gateway("chat")
    assert post(served, path="moderations").status_code == 404
    assert "Check the base URL" in post(served, path="v1/messages").text
    assert post(served, path="threads/t/messages").status_code == 404
    assert post(served, path="models").status_code == 405
    assert HTTP.get(f"{served.url}/v1/responses").headers["allow"] == "POST"
    assert served.backend.requests == []


def test_the_gateway_estimates_token_counts(gateway):
    def count(served, *parts):
        body = body_of("messages", HI.user(*parts))
        del body["max_tokens"]
        return post(served, body, "messages/count_tokens?beta=true").json()["input_tokens"]

    served = gateway("messages")
    assert 2000 < count(served, "Some words of plain English. " * 300) < 6000  # about 1,800
    assert count(served, "語" * 1000) > 2000
    assert 1600 < count(served, Image.from_bytes(bytes(10**6), media_type="image/png")) < 20_000
    assert served.backend.requests == []
    counted = gateway("chat", client_options={"count_tokens": lambda r: len(r.messages) + 40})
    assert count(counted, "Hi") == 42


def test_a_backends_status_and_error_message_are_kept(gateway, front, back):
    limited = Reply("Slow down", status=429, headers={"retry-after": "7"})
    error = failure(gateway(back, limited), front)
    assert (error.status, error.retry_after, error.server_message) == (429, 7, "Slow down")
    assert failure(gateway(back, Reply("No such model", status=404)), front).status == 404
    assert failure(gateway(back, Reply("Busy", status=529)), front).status == 529


def test_a_context_overflow_has_the_message_that_agents_act_on(gateway, front):
    error = failure(gateway("chat", Reply("input exceeds the context size", status=500)), front)
    assert (error.status, error.kind) == (400, "context_overflow")
    assert "prompt is too long" in error.server_message


@pytest.mark.parametrize("status", [401, 403])
def test_the_backends_own_401_is_a_502_without_its_message(gateway, front, status):
    error = failure(gateway("chat", Reply("Bad key sk-123", status=status)), front)
    assert error.status == 502 and "sk-123" not in error.server_message


def test_a_backends_authentication_message_is_hidden_inside_a_stream(gateway):
    event = {"error": {"code": "invalid_api_key", "message": "Bad key sk-123"}}
    response = post(gateway("chat", Reply(body=sse(text("a"), event))))
    assert "error" in response.text and "sk-123" not in response.text


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply("a b", cut_after=2), 502),
        (Reply(body=b"<html>", headers={"content-type": "text/html"}), 502),
        (Reply(status=302), 502),
        (Reply(stall_after=1), 504),
    ],
)
def test_a_whole_answer_that_fails_has_an_error_status(gateway, reply, status):
    layers = [Timeout.total(0.2 if status == 504 else 60)]
    served = gateway("chat", reply, client_options={"layers": layers})
    assert post(served, CHAT | {"stream": False}).status_code == status


def test_a_slow_backends_caller_gets_a_status_and_keep_alives(gateway, front):
    served = gateway("chat", Reply("Busy", status=503, delay=0.5), keep_alive=0.05)
    response = HTTP.post(url_for(served.url, front, HI), json=body_of(front, HI))
    assert (response.status_code, response.headers["x-accel-buffering"]) == (200, "no")
    assert len(response.text.splitlines()) > 3
    *_, error = PROTOCOLS[front].Decoder("strict").push(response.content)
    assert (error.server_message, error.retryable) == ("Busy", True)


def test_text_is_passed_on_as_it_comes(gateway, front, back):
    served = gateway(back, Reply("One two three four five six", stall_after=5))
    with SyncClient(served.url, protocol=PROTOCOLS[front]) as client, client.stream(HI) as stream:
        assert next(iter(stream)).text == "One"
    wait_until(lambda: not served.backend.in_flight)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("reply", [Reply(delay=600), Reply(stall_after=1)])
def test_a_caller_who_leaves_stops_the_backend(gateway, reply, stream):
    served = gateway("chat", reply)
    with whole_call(served, {"stream": stream}):
        wait_until(lambda: served.backend.in_flight)
    wait_until(lambda: not served.backend.in_flight)


def test_a_slow_caller_slows_the_backend(gateway, serve):
    def flood(peer):
        peer.request()
        peer.send(STREAM_HEAD)
        peer.sock.settimeout(1)
        for number in range(600):
            try:
                peer.send(framed(sse(text(f"{number} " + "x" * 100_000))))
            except TimeoutError:
                break
        sent.append(number)

    sent = []
    with whole_call(gateway("chat", url=serve(flood).url)):
        wait_until(lambda: sent)
    assert sent[0] < 400  # what the sockets' buffers hold


def test_the_backends_connection_is_used_again(gateway, serve):
    server = serve(lambda peer: peer.serve_answers())
    served = gateway("chat", url=server.url)
    for stream in True, False, True, True:
        assert post(served, CHAT | {"stream": stream}).is_success
    assert len(server.peers) == 1


def test_the_log_has_none_of_the_callers_text(gateway, caplog):
    def broken(request, call_next):
        raise KeyError(request.messages[0].text)

    caplog.set_level(logging.INFO, "svir")
    body = body_of("chat", Request("private").user("private")) | {"private": 1}
    served = gateway("messages", Reply("private"), Reply("private", status=500))
    options = {"params": {"key": "private"}, "headers": {"x-api-key": "private"}}
    for path in "chat/completions", "chat/completions", "private":
        post(served, body, path, **options)
    assert post(gateway("chat", client_options={"layers": [broken]}), body).status_code == 500
    wait_until(lambda: "config" in caplog.text)
    lines = [record.getMessage() for record in caplog.records if record.name == "svir.gateway"]
    assert lines[0].startswith("chat stream 200 stop in=1 out=1 ")
    assert len(lines) == 5 and "KeyError" in lines[3] and "private" not in str(lines)


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_call_that_its_server_cancels_ends_with_an_error(library):
    async def main():
        async def receive():
            return messages.pop() if messages else await anyio.sleep_forever()

        async def send(message):
            sent.append(message)
            if b"One" in message.get("body", b""):
                scope.cancel()

        messages = [{"type": "http.request", "body": json.dumps(CHAT).encode()}]
        request = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
        transport = ScriptedTransport(Reply("One two", stall_after=2))
        async with Client("http://models.test", transport=transport) as client:
            with anyio.CancelScope() as scope:
                await Gateway(client)(request, receive, send)

    sent = []
    anyio.run(main, backend=library)
    assert b"shutting down" in sent[-1]["body"] and not sent[-1]["more_body"]


def test_middleware_gets_a_response_when_the_caller_has_left():
    async def main():
        async def receive():
            return messages.pop(0)

        async def send(message):
            sent.append(message)

        body = {"type": "http.request", "body": json.dumps(CHAT).encode()}
        messages = [body, {"type": "http.disconnect"}]
        request = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
        transport = ScriptedTransport(Reply(delay=600))
        async with Client("http://models.test", transport=transport) as client:
            await Gateway(client)(request, receive, send)

    sent = []
    anyio.run(main)
    assert [message.get("status") for message in sent] == [499, None]


def test_the_gateway_runs_in_process_on_trio():
    async def main():
        async with Client("http://models.test", transport=ScriptedTransport()) as client:
            transport = httpx.ASGITransport(Gateway(client))
            async with httpx.AsyncClient(transport=transport) as http:
                return await http.post("http://gateway.test/v1/chat/completions", json=CHAT)

    assert anyio.run(main, backend="trio").text.endswith("data: [DONE]\n\n")


def test_invalid_gateway_options_are_refused():
    with SyncClient("http://models.test") as blocking, pytest.raises(TypeError, match="Client"):
        Gateway(blocking)
    for options in {"max_body": 0}, {"keep_alive": 0}, {"max_tokens": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            Gateway(print, **options)
