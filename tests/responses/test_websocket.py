"""The WebSocket at `/responses`."""

import json
from socket import SO_RCVBUF, SOL_SOCKET, create_connection

import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.uri import parse_uri

from svir_adapters.gateway._responses import websocket
from svir_adapters.gateway.uvicorn import HttpProtocol
from svir_adapters.testing import Reply

from ..server.hosting import wait_until
from .callers import (
    CALLS_A_TOOL,
    LAST_EVENTS,
    WEATHER,
    ask,
    assert_is_unknown,
    items_of,
    last_event,
    open_socket,
    read_turn,
    send_turn,
    tool_output,
    user,
)

NOTED = Reply("Noted.")
ENDLESS = Reply("One two three", stall_after=2)


def texts_sent(served):
    return [message["content"] for message in served.backend.requests[-1].json()["messages"]]


def failure_of(event):
    assert event["type"] == "error" and event["error"]["message"] and "param" in event["error"]
    return event["status"], event["error"]["code"]


def test_the_sdk_runs_a_tool_loop(serve, back):
    served = serve(back, CALLS_A_TOOL, Reply("It rains."))
    with served.sdk.responses.connect(websocket_connection_options={"proxy": None}) as connection:

        def turn(**fields):
            connection.response.create(model="m", tools=[WEATHER], store=False, **fields)
            return next(event for event in connection if event.type in LAST_EVENTS).response

        first = turn(input="Weather?")
        second = turn(input=[tool_output(first.output[-1].call_id)], previous_response_id=first.id)
    assert second.output_text == "It rains."
    assert all(text in served.backend.requests[1].body for text in (b"Weather?", b"Oslo", b"Rain."))


def test_each_event_of_a_stream_is_one_message(serve):
    served = serve("chat", Reply("Two words" + "x" * 600_000))
    with open_socket(served.url) as socket:
        socket.protocol.max_message_size = None
        send_turn(socket, stream_id="lane")
        events = read_turn(socket)
    streamed = [*served.sdk.responses.create(model="m", input="Hi", stream=True)]
    assert [event["type"] for event in events] == [event.type for event in streamed]
    assert [event["sequence_number"] for event in events] == [*range(len(events))]
    assert {event["stream_id"] for event in events} == {"lane"}
    assert "stream_id" not in served.backend.requests[0].json()


def test_turns_run_one_at_a_time_and_in_order(serve):
    def echo(request):
        assert served.backend.in_flight == 1
        return Reply(request.json()["messages"][0]["content"], delay=0.05)

    served = serve("chat", echo)
    with open_socket(served.url) as socket:
        for text in "ABC":
            send_turn(socket, text)
        turns = [read_turn(socket) for _ in "ABC"]
    assert [e["delta"] for turn in turns for e in turn if "delta" in e] == [*"ABC"]
    wait_until(lambda: [call.outcome for call in served.calls] == ["stop"] * 3)


@pytest.mark.parametrize("store", [None, False])
def test_only_its_connection_remembers_the_last_response_that_is_not_stored(serve, store):
    served, ids = serve("chat", NOTED, store=store), [None]
    with open_socket(served.url) as socket, open_socket(served.url) as other:
        for text in "ABC":
            event = last_event(socket, text, store=False, previous_response_id=ids[-1])
            ids.append(event["response"]["id"])
        assert texts_sent(served) == ["A", "Noted.", "B", "Noted.", "C"]
        assert_is_unknown(served.sdk, ids[-1])
        for connection, id in (other, ids[-1]), (socket, ids[1]):
            event = last_event(connection, previous_response_id=id)
            assert failure_of(event) == (400, "previous_response_not_found")
            assert event["error"]["param"] == "previous_response_id"
        assert last_event(socket, previous_response_id=ids[-1])["type"] == "response.completed"


def test_stored_and_unstored_turns_continue_each_other(serve):
    served = serve("chat", NOTED)
    id = ask(served.sdk, "A").id
    with open_socket(served.url) as socket:
        for text, store in ("B", False), ("C", True):
            id = last_event(socket, text, store=store, previous_response_id=id)["response"]["id"]
    ask(served.sdk, "D", previous_response_id=id)
    assert texts_sent(served)[::2] == [*"ABCD"]


