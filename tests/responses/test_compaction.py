"""`/responses/compact`, and the item `compaction_trigger`."""

import openai
import pytest

from svir_adapters.testing import Reply
from svir_core import Usage

from ..server.hosting import HTTP
from ..server.relaying import sse
from .callers import CALLS_A_TOOL, WEATHER, ask, items_of, user

SUMMARY = Reply("We launch on Tuesday.", reasoning="Let me see.", usage=Usage(40, 7))
HISTORY = [user("When do we launch?"), {"role": "assistant", "content": "Not on Monday."}]
TRIGGER = {"type": "compaction_trigger"}
OWN = {"type": "compaction", "id": "cmp_own", "encrypted_content": "sealed"}
COMPACTS = Reply(
    body=sse({"type": "response.completed", "response": {"status": "completed", "output": [OWN]}})
)


def knows_no_trigger(request):
    return Reply("Unknown item.", status=400) if b"compaction" in request.body else SUMMARY


def test_a_summary_comes_back_as_a_users_text_on_any_gateway(serve, back):
    served, other = serve(back, SUMMARY, store=False), serve("chat", Reply("Yes."))
    compacted = served.sdk.responses.compact(
        model="m", input=HISTORY, instructions="Be exact.", prompt_cache_key="k"
    )
    [item] = compacted.output
    assert compacted.object == "response.compaction" and compacted.id and compacted.created_at
    assert (compacted.usage.input_tokens, compacted.usage.total_tokens) == (40, 47)
    assert item.type == "compaction" and item.id and item.encrypted_content
    assert all(text in served.backend.requests[0].body for text in (b"Monday", b"Be exact."))
    for each in served, other:
        ask(each.sdk, [*items_of(compacted), user("Sure?")])
        sent = each.backend.requests[-1].body
        assert b"We launch on Tuesday." in sent and b"svir" not in sent and b"Let me" not in sent
    assert other.backend.requests[0].json()["messages"][0]["role"] == "user"


def test_system_messages_outlive_a_compaction(serve):
    served = serve("chat", SUMMARY)
    history = [{"role": "developer", "content": "Speak French."}, *HISTORY]
    ask(served.sdk, items_of(served.sdk.responses.compact(model="m", input=history)))
    ask(served.sdk, previous_response_id=ask(served.sdk, [*history, TRIGGER]).id)
    for request in served.backend.requests[1::2]:
        assert request.json()["messages"][0] == {"role": "system", "content": "Speak French."}


@pytest.mark.parametrize(("body", "param"), [({"input": "Hi"}, "model"), ({"model": "m"}, "input")])
def test_a_compaction_needs_a_model_and_input(serve, body, param):
    response = HTTP.post(f"{serve('chat', SUMMARY).url}/v1/responses/compact", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("stream", [False, True])
def test_a_trigger_is_answered_by_one_item_which_replaces_the_history(serve, back, stream):
    served = serve(back, knows_no_trigger)
    response = ask(served.sdk, [*HISTORY, TRIGGER], stream=stream, tools=[WEATHER])
    assert [item.type for item in response.output] == ["compaction"]
    assert (b"compaction_trigger" in served.backend.requests[0].body) == (back == "responses")
    ask(served.sdk, "Sure?", previous_response_id=response.id)
    sent = served.backend.requests[-1].body
    assert b"We launch on Tuesday." in sent and b"Monday" not in sent


def test_a_stream_has_keep_alives_and_then_only_the_compaction(serve):
    served = serve("chat", Reply("A summary.", delay=0.2), keep_alive=0.02)
    options = {"text": {"format": {"type": "json_object"}}, "tool_choice": "required"}
    input = [*HISTORY, TRIGGER]
    events = [
        *served.sdk.responses.create(
            model="m", input=input, stream=True, tools=[WEATHER], **options
        )
    ]
    assert sum(event.type == "response.in_progress" for event in events) > 1
    assert [e.item.type for e in events if e.type.endswith("item.done")] == ["compaction"]
    sent = served.backend.requests[0].json()
    assert sent["tool_choice"] == "none" and "response_format" not in sent


def test_the_route_passes_a_backends_own_compaction_on_with_the_users_messages(serve):
    served = serve("responses", COMPACTS, SUMMARY)
    compacted = items_of(served.sdk.responses.compact(model="m", input=HISTORY))
    ask(served.sdk, [*compacted, user("Sure?")])
    asked, continued = (request.json()["input"] for request in served.backend.requests)
    assert asked == [*HISTORY, TRIGGER] and compacted[-1]["id"] == OWN["id"]
    assert [item.get("role") for item in continued] == ["user", None, "user"]
    assert "When do we launch?" in str(continued[0]) and "svir" not in str(continued)
    assert continued[1]["encrypted_content"] == "sealed"


def test_a_responses_backends_own_compaction_is_passed_on(serve):
    served = serve("responses", COMPACTS, SUMMARY)
    response = ask(served.sdk, [*HISTORY, TRIGGER])
    ask(served.sdk, [*items_of(response), user("Sure?")])
    asked, continued = (request.json()["input"] for request in served.backend.requests)
    assert asked == [*HISTORY, TRIGGER] and continued == [OWN, user("Sure?")]
    with pytest.raises(openai.BadRequestError):
        ask(serve("chat", SUMMARY).sdk, [OWN, user("Sure?")])


def test_a_responses_backend_that_ignores_the_trigger_is_asked_for_a_summary(serve):
    served = serve("responses", Reply("Just an answer."), SUMMARY)
    ask(served.sdk, items_of(ask(served.sdk, [*HISTORY, TRIGGER])))
    assert b"We launch on Tuesday." in served.backend.requests[2].body


@pytest.mark.parametrize(
    "reply",
    [
        Reply("We launch on", finish="length"),
        Reply("I cannot.", finish="content_filter"),
        Reply("We launch on Tuesday.", cut_after=2),
        Reply(" ", reasoning="Nothing to say."),
        CALLS_A_TOOL,
    ],
)
def test_a_summary_that_is_not_whole_is_an_error(serve, reply):
    sdk = serve("chat", reply).sdk
    with pytest.raises(openai.APIStatusError):
        sdk.responses.compact(model="m", input=HISTORY)
    with pytest.raises(openai.APIStatusError):
        ask(sdk, [*HISTORY, TRIGGER], stream=True)


def test_a_damaged_compaction_is_refused(serve):
    sdk = serve("chat", SUMMARY).sdk
    [item] = items_of(sdk.responses.compact(model="m", input=HISTORY))
    item["encrypted_content"] = item["encrypted_content"][:-8]
    with pytest.raises(openai.BadRequestError) as raised:
        ask(sdk, [item, user("Sure?")])
    assert raised.value.param == "input[0].encrypted_content"
