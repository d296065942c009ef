"""`Client(extra=)`: fields for every body, under the request's own."""

import pytest

from svir_adapters import SyncClient
from svir_adapters.layers import Cache
from svir_adapters.testing import ScriptedTransport
from svir_core import Error, Request, Schema
from svir_core.server import role_named

HI = Request("m").user("Hi")


def sent(protocol, extra, request):
    transport = ScriptedTransport()
    with SyncClient("http://m.test", protocol=protocol, extra=extra, transport=transport) as client:
        client.complete(request)
    return transport.requests[0].json()


def test_a_clients_extra_is_in_the_body_and_the_requests_own_fields_win():
    extra = {"temperature": 1, "seed": 7, "max_completion_tokens": 5, "a": {"b": 1, "c": 1}}
    body = sent("chat", extra, HI.replace(temperature=0, max_tokens=9, extra={"a": {"b": 2}}))
    assert (body["temperature"], body["seed"], body["a"]) == (0, 7, {"b": 2, "c": 1})
    assert (body["max_tokens"], body.get("max_completion_tokens")) == (9, None)


def test_a_clients_extra_is_not_mixed_into_a_requests_schema_or_thinking():
    schema = {"properties": {"a": {}}}
    config = {"responseJsonSchema": {"required": ["b"]}, "thinkingConfig": {"thinkingBudget": 5}}
    request = HI.replace(response_format=Schema("s", schema), reasoning_effort="low")
    body = sent("gemini", {"generationConfig": config | {"topK": 3}}, request)["generationConfig"]
    assert (body["responseJsonSchema"], body["topK"]) == (schema, 3)
    assert "thinkingBudget" not in body["thinkingConfig"]


def test_a_clients_extra_can_give_the_limit_that_messages_needs():
    assert sent("messages", {"max_tokens": 50}, HI)["max_tokens"] == 50


def test_a_clients_extra_reaches_a_callers_own_json_under_the_callers_spelling():
    own = {"contents": [{"parts": [{"text": "Hi"}]}], "generation_config": {"top_k": 1}}
    extra = {"generationConfig": {"topK": 3, "seed": 7}}
    body = sent("gemini", extra, role_named("gemini").read(own, "m"))
    assert body == own | {"generation_config": {"top_k": 1, "seed": 7}}


def test_a_clients_extra_may_not_turn_streaming_off():
    with pytest.raises(Error, match=r"^config.*`stream`"):
        SyncClient.openai("http://m.test", extra={"stream": False})


def test_clients_with_different_extras_share_no_cached_answers():
    cache, transport = Cache({}), ScriptedTransport()
    for extra in {}, {"a": 1}, {"a": 2}, {"a": 1}, {}:
        with SyncClient(
            "http://m.test", extra=extra, layers=[cache], transport=transport
        ) as client:
            client.complete(HI)
    assert [request.json().get("a") for request in transport.requests] == [None, 1, 2]