@pytest.mark.parametrize(
    ("input", "reply", "failure"),
    [
        ([tool_output("call_unknown")], NOTED, (400, "invalid_request")),
        ([{"type": "item_reference", "id": "unknown"}], NOTED, (400, "invalid_request")),
        ("Hi", Reply("Slow down.", status=429), (429, "rate_limit_exceeded")),
        ("Hi", Reply("One two three", cut_after=3), (502, "server_error")),
    ],
)
def test_a_continuation_that_fails_makes_the_connection_forget(serve, input, reply, failure):
    with open_socket(serve("chat", NOTED, reply).url) as socket:
        id = last_event(socket, store=False)["response"]["id"]
        assert (
            failure_of(last_event(socket, input, store=False, previous_response_id=id)) == failure
        )
        send_turn(socket, store=False, previous_response_id=id)
        [event] = read_turn(socket)
        assert failure_of(event) == (400, "previous_response_not_found")


def test_a_bad_message_leaves_the_connection_open(serve):
    served = serve("chat", NOTED, max_body=1000)
    too_large = json.dumps({"type": "response.create", "model": "m", "input": "x" * 1000})
    messages = ["{", "[]", "", b"{}", '{"model":"m","input":"Hi"}', '{"type":"response.create"}']
    with open_socket(served.url) as socket:
        for message, status in [*((message, 400) for message in messages), (too_large, 413)]:
            socket.send(message)
            assert failure_of(*read_turn(socket)) == (status, "invalid_request")
        assert last_event(socket)["type"] == "response.completed"


def test_a_warm_up_needs_no_input(serve):
    with open_socket(serve("chat", NOTED).url) as socket:
        socket.send('{"type": "response.create", "model": "m", "generate": false}')
        assert read_turn(socket)[-1]["type"] == "response.completed"


def test_a_warm_up_asks_no_backend_and_can_be_continued(serve):
    served = serve("responses", NOTED)
    with open_socket(served.url, **{"openai-beta": "responses_websockets=2026-02-06"}) as socket:
        empty = last_event(socket, [], generate=False, store=False)["response"]
        warm = last_event(socket, "A", generate=False, previous_response_id=empty["id"])["response"]
        assert warm["output"] == [] and not served.backend.requests
        last_event(socket, "B", store=False, previous_response_id=warm["id"])
    [request] = served.backend.requests
    assert request.json()["input"] == [user("A"), user("B")]
    assert "type" not in request.json() and "openai-beta" not in request.headers


def test_a_compaction_begins_a_new_chain(serve):
    served = serve("chat", Reply("A summary."))
    compacted = served.sdk.responses.compact(model="m", input="A")
    with open_socket(served.url) as socket:
        id = last_event(socket, [*items_of(compacted), user("B")], store=False)["response"]["id"]
        trigger = [{"type": "compaction_trigger"}]
        id = last_event(socket, trigger, store=False, previous_response_id=id)["response"]["id"]
        last_event(socket, "C", store=False, previous_response_id=id)
    sent = "".join(texts_sent(served))
    assert sent.count("A summary.") == 1 and "B" not in sent and sent.endswith("C")


@pytest.mark.parametrize(
    ("options", "handshake", "status"),
    [
        ({"authenticate": {"key": {}}.get}, {"key": "wrong"}, 401),
        ({}, {"origin": "https://page.test"}, 403),
        ({"accept_host": lambda name: False}, {}, 403),
        ({}, {"path": "/v1/chat/completions"}, 404),
    ],
)
def test_the_handshake_has_the_guards_of_http(serve, options, handshake, status):
    served = serve("chat", NOTED, **options)
    with pytest.raises(InvalidStatus) as raised, open_socket(served.url, **handshake):
        pass
    assert raised.value.response.status_code == status
    assert json.loads(raised.value.response.body)["error"]["message"]
    wait_until(lambda: [call.status for call in served.calls] == [status])


