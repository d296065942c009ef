"""The limits on connections that `HttpProtocol` adds to uvicorn."""

import http.client
import json
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from svir_adapters.gateway.uvicorn import HttpProtocol
from svir_adapters.testing import Reply

from ..sockets import LAST_CHUNK, STREAM_HEAD, framed
from ..wire import sse, text
from .hosting import HTTP, Host, raw_call, wait_until

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
LENGTH = f"content-length: {len(BODY)}"
H2C = "connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAEAAEAA"


class Impatient(HttpProtocol):
    timeout = 0.5


@pytest.fixture(scope="module")
def host():
    with Host(Impatient) as host:
        yield host


def response_from(sock):
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        return response.status, response.read()


def read_until_closed(sock):
    data = b""
    with suppress(ConnectionResetError):
        while piece := sock.recv(65536):
            data += piece
    return data


def head_for(served, *headers):
    start = f"POST {urlsplit(served.url).path}/v1/chat/completions HTTP/1.1"
    return "\r\n".join([start, "host: h", *headers, "", ""]).encode()


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("with_the_head", [0, 9, 999])
def test_an_offer_of_h2c_is_ignored_on_every_request(gateway, is_chunked, with_the_head):
    served = gateway("chat")
    headers = *H2C, "transfer-encoding: chunked" if is_chunked else LENGTH
    body = framed(BODY) + LAST_CHUNK if is_chunked else BODY
    with raw_call(served, *headers, body=body[:with_the_head]) as sock:
        sock.sendall(body[with_the_head:])
        assert response_from(sock)[0] == 200
        sock.sendall(head_for(served, *headers) + body)
        assert response_from(sock)[0] == 200
    assert len(served.backend.requests) == 2


@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (70_000, 431)])
def test_the_size_of_a_head_is_limited(gateway, size, status):
    url = f"{gateway('chat').url}/v1/chat/completions"
    response = HTTP.post(url, content=BODY + b" " * 100_000, headers={"x": "a" * size})
    assert response.status_code == status


@pytest.mark.parametrize("start", [b"x: ", b"transfer-encoding: chunked\r\n\r\n0\r\nx: "])
@pytest.mark.parametrize("filler", [b"a", b"a\r\nb: "])
def test_endless_headers_or_trailers_end_the_connection(gateway, monkeypatch, start, filler):
    monkeypatch.setattr(Impatient, "timeout", 600)
    served = gateway("chat")
    with socket.create_connection(("127.0.0.1", urlsplit(served.url).port), timeout=20) as sock:
        sock.sendall(head_for(served)[:-2] + start)
        with pytest.raises(ConnectionError):
            for _ in range(500):
                sock.sendall(filler * 100_000)


@pytest.mark.parametrize("sent", [b"", b"POST /v1/chat/comp"])
def test_a_connection_without_a_whole_head_is_closed(host, sent):
    with socket.create_connection(host.listener.getsockname(), timeout=20) as sock:
        sock.sendall(sent)
        assert read_until_closed(sock) == b""


def test_a_later_head_has_a_deadline_but_an_answer_has_none(gateway):
    with raw_call(gateway("chat", Reply("Late.", delay=0.8)), LENGTH, body=BODY) as sock:
        assert b"Late." in response_from(sock)[1]
        sock.sendall(b"PO")
        assert read_until_closed(sock) == b""


def test_the_rest_of_a_refused_body_has_a_deadline(gateway):
    with raw_call(gateway("chat", authenticate=lambda key: None), "content-length: 99") as sock:
        assert response_from(sock)[0] == 401
        sock.sendall(b"{")
        assert read_until_closed(sock) == b""


def test_pipelined_requests_are_not_queued(gateway):
    served = gateway("chat")
    with raw_call(served, LENGTH, body=BODY + (head_for(served, LENGTH) + BODY) * 3) as sock:
        received = read_until_closed(sock)
    assert received.count(b"HTTP/1.1 200") == 1 and b"connection: close" in received
    assert len(served.backend.requests) == 1


def test_a_caller_who_stops_reading_loses_its_backend_and_its_connection(host, gateway, serve):
    def flood(peer):
        peer.request()
        peer.send(STREAM_HEAD)
        with suppress(OSError):
            while True:
                peer.send(framed(sse(text("x" * 100_000))))
        ended.append(True)

    ended = []
    served = gateway("chat", url=serve(flood).url, caller_timeout=0.3)
    body = json.dumps(json.loads(BODY) | {"stream": True}).encode()
    with raw_call(served, f"content-length: {len(body)}", body=body):
        wait_until(lambda: ended)
        wait_until(lambda: not host.server.server_state.connections)
