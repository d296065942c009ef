"""`Router` and `Keys` in a gateway of one's own."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial

import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.gateway import CallRecord, Gateway, Keys, ModelRoute, Router
from svir_adapters.layers import Cache, Concurrency
from svir_adapters.testing import MockServer, Reply
from svir_core import Request, Usage

from ..cli.teams import ADA, BOB, ask
from ..manual.pages import PAGES
from .hosting import HTTP, wait_until

AUDIO = {"inlineData": {"mimeType": "audio/L16", "data": "AAAAAAAA"}}
DIGESTS = {key[:3]: hashlib.sha256(key.encode()).hexdigest() for key in (ADA, BOB)}


@pytest.fixture
def team(host):
    """Serve the routes from a scripted backend for each keyword. Return the URL and the servers."""

    def team(routes, bobs=(), protocol="chat", options=(), layers=(), **replies):
        servers = {name: stack.enter_context(MockServer(*each)) for name, each in replies.items()}
        clients = {
            name: Client(each.url, protocol=protocol, layers=layers)
            for name, each in servers.items()
        }
        for client in clients.values():
            stack.callback(host.run, client.aclose)
        keys = Keys(DIGESTS, models={"bob": bobs})
        gateway = Gateway(Router(clients, routes), authenticate=keys, **dict(options))
        return host.mount(gateway), *servers.values()

    with ExitStack() as stack:
        yield team


ROUTES = {
    "big*": ModelRoute(["a/pattern"]),
    "big": ModelRoute(["a/org/exact"], max_tokens=100),
    "*small*": ModelRoute(["a/small"]),
    "claude-*": ModelRoute(["a"]),
    "opus[1m]": ModelRoute(["a/long"]),
}


def test_an_exact_name_wins_and_then_the_first_pattern(team):
    url, server = team(ROUTES, a=[Reply("Hi")])
    sent = {"big": "org/exact", "big-small": "pattern", "x/small": "small", "claude-5": "claude-5"}
    for asked, model in (sent | {"opus[1m]": "long"}).items():
        assert ask(url, asked).headers["x-svir-backend"] == "a"
        assert server.requests[-1].json()["model"] == model
    assert [ask(url, model).status_code for model in ("Big", "opus1", "*")] == [404] * 3


def test_a_key_reaches_and_lists_only_its_own_models(team):
    url, server = team(ROUTES, ["*small*", "claude-haiku*", "opus[1m]"], a=[Reply("Hi")])
    for model in "big", "big-small", "claude-opus":
        assert ask(url, model, BOB).status_code == 403
    count = {"model": "big", "messages": [{"role": "user", "content": "Hi"}]}
    for key, status in (ADA, 200), (BOB, 403):
        headers = {"x-api-key": key}
        counted = HTTP.post(f"{url}/v1/messages/count_tokens", json=count, headers=headers)
        assert counted.status_code == status
    assert ask(url, "claude-haiku", BOB, models=["claude-opus"]).status_code == 400
    assert server.requests == []
    assert [ask(url, model, BOB).status_code for model in ("small", "claude-haiku-5")] == [200] * 2
    for key, names in (ADA, ["big", "opus[1m]"]), (BOB, ["opus[1m]"]):
        listed = HTTP.get(f"{url}/v1/models", headers={"x-api-key": key}).json()["data"]
        assert [model["id"] for model in listed] == names


def test_a_keys_pattern_sent_as_a_models_name_opens_no_other_route(team):
    routes = {"small-1": ModelRoute(["a/small"]), "*": ModelRoute(["a/costly"])}
    url, _ = team(routes, ["small-*"], a=[Reply("Hi")])
    assert [ask(url, model, BOB).status_code for model in ("small-1", "small-*")] == [200, 403]


def test_the_ceiling_lowers_a_limit_and_fills_in_a_missing_one(team):
    url, server = team(ROUTES, a=[Reply("Hi")])
    for fields in {}, {"max_tokens": 5}, {"max_tokens": 500}, {"max_completion_tokens": 500}:
        ask(url, "big", **fields)
    bodies = [request.json() for request in server.requests]
    limits = [[value for key, value in body.items() if key.startswith("max_")] for body in bodies]
    assert limits == [[100], [5], [100], [100]]


@pytest.mark.parametrize("stream", [False, True])
def test_targets_that_are_down_give_way_in_order_and_are_then_skipped(team, stream):
    url, *servers = team(
        {"m": ModelRoute(["a/one", "b/two", "c"])},
        a=[Reply("Down", status=503, headers={"retry-after": "0"})],
        b=[Reply("Wrong key", status=401)],
        c=[Reply("Hi")],
    )
    assert [ask(url, "m", stream=stream).headers["x-svir-backend"] for _ in range(4)] == ["c"] * 4
    asked = [[request.json()["model"] for request in server.requests] for server in servers]
    assert asked == [["one"] * 2, ["two"], ["m"] * 4]


def test_a_target_that_cannot_carry_the_request_does_not_hide_the_one_after_it(host):
    with MockServer(Reply(status=503)) as down, MockServer(Reply("Hi")) as spare:
        clients = {
            "down": Client(down.url),
            "small": Client(spare.url, context_tokens=1),
            "spare": Client(spare.url),
        }
        url = host.mount(Gateway(Router(clients, {"m": ModelRoute([*clients], retries=0)})))
        response = ask(url, "m")
        for client in clients.values():
            host.run(client.aclose)
    assert (response.status_code, response.headers["x-svir-backend"]) == (200, "spare")


def test_a_function_around_a_router_lists_no_models(host):
    with MockServer() as server:
        router = Router({"a": Client(server.url)}, {"*": ModelRoute(["a"])})
        url = host.mount(Gateway(lambda request: router(request)))
        assert HTTP.get(f"{url}/v1/models").json()["data"] == []


def test_a_long_retry_after_is_not_waited_for_and_a_bad_request_is_not_passed_on(team):
    url, _, spare = team(
        {"m": ModelRoute(["a", "b"])},
        a=[Reply("Wait", status=429, headers={"retry-after": "100"}), Reply("No", status=400)],
        b=[Reply("Hi")],
    )
    seen = [(r.status_code, r.headers["x-svir-backend"]) for r in (ask(url, "m"), ask(url, "m"))]
    assert seen == [(200, "b"), (400, "a")] and len(spare.requests) == 1


def test_headers_that_go_before_the_answer_name_no_backend_and_the_record_does(team):
    calls = []
    url, _, _ = team(
        {"m": ModelRoute(["a", "b"], retries=0)},
        options={"keep_alive": 0.01, "on_call": calls.append},
        a=[Reply("Down", status=503, delay=0.5)],
        b=[Reply("Hi")],
    )
    assert "x-svir-backend" not in ask(url, "m", stream=True).headers
    wait_until(lambda: calls)
    assert (calls[0].backend, calls[0].failures) == ("b", (("a", "unavailable"),))


def test_the_record_has_an_errors_code_and_the_tokens_of_a_cut_answer(team):
    calls = []
    refusal = b'{"error": {"type": "some_code", "message": "No"}}'
    url, _ = team(
        ROUTES,
        protocol="messages",
        options={"on_call": calls.append},
        a=[Reply(status=400, body=refusal), Reply("a b c", usage=Usage(9, 3), cut_after=4)],
    )
    for count in 1, 2:
        ask(url, "big", stream=True)
        wait_until(lambda count=count: len(calls) == count)
    assert (calls[0].status, calls[0].outcome, calls[0].code) == (
        400,
        "invalid_request",
        "some_code",
    )
    assert (calls[1].status, calls[1].outcome) == (200, "truncated_stream") and calls[1].usage


@pytest.mark.parametrize("layers", [[], [Cache({})]], ids=["plain", "cached"])
def test_the_record_has_the_tokens_of_a_caller_who_left(team, layers):
    calls = []
    url, _ = team(
        ROUTES,
        protocol="messages",
        options={"on_call": calls.append},
        layers=layers,
        a=[Reply("a b c", usage=Usage(9, 3), stall_after=4)],
    )
    with SyncClient(url, api_key=ADA) as client, client.stream(Request("big").user("Hi")) as stream:
        next(iter(stream))
    wait_until(lambda: calls)
    assert (calls[0].outcome, calls[0].usage.input) == ("left", 9)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("protocol", "chunk"),
    [
        ("chat", {"choices": [{"delta": {"audio": {"data": "AAAA"}}, "finish_reason": "stop"}]}),
        ("gemini", {"candidates": [{"content": {"parts": [AUDIO]}, "finishReason": "STOP"}]}),
    ],
)
def test_the_record_has_the_error_of_an_answer_that_the_callers_protocol_cannot_carry(
    team, protocol, chunk, stream
):
    calls, body = [], f"data: {json.dumps(chunk)}\n\n".encode()
    url, _ = team(
        ROUTES, protocol=protocol, options={"on_call": calls.append}, a=[Reply(body=body)]
    )
    request = {"model": "big", "input": "Hi", "stream": stream}
    response = HTTP.post(f"{url}/v1/responses", json=request, headers={"x-api-key": ADA})
    wait_until(lambda: calls)
    assert "cannot carry" in response.text and calls[0].outcome == "invalid_output"


def test_embeddings_share_a_backends_slots_with_its_answers(team):
    routes, headers = {"e": ModelRoute(["a"])}, {"x-api-key": ADA}
    url, server = team(routes, layers=[Concurrency(1)], a=[Reply("a b c", stall_after=2), Reply()])
    embed = partial(HTTP.post, f"{url}/v1/embeddings", json={"model": "e", "input": "Hi"})
    with ThreadPoolExecutor() as pool, SyncClient(url, api_key=ADA) as client:
        with client.stream(Request("e").user("Hi")):
            waiting = pool.submit(embed, headers=headers)
            assert not wait([waiting], 0.3).done and len(server.requests) == 1
        assert waiting.result().status_code == embed(headers=headers).status_code == 200


def test_embeddings_skip_a_dead_target_and_any_with_another_model(team):
    route = ModelRoute(["a/e", "b/another", "c"], retries=0)
    url, *servers = team({"e": route}, a=[Reply("Down", status=503)], b=[], c=[])
    for _ in range(3):
        body, headers = {"model": "e", "input": "Hi"}, {"x-api-key": ADA}
        response = HTTP.post(f"{url}/v1/embeddings", json=body, headers=headers)
        assert response.headers["x-svir-backend"] == "c" and response.json()["data"]
    assert [len(server.requests) for server in servers] == [1, 0, 3]


def test_the_log_names_every_documented_adjustment(team):
    table = PAGES["adapting.md"].split("## What changes by default")[1].split("## Attempts")[0]
    names, calls = re.findall(r"^\| `(\w+)`", table, re.MULTILINE), []
    url, _ = team(ROUTES, protocol="messages", options={"on_call": calls.append}, a=[Reply("Hi")])
    ask(url, "big", **{f"{name}.text": 1 for name in names})  # they are dropped, and so named
    wait_until(lambda: calls)
    assert names and calls[0].adjustments == sorted({f"{name}.text" for name in names})


def test_a_name_cannot_add_a_line_or_a_field_to_the_text_log():
    line = str(CallRecord("chat", "1", key="a b=c\nd", model="*haiku*", status=200))
    assert line == r'chat - 200 - 0.000 s id=1 key="a b=c\nd" model=*haiku*'


def test_wrong_routes_and_keys_fail_when_they_are_made():
    for make in (
        lambda: Router({}, {"m": ModelRoute(["nowhere/m"])}),
        lambda: ModelRoute("a/m"),
        lambda: Keys({"ada": ADA}),
        lambda: Keys(DIGESTS, models={"eve": []}),
    ):
        with pytest.raises(ValueError):
            make()