def test_the_key_is_checked_for_each_turn(serve):
    keys = {"key": {"key_name": "ada"}}
    served = serve("chat", NOTED, authenticate=keys.get)
    with open_socket(served.url) as socket:
        assert last_event(socket)["type"] == "response.completed"
        keys.clear()
        assert failure_of(last_event(socket)) == (401, "invalid_api_key")
    assert (served.calls[0].key, served.calls[0].usage.output) == ("ada", 1)


def test_closing_the_socket_stops_the_backend_and_frees_the_memory(serve):
    served = serve("chat", NOTED, ENDLESS)
    with open_socket(served.url) as socket:
        last_event(socket, store=False)
        for _ in range(3):
            send_turn(socket)
        socket.recv(20)
    wait_until(lambda: not served.backend.in_flight and not served.app._memory.held)
    assert [call.outcome for call in served.calls] == ["stop", "left"]


def test_a_caller_who_stops_reading_is_disconnected(serve, host, monkeypatch):
    monkeypatch.setattr(HttpProtocol, "timeout", 0.2)
    served = serve("chat", Reply("x" * 3_000_000), caller_timeout=0.2, store=False)
    url = parse_uri(served.url.replace("http", "ws", 1) + "/v1/responses")
    with create_connection((url.host, url.port), timeout=20) as sock:
        sock.setsockopt(SOL_SOCKET, SO_RCVBUF, 4096)
        caller = ClientProtocol(url)
        caller.send_request(caller.connect())
        sock.sendall(b"".join(caller.data_to_send()))
        caller.receive_data(sock.recv(4096))
        caller.send_text(b'{"type": "response.create", "model": "m", "input": "Hi"}')
        sock.sendall(b"".join(caller.data_to_send()))
        wait_until(lambda: served.calls and not host.server.server_state.connections)
    assert served.calls[-1].outcome == "unread"


def test_a_socket_outlasts_the_time_for_an_http_head(serve, monkeypatch):
    monkeypatch.setattr(HttpProtocol, "timeout", 0.2)
    with open_socket(serve("chat", Reply("Late.", delay=0.5)).url) as socket:
        assert last_event(socket)["type"] == "response.completed"


def test_a_connection_ends_at_its_limit_but_not_within_a_turn(serve, monkeypatch):
    monkeypatch.setattr(websocket, "_LIFETIME", 0.5)
    with open_socket(serve("chat", Reply("Late.", delay=0.6)).url) as socket:
        assert last_event(socket)["type"] == "response.completed"
        assert failure_of(*read_turn(socket)) == (400, "websocket_connection_limit_reached")
        with pytest.raises(ConnectionClosed):
            socket.recv(20)


def test_a_shutdown_ends_a_turn_with_an_error(serve, host):
    served = serve("chat", ENDLESS)
    with open_socket(served.url) as socket:
        send_turn(socket)
        socket.recv(20)
        host.run(lambda: served.app.drain(0))
        assert failure_of(read_turn(socket)[-1])[0] == 503
        assert failure_of(last_event(socket))[0] == 503
        with pytest.raises(ConnectionClosed, match="1012"):
            socket.recv(20)


def test_closing_the_socket_is_noticed_behind_many_waiting_turns(serve):
    served = serve("chat", Reply("Too late.", delay=60))
    with open_socket(served.url) as socket:
        for _ in range(200):
            send_turn(socket)
        wait_until(lambda: served.backend.requests)
    wait_until(lambda: served.calls)
    assert [call.outcome for call in served.calls] == ["left"] and served.calls[0].seconds < 10


def test_a_flood_of_messages_closes_the_socket(serve, monkeypatch):
    monkeypatch.setattr(websocket, "_MOST_WAITING", 3)
    served = serve("chat", Reply("Too late.", delay=60))
    with open_socket(served.url) as socket:
        for _ in range(5):
            send_turn(socket)
        with pytest.raises(ConnectionClosed) as raised:
            read_turn(socket)
    assert raised.value.rcvd.code == 1008
    wait_until(lambda: not served.app._memory.held)
