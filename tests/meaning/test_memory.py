"""What is remembered applies only to requests that would meet the same refusal, and is bounded."""

import gc
import json
import tracemalloc

import pytest

from svir_adapters import Client
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Request

from .servers import HI, USER, Backend, dropped

pytestmark = pytest.mark.anyio

EARLIER = {"role": "assistant", "content": "Yes.", "reasoning_content": "My plan."}
GOOD = {
    "max_tokens": 8000,
    "reasoning_effort": "high",
    "user": "bob",
    "messages": [USER, EARLIER, USER],
}
MISTAKES = [
    {"stream_options": {"continuous_usage_stats": True}},
    {"messages": [USER, {"role": "assistant", "content": "Yes.", "reasoning_details": "x"}, USER]},
    {"max_tokens": 16},
    {"user": "x" * 100},
    {"user": "stream_options" * 10},
    {"temperature": 5},
]


def picky(body):
    """Refuse only what is in `MISTAKES`."""
    for key in body.get("stream_options", {}).keys() - {"include_usage"}:
        return f"Unknown parameter: 'stream_options.{key}'."
    for n, message in enumerate(body["messages"]):
        if not isinstance(message.get("reasoning_details", []), list):
            return f"Invalid type for 'messages[{n}].reasoning_details': expected an array."
    if body.get("reasoning_effort") and body.get("max_tokens", 9999) < 1024:
        return "max_tokens must be greater than the budget of this reasoning_effort."
    if len(body.get("user", "")) > 64:
        return f"Invalid 'user': {body['user']} is too long."
    return body.get("temperature", 0) > 2 and "Invalid 'temperature'. Expected a value <= 2."


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: json.dumps(mistake)[:40])
async def test_one_callers_mistake_does_not_change_anothers_request(mistake):
    backend = Backend("chat", picky)
    await backend.serve(**GOOD)
    before = [*backend.sent]
    assert dropped(await backend.serve(**GOOD | mistake))
    assert not dropped(await backend.serve(**GOOD))
    assert backend.sent == before


async def test_a_program_does_not_get_what_its_gateway_gave_up():
    backend = Backend("chat", lambda body: "temperature" in body and "`temperature` is deprecated")
    assert dropped(await backend.serve(temperature=0, max_tokens=8000)) == {"temperature"}
    assert (await backend.fail(HI.replace(temperature=0))).kind == "invalid_request"


async def test_a_remembered_adjustment_is_named_only_where_it_changes_the_request():
    message = "cache_control: Extra inputs are not permitted"
    backend = Backend("messages", lambda body: "cache_control" in json.dumps(body) and message)
    for attempts in 2, 1:
        assert (await backend.ask(HI.replace(prompt_cache=True))).adjustments == ("prompt_cache",)
        assert len(backend.sent) == attempts
    assert (await backend.ask(HI)).adjustments == ()

    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    backend = Backend("chat", lambda body: "max_tokens" in body and message)
    assert dropped(await backend.serve(max_tokens=5)) == {"max_tokens_name"}
    assert not dropped(await backend.serve(max_completion_tokens=5))
    assert not dropped(await backend.serve())


async def test_a_limit_holds_only_for_requests_with_the_same_beta_headers():
    message = "max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens"
    replies = [message]
    backend = Backend("messages", lambda body: replies and replies.pop())
    await backend.ask(request := HI.replace(max_tokens=128000))
    await backend.ask(request.replace(headers={"anthropic-beta": "output-128k-2025-02-19"}))
    assert backend.values("max_tokens") == [128000]


async def test_long_names_of_models_are_not_kept(caplog):
    def reply(received):
        transport.requests.clear()
        is_refused = b"stream_options" in received.body
        return Reply("Unknown parameter: 'stream_options'.", status=400) if is_refused else Reply()

    async def memory_after(numbers):
        for n in numbers:
            answer = await client.complete(Request(f"{n}" + "m" * 100_000).user("Hi"))
            assert answer.adjustments == ("stream_options",)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    caplog.set_level("ERROR", "svir")
    transport = ScriptedTransport(reply)
    async with Client("http://models.test", transport=transport) as client:
        tracemalloc.start()
        try:
            before, after = await memory_after(range(3)), await memory_after(range(3, 23))
        finally:
            tracemalloc.stop()
    assert after - before < 500_000  # the names are 2 MB
