"""`adapt`: a refused field is adjusted, alone, and remembered."""

import json

import pytest

from svir_adapters import Client
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Error, Message, Reasoning, Request, ToolCall, ToolResult

pytestmark = pytest.mark.anyio

HISTORY = [
    Message("assistant", [Reasoning("r", "reasoning_content"), ToolCall("c", "f", "{}")]),
    Message("tool", [ToolResult("c", "done")]),
]
REQUEST = Request("m", HISTORY, max_tokens=9, reasoning_effort="low", temperature=1)
REFUSALS = {
    b'"stream_options"': "Unrecognized request argument supplied: stream_options",
    b'"reasoning_effort"': "reasoning_effort is not supported for non-reasoning models",
    b'"reasoning_content"': "'messages.0': property 'reasoning_content' is unsupported",
    b'"content":""': "messages: text content blocks must be non-empty",
    b'"max_tokens"': "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
}


def refusing(refusals):
    def reply(request):
        found = [message for field, message in refusals.items() if field in request.body]
        return Reply(found[0], status=400) if found else Reply("Fine.")

    return reply


@pytest.mark.parametrize("field", REFUSALS)
async def test_only_the_refused_field_is_adjusted_and_remembered(mock, caplog, field):
    server = mock(refusing({field: REFUSALS[field]}))
    async with Client(server.url) as client:
        for request in REQUEST, REQUEST, REQUEST.replace(model="other"):
            assert (await client.complete(request)).text == "Fine."
    missing = [[f for f in REFUSALS if f not in request.body] for request in server.requests]
    assert missing == [[], [field], [field], [], [field]]
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


async def test_one_refused_effort_does_not_drop_the_others(mock):
    server = mock(refusing({b'"minimal"': "reasoning_effort must be low, medium or high"}))
    async with Client(server.url) as client:
        for effort in "minimal", "high", "minimal":
            await client.complete(REQUEST.replace(reasoning_effort=effort))
    efforts = [request.json().get("reasoning_effort") for request in server.requests]
    assert efforts == ["minimal", "low", "high", "low"]


async def test_several_refused_fields_are_adjusted_in_turn(mock):
    server = mock(refusing(REFUSALS))
    async with Client(server.url) as client:
        await client.complete(REQUEST)
    assert len(server.requests) == 6
    assert server.requests[-1].json()["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Unknown parameter.", "param": "reasoning_effort"}},
        {
            "detail": [
                {"loc": ["body", "reasoning_effort"], "msg": "Extra inputs are not permitted"}
            ]
        },
    ],
)
async def test_an_error_may_name_the_refused_field_outside_its_message(mock, body):
    server = mock(Reply(status=422, body=json.dumps(body).encode()), Reply())
    async with Client(server.url) as client:
        await client.complete(REQUEST)
    first, second = (request.json().keys() for request in server.requests)
    assert first - second == {"reasoning_effort"}


@pytest.mark.parametrize(
    ("first", "options", "tries"),
    [
        (Reply("Bad request", status=400), {}, 2),
        (Reply("Bad request", status=400), {"lean": True}, 1),
        (Reply("Bad request", status=400), {"adapt": False}, 1),
        (Reply("temperature is too high", status=400), {}, 1),
        (Reply("max_tokens is too large", status=400), {}, 1),
        (Reply("The prompt is too long", status=400), {}, 1),
        (Reply("stream_options", status=500), {}, 1),
    ],
)
async def test_if_no_try_works_the_first_error_is_raised(mock, caplog, first, options, tries):
    server = mock(first, Reply("Also bad", status=400))
    async with Client(server.url, **options) as client:
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
        assert (caught.value.server_message, len(server.requests)) == (first.text, tries)
        with pytest.raises(Error):
            await client.complete(REQUEST)
    assert server.requests[tries].body == server.requests[0].body
    assert not caplog.records


@pytest.mark.parametrize(("status", "tries"), [(400, 2), (422, 2), (405, 1), (413, 1)])
async def test_only_a_refusal_of_the_body_is_adjusted(status, tries):
    transport = ScriptedTransport(Reply("stream_options is unknown", status=status))
    async with Client("http://models.test", transport=transport) as client:
        with pytest.raises(Error, match="invalid_request"):
            await client.complete(REQUEST)
    assert len(transport.requests) == tries


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_oldest_of_too_many_adjustments_is_forgotten(anyio_backend, caplog):
    async def count_tries(model):
        transport.requests.clear()
        await client.complete(Request(f"model-{model}"))
        return len(transport.requests)

    caplog.set_level("ERROR", "svir")
    transport = ScriptedTransport(refusing({b'"stream_options"': "stream_options is unknown"}))
    async with Client("http://models.test", transport=transport) as client:
        assert [await count_tries(model) for model in range(4097)] == [2] * 4097
        assert [await count_tries(model) for model in (1, 0)] == [1, 2]
