"""`previous_response_id`, item references, and retrieving and deleting a response."""

import json
import re
import time
from pathlib import Path

import openai
import pytest

from svir_adapters.gateway._responses import stored
from svir_adapters.testing import Reply

from ..server.hosting import HTTP
from .callers import (
    CALLS_A_TOOL,
    WEATHER,
    ask,
    assert_is_unknown,
    items_of,
    sdk_for,
    tool_output,
    use_every_route,
    user,
)

NOTED = Reply("Noted.")
HOUR = 3600


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return skip


@pytest.fixture(params=["memory", "dict", "file"])
def store(request, tmp_path):
    return {"memory": None, "dict": {}, "file": tmp_path / "responses.db"}[request.param]


def test_the_sdk_continues_retrieves_compacts_and_deletes(serve, back):
    served = serve(back, NOTED)
    use_every_route(lambda: served.sdk, served.backend)
    assert {"retrieve", "delete", "compact"} < {call.action for call in served.calls}


@pytest.mark.parametrize("stream", [False, True])
def test_the_backend_gets_the_same_request_however_the_history_is_given(serve, back, stream):
    served = serve(back, CALLS_A_TOOL)
    options = {"tools": [WEATHER], "stream": stream}
    unstored = ask(served.sdk, "Weather?", store=False, **options)
    first = ask(served.sdk, "Weather?", **options)
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    for output in (
        items_of(unstored),
        items_of(first),
        references,
        [{"id": r["id"]} for r in references],
    ):
        ask(served.sdk, [user("Weather?"), *output, tool_output()], **options)
    ask(served.sdk, [tool_output()], previous_response_id=first.id, **options)
    whole, *others = [request.json() for request in served.backend.requests[2:]]
    assert others == [whole] * 4
    assert "Rain." in json.dumps(whole) and "Oslo" in json.dumps(whole)
    if back in ("messages", "responses", "gemini"):
        assert '"mock"' in json.dumps(whole)  # the signature of the reasoning


def test_reasoning_that_comes_back_without_its_signature_is_looked_up(serve):
    served = serve("messages", CALLS_A_TOOL)
    reasoning, *others = items_of(ask(served.sdk, tools=[WEATHER]))
    del reasoning["encrypted_content"]
    ask(served.sdk, [user("Hi"), reasoning, *others, tool_output()], tools=[WEATHER], store=True)
    assert served.backend.requests[1].json()["messages"][1]["content"][0]["signature"] == "mock"


def test_instructions_are_not_carried_over_and_the_response_says_what_it_continues(serve):
    served = serve("chat", Reply("One."), Reply("Two."))
    first = ask(served.sdk, "A", instructions="Be brief.")
    second = ask(served.sdk, "B", previous_response_id=first.id, store=True)
    messages = served.backend.requests[1].json()["messages"]
    assert [message["content"] for message in messages] == ["A", "One.", "B"]
    assert (second.previous_response_id, second.instructions) == (first.id, None)
    assert first.to_dict()["store"] is True


def test_a_responses_backend_stores_nothing_and_gets_its_own_ids_back(serve):
    reasoning = {"type": "reasoning", "id": "rs_own", "summary": [], "encrypted_content": "sealed"}
    text = {"type": "output_text", "text": "Hello.", "annotations": []}
    message = {"type": "message", "id": "msg_own", "role": "assistant", "content": [text]}
    response = {"id": "resp_own", "status": "completed", "output": [reasoning, message]}
    event = json.dumps({"type": "response.completed", "response": response})
    served = serve("responses", Reply(body=f"data: {event}\n\n".encode()))
    events = [*served.sdk.responses.create(model="m", input="Hi", stream=True, store=True)]
    first = events[-1].response
    assert not any("_own" in event.to_json() for event in events)
    assert {e.item_id for e in events if hasattr(e, "item_id")} == {first.output[1].id}
    assert [e.item.id for e in events if e.type.endswith("item.done")] == [
        i.id for i in first.output
    ]
    second = ask(served.sdk, previous_response_id=first.id, store=True)
    sent = served.backend.requests[1].json()
    assert [item.get("id") for item in sent["input"]] == [None, "rs_own", "msg_own", None]
    assert sent["store"] is False and "previous_response_id" not in sent
    assert first.id != second.id and re.fullmatch("resp_[0-9a-f]{32}", first.id)


def test_a_response_may_be_continued_twice_and_without_input(serve):
    served = serve("chat", NOTED)
    first = ask(served.sdk, "A")
    ask(served.sdk, "B", previous_response_id=first.id)
    served.sdk.responses.create(model="m", previous_response_id=first.id)
    assert [m["content"] for m in served.backend.requests[2].json()["messages"]] == ["A", "Noted."]


