"""A connection keeps its last history so as not to parse it again, and that must never show."""

import copy
import gc
import http.client
import json
import random
import weakref
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from svir_adapters.testing import Reply

from ..fuzzing.conversations import Conversation
from .forwarding import HISTORY
from .hosting import wait_until

PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/m:generateContent",
    "ollama": "/api/chat",
}
PADDING = "é" * 10_000  # so that the body is large enough to be kept
FIRST = {"role": "user", "content": PADDING}
ANSWER, NEXT = {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "More."}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def connect(served):
    return closing(http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=20))


def post(connection, served, data, protocol="chat", key="a"):
    """Return the status, and the body that the backend got or else the error."""
    known = len(served.backend.requests)
    path = urlsplit(served.url).path + PATHS[protocol]
    connection.request("POST", path, data, {"authorization": f"Bearer {key}"})
    with connection.getresponse() as response:
        answer = response.read()
    sent = [request.body for request in served.backend.requests[known:]]
    return response.status, sent or answer


def next_bodies(protocol, seed):
    """Yield the requests of an agent that mostly adds to its history, but may change any of it."""
    chooser, conversation, key = (
        random.Random(seed),
        Conversation(protocol, seed),
        HISTORY[protocol],
    )
    for _ in range(6):
        body = copy.deepcopy(conversation.grow().body(with_mark=True)) | {"padding": PADDING}
        body = dict(sorted(body.items())) if seed % 2 else body
        if chooser.random() < 0.3:
            del body[key][chooser.randrange(len(body[key])) :]
        if body[key] and chooser.random() < 0.3:
            chooser.choice(body[key])["x"] = chooser.choice([1, 1.0, True, {"file_id": "f"}])
        if chooser.random() < 0.5:
            body["tools"][0]["x"] = chooser.choice([1, 1.0, True])
        yield compact(body)


@pytest.mark.parametrize(
    ("front", "back"), [*zip(HISTORY, HISTORY, strict=True), ("chat", "messages")]
)
def test_a_backend_gets_the_same_body_whether_or_not_the_connection_is_new(gateway, front, back):
    served = gateway(back, *[Reply("Hi")] * 100, store=False)
    statuses = set()
    for seed in range(6):
        with connect(served) as kept:
            for data in next_bodies(front, seed):
                with connect(served) as new:
                    expected = post(new, served, data, front)
                assert post(kept, served, data, front) == expected, seed
                statuses.add(expected[0])
    assert statuses == {200, 400}


@pytest.mark.parametrize(
    "ending",
    [
        b"]}",
        b'{"role":"user","content":"a"}],"messages":[{"role":"user","content":"b"}]}',
        b'{"role":"user","content":"a"}],"n":1,"big":123456789012345678901234567890}',
        b' {"role": "user", "content": "\\ud800"}]}',
        b'{"role":"user","content":"a"}],"user":{"file_id":"f"}}',
        b"1]}",
        b"",
    ],
)
def test_an_odd_ending_after_a_known_history_is_read_as_on_a_new_connection(gateway, ending):
    served = gateway("chat", *[Reply("Hi")] * 3)
    first = compact({"model": "m", "messages": [FIRST, ANSWER]})
    data = first.removesuffix(b"]}") + b"," + ending
    with connect(served) as kept, connect(served) as new:
        assert post(kept, served, first)[0] == 200
        assert post(kept, served, data) == post(new, served, data)


def watched(gateway, **options):
    """Return a gateway, and a list that gets the first message of each request, held weakly."""
    seen = []

    async def watch(request, call_next):
        seen.append(weakref.ref(request.messages[0]))
        return await call_next(request)

    options |= {"client_options": {"layers": [watch]}, "authenticate": lambda key: {}}
    return gateway("chat", *[Reply("Hi")] * 9, **options), seen


def turn(length):
    return compact({"model": "m", "messages": [FIRST, *[ANSWER, NEXT] * length]})


@pytest.fixture
def no_cycle_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_history_is_kept_for_one_key_until_its_connection_closes(gateway, no_cycle_collection):
    served, seen = watched(gateway)
    with connect(served) as connection:
        post(connection, served, turn(1))
        post(connection, served, compact({"model": "small", "messages": [NEXT]}))
        post(connection, served, turn(2))
        assert seen[0]() is seen[2]() is not None
        post(connection, served, turn(3), key="b")
        wait_until(lambda: seen[0]() is None)
        assert seen[3]() is not None
    wait_until(lambda: seen[3]() is None)


@pytest.mark.parametrize(
    ("protocol", "body", "status"),
    [
        ("chat", {"messages": [{**FIRST, "role": "nobody"}]}, 400),
        ("chat", {"messages": [{**FIRST, "name": "unusual"}]}, 200),
        ("responses", {"input": [FIRST]}, 200),
    ],
)
def test_a_history_is_freed_when_another_takes_its_place(
    gateway, no_cycle_collection, protocol, body, status
):
    served, seen = watched(gateway)
    with connect(served) as connection:
        post(connection, served, turn(1))
        assert post(connection, served, compact({"model": "m", **body}), protocol)[0] == status
        wait_until(lambda: seen[0]() is None)


def test_connections_keep_no_more_than_their_limit_and_give_it_back(gateway):
    served, seen = watched(gateway, max_body=200_000, body_memory=800_000)
    with connect(served) as second:
        with connect(served) as first:
            assert post(first, served, turn(1))[0] == post(second, served, turn(1))[0] == 200
            wait_until(lambda: seen[1]() is None)
            assert seen[0]() is not None
        wait_until(lambda: seen[0]() is None)
        post(second, served, turn(2))
        post(second, served, turn(3))
        assert seen[2]() is seen[3]() is not None
