"""A server that sends status 200, and then refuses the request in its first event."""

import json

import anyio
import pytest

from svir_adapters.layers import Timeout
from svir_adapters.testing import Reply
from svir_core import Error

from .servers import HI, USER, Backend, dropped, roles_of

pytestmark = pytest.mark.anyio

TWICE = HI.user("Hello?")
ALTERNATE = (
    'Error rendering prompt with jinja template: "Conversation roles must alternate'
    ' user/assistant/user/assistant/...". This is usually an issue with the prompt template.'
)


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def in_stream(message, before=b"", **fields):
    return Reply(body=before + event({"error": {"message": message, **fields}}))


def unless_merged(refusal, answer=None):
    return lambda body: refusal if roles_of(body) == ["user", "user"] else answer


@pytest.mark.parametrize(
    "refusal",
    [
        in_stream(ALTERNATE),
        in_stream(ALTERNATE, code=500, type="server_error"),
        in_stream(ALTERNATE, before=event({"choices": [{"delta": {"role": "assistant"}}]})),
        Reply(body=json.dumps({"error": ALTERNATE}).encode()),
    ],
    ids=["bare", "with a code", "after an empty event", "as JSON"],
)
async def test_a_refusal_under_status_200_is_adjusted_and_remembered(refusal):
    backend = Backend(judge=unless_merged(refusal))
    async with backend.client.stream(TWICE) as stream:
        answer = await stream.completion()
    assert (answer.text, len(backend.sent)) == ("Fine.", 2)
    assert answer.adjustments == stream.adjustments == ("role_order",)
    assert (await backend.ask(TWICE)).adjustments == ("role_order",)
    assert len(backend.sent) == 1


async def test_a_gateways_caller_never_sees_a_refusal_in_the_stream_that_was_adjusted():
    backend = Backend(judge=unless_merged(in_stream(ALTERNATE)))
    streamed = await backend.serve(messages=[USER, USER], stream=True)
    assert "Fine." in streamed.text and "error" not in streamed.text
    assert dropped(await backend.serve(messages=[USER, USER])) == {"role_order"}


async def test_a_limit_that_is_named_in_the_stream_is_used():
    refusal = in_stream("max_tokens must be at most 4096", code=400)
    backend = Backend(judge=lambda body: body["max_tokens"] > 4096 and refusal)
    await backend.ask(HI)
    assert backend.values("max_tokens") == [8000, 4096]


@pytest.mark.parametrize(
    ("reply", "adapt"),
    [
        (in_stream(ALTERNATE, before=event({"choices": [{"delta": {"content": "So"}}]})), True),
        (in_stream("The model has crashed."), "all"),
        (in_stream(ALTERNATE), False),
    ],
    ids=["after a token", "no cause", "adapt is off"],
)
async def test_other_errors_in_a_stream_are_raised_at_once(reply, adapt):
    backend = Backend(judge=lambda body: reply, adapt=adapt)
    assert (await backend.fail(TWICE)).kind == "server"
    assert len(backend.sent) == 1


async def test_an_adjustment_that_did_not_help_in_the_stream_is_not_remembered():
    backend = Backend(judge=lambda body: in_stream(ALTERNATE))
    for _ in range(2):
        assert (await backend.fail(TWICE)).server_message == ALTERNATE
        assert [*map(roles_of, backend.sent)] == [["user", "user"], ["user"]]


async def test_the_error_of_the_second_attempt_is_raised():
    backend = Backend(judge=unless_merged(in_stream(ALTERNATE), Reply("Busy.", status=503)))
    error = await backend.fail(TWICE)
    assert (error.kind, error.unsent) == ("unavailable", False)


@pytest.mark.parametrize("timeout", [Timeout.first_token, Timeout.total, Timeout.idle])
@pytest.mark.parametrize("slow", [Reply("Late.", delay=60), Reply("Late.", stall_after=0)])
async def test_a_deadline_covers_the_second_attempt(timeout, slow):
    backend = Backend(judge=unless_merged(in_stream(ALTERNATE), slow), layers=[timeout(0.1)])
    with anyio.fail_after(20):
        assert (await backend.fail(TWICE)).kind == "timeout"


async def test_closing_the_client_ends_the_second_attempt():
    backend = Backend(judge=unless_merged(in_stream(ALTERNATE), Reply("Late.", delay=60)))

    async def close_once_sent():
        while len(backend.sent) < 2:
            await anyio.sleep(0.01)
        await backend.client.aclose()

    with anyio.fail_after(20):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(close_once_sent)
            with pytest.raises(Error):
                await backend.ask(TWICE)