def test_the_usage_has_no_null_count_even_if_the_backend_sent_one(serve):
    usage = ask(serve("responses", NOTED).sdk).usage
    assert (
        usage.input_tokens_details.cached_tokens
        == usage.output_tokens_details.reasoning_tokens
        == 0
    )


def test_a_count_of_tokens_includes_the_stored_history(serve):
    sdk = serve("chat", NOTED).sdk
    count = sdk.responses.input_tokens.count
    continued = count(model="m", input="B", previous_response_id=ask(sdk, "word " * 500).id)
    assert continued.input_tokens > 500 > count(model="m", input="B").input_tokens


def test_a_long_chain_keeps_its_order(serve, store):
    served, id = serve("chat", NOTED, store=store), None
    for number in range(70):
        body = {"model": "m", "input": f"{number} é", "previous_response_id": id}
        id = HTTP.post(f"{served.url}/v1/responses", json=body).json()["id"]
    messages = served.backend.requests[-1].json()["messages"]
    assert [message["content"] for message in messages[::2]] == [f"{n} é" for n in range(70)]


def test_an_output_that_matches_no_call_is_refused_in_a_continuation(serve):
    served = serve("chat", CALLS_A_TOOL)
    first = ask(served.sdk, tools=[WEATHER])
    with pytest.raises(openai.BadRequestError) as raised:
        ask(served.sdk, [tool_output(), tool_output("call_2")], previous_response_id=first.id)
    assert raised.value.param == "input[1].call_id" and len(served.backend.requests) == 1


@pytest.mark.parametrize(
    ("item", "param"),
    [({"role": "nobody", "content": ""}, "input[0].role"), ({"id": "msg_1"}, "input[0].id")],
)
def test_an_error_counts_items_from_the_callers_own_input(serve, item, param):
    served = serve("chat", NOTED)
    with pytest.raises(openai.BadRequestError, match=re.escape(param)) as raised:
        ask(served.sdk, [item], previous_response_id=ask(served.sdk).id)
    assert raised.value.param == param


def test_what_was_not_stored_is_unknown(serve):
    served, without = serve("chat", NOTED), serve("chat", NOTED, store=False)
    for sdk, options in (served.sdk, {"store": False}), (without.sdk, {}):
        response = ask(sdk, **options)
        assert response.to_dict()["store"] is False
        assert_is_unknown(sdk, response.id)
    assert_is_unknown(served.sdk, "resp_" + "0" * 32)


def test_a_failed_response_is_not_stored(serve):
    served = serve("chat", Reply("One two three", cut_after=2))
    with served.sdk.responses.create(model="m", input="Hi", stream=True) as stream:
        id = next(stream).response.id
        with pytest.raises(openai.APIError):
            list(stream)
    assert_is_unknown(served.sdk, id)


def test_a_caller_sees_only_the_responses_of_its_scope(serve, store):
    contexts = {"key": {}, "bob": {}, "a1": {"cache_scope": "a"}, "a2": {"cache_scope": "a"}}
    served = serve("chat", NOTED, store=store, authenticate=contexts.get)
    bob, a1, a2 = (served.sdk.with_options(api_key=key) for key in ("bob", "a1", "a2"))
    response = ask(served.sdk)
    assert_is_unknown(bob, response.id)
    with pytest.raises(openai.BadRequestError):
        ask(bob, [{"type": "item_reference", "id": response.output[0].id}])
    assert served.sdk.responses.retrieve(response.id).id == response.id
    assert a2.responses.retrieve(ask(a1).id).output_text == "Noted."


def test_a_chain_with_a_deleted_turn_is_not_continued(serve, store):
    served = serve("chat", NOTED, store=store)
    first = ask(served.sdk, "A secret")
    second = ask(served.sdk, previous_response_id=first.id)
    served.sdk.responses.delete(first.id)
    assert_is_unknown(served.sdk, first.id)
    with pytest.raises(openai.BadRequestError, match="no stored response"):
        ask(served.sdk, previous_response_id=second.id)
    assert "A secret" not in repr(store)


def test_a_chain_lasts_a_day_from_its_last_use(serve, store, skip_ahead):
    served = serve("chat", NOTED, store=store)
    first, referred_to, unused = (ask(served.sdk) for _ in range(3))
    reference = [user("Hi"), {"id": referred_to.output[0].id}, user("Hi")]
    skip_ahead(23 * HOUR)
    second = ask(served.sdk, previous_response_id=first.id)
    ask(served.sdk, reference)
    skip_ahead(23 * HOUR)
    assert_is_unknown(served.sdk, unused.id)
    ask(served.sdk, reference)
    served.sdk.responses.retrieve(second.id)
    skip_ahead(23 * HOUR)
    third = ask(served.sdk, previous_response_id=second.id)
    assert len(served.backend.requests[-1].json()["messages"]) == 5
    skip_ahead(24 * HOUR + 1)
    for response in first, second, third:
        assert_is_unknown(served.sdk, response.id)


def test_memory_is_taken_back_from_the_caller_who_has_most(serve, monkeypatch):
    monkeypatch.setattr(stored, "_MEMORY", 100_000)
    served = serve("chat", NOTED, authenticate=lambda key: {})
    modest = served.sdk.with_options(api_key="modest")
    kept, first = ask(modest), ask(served.sdk, "x" * 20_000)
    second = ask(served.sdk, previous_response_id=first.id)
    latest = [ask(served.sdk, "x" * 20_000) for _ in range(12)][-1]
    ask(modest, previous_response_id=kept.id)
    ask(served.sdk, previous_response_id=latest.id)
    for response in first, second:
        assert_is_unknown(served.sdk, response.id)


def test_the_stored_history_counts_against_the_limit_on_a_body(serve):
    served = serve("chat", Reply("x" * 4000), max_body=10_000)
    first = ask(served.sdk, "x" * 4000)
    references = [{"id": first.output[0].id}] * 3
    for input, previous in ("x" * 4000, first.id), (references, None):
        with pytest.raises(openai.APIStatusError) as raised:
            ask(served.sdk, input, previous_response_id=previous)
        assert raised.value.status_code == 413


class FaultyStore(dict):
    is_down, pause = False, 0

    def get(self, key):
        if self.is_down:
            raise ConnectionError
        return super().get(key)

    def __setitem__(self, key, text):
        if self.is_down:
            raise ConnectionError
        time.sleep(self.pause)
        super().__setitem__(key, text)


@pytest.mark.parametrize("stream", [False, True])
def test_a_store_that_is_down_costs_no_answer_and_no_history_goes_missing(serve, stream, caplog):
    served = serve("chat", NOTED, store=(store := FaultyStore()))
    first, store.is_down = ask(served.sdk), True
    lost = ask(served.sdk, stream=stream)
    assert lost.output_text == "Noted." and "the gateway cannot write" in caplog.text
    with pytest.raises(openai.InternalServerError) as raised:
        ask(served.sdk, previous_response_id=first.id)
    assert raised.value.status_code == 503
    store.is_down = False
    assert_is_unknown(served.sdk, lost.id)
    assert len(served.backend.requests) == 2


def test_a_response_is_stored_before_its_last_event_is_sent(serve):
    served = serve("chat", NOTED, store=(store := FaultyStore()))
    store.pause = 0.2
    stream = served.sdk.responses.create(model="m", input="Hi", stream=True)
    assert [len(store) for event in stream if event.type == "response.completed"] == [2]


def test_half_of_a_surrogate_pair_is_stored(serve, store):
    served = serve("chat", NOTED, store=store)
    body = b'{"model": "m", "input": "cut \\ud83d", "metadata": {"a": "\\ud83d"}}'
    id = HTTP.post(f"{served.url}/v1/responses", content=body).json()["id"]
    ask(served.sdk, previous_response_id=served.sdk.responses.retrieve(id).id)
    first, second = (request.json()["messages"][0] for request in served.backend.requests)
    assert first == second


def test_an_entry_that_is_cut_short_is_unknown(serve):
    served = serve("chat", NOTED, store=(store := {}))
    id = ask(served.sdk).id
    store |= {key: text[:-5] for key, text in store.items()}
    assert_is_unknown(served.sdk, id)


def test_the_entries_of_version_1_still_open(serve, monkeypatch):
    """The sample was written by a gateway, and must never be changed."""
    sample = json.loads(Path(__file__).with_name("stored_v1.json").read_text(encoding="utf-8"))
    monkeypatch.setattr(time, "time", lambda: sample["written_at"])
    served = serve("messages", NOTED, store=sample["entries"], authenticate=lambda key: {})
    first, second = sample["responses"]
    with sdk_for(served.url, "ada") as sdk:
        assert sdk.responses.retrieve(first["id"]).to_dict() == first
        ask(sdk, "Thanks.", previous_response_id=second["id"], tools=[WEATHER])
        references = [{"id": item["id"]} for item in first["output"]]
        ask(sdk, [user("Weather in Zürich?"), *references, tool_output()], tools=[WEATHER])
        ask(sdk, [sample["compaction"]])
    continued, referring, compacted = (r.json()["messages"] for r in served.backend.requests)
    thinking = {"type": "thinking", "thinking": "Look it up.", "signature": "mock"}
    assert [message["role"] for message in continued] == ["user", "assistant"] * 2 + ["user"]
    assert continued[1]["content"][0] == referring[1]["content"][0] == thinking
    assert "It rains." in json.dumps(continued[3]) and "It rains." in json.dumps(compacted)
