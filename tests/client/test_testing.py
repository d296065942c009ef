"""`MockServer` and `ScriptedTransport` say the same, and what the official SDKs understand."""

import json
import os

import anthropic
import openai
import pytest

from svir_adapters import SyncClient
from svir_adapters.testing import MockServer, Reply, ScriptedTransport
from svir_core import Error, Request, ToolCall

from ..recordings import PROTOCOLS

REQUEST = Request("m", max_tokens=99).user("Hi")
CALLS = [ToolCall("c1", "f", '{"city": "São Paulo"}'), ToolCall("c2", "g", "{}")]
ANSWER = Reply("Hello  there, 😀.\n", reasoning="Let me see.", calls=CALLS)
MESSAGES = [{"role": "user", "content": "Hi"}]


def outcome(url, protocol, transport=None):
    with SyncClient(
        url, protocol=protocol, transport=transport, mode="strict", idle_timeout=1
    ) as c:
        try:
            return c.complete(REQUEST).finish
        except Error as error:
            return error.kind


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=repr)
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (ANSWER, "tool_calls"),
        (Reply("a", finish="length", pace=0.01), "length"),
        (Reply("No.", finish="refusal"), "refusal"),
        (Reply("Who?", status=401), "authentication"),
        (Reply("a", cut_after=1), "truncated_stream"),
        (Reply("a", stall_after=1), "timeout"),
        (Reply(body=b"event: error\ndata: no\n\n"), "server"),
    ],
)
def test_mock_server_and_scripted_transport_give_the_same_outcome(mock, protocol, reply, expected):
    if reply.body and protocol.name == "ollama":
        reply = Reply(body=b'{"error": "no"}\n')
    server, transport = mock(reply), ScriptedTransport(reply)
    if (protocol.name, expected) == ("gemini", "refusal"):
        expected = "content_filter"  # it has one word for both
    assert outcome(server.url, protocol) == expected
    assert outcome("http://models.test", protocol, transport) == expected
    assert server.requests[0].body == transport.requests[0].body


def test_a_mistake_in_the_script_is_raised():
    with pytest.raises(ZeroDivisionError), MockServer(lambda request: 1 / 0) as server:
        assert outcome(server.url, PROTOCOLS["chat"]) == "transport"


def failing_assert(request):
    assert request.json()["model"] == "another", "the wrong model"


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (failing_assert, AssertionError),
        (lambda request: pytest.fail("the wrong model"), pytest.fail.Exception),
        (lambda request: os.stat("the wrong model"), FileNotFoundError),
    ],
)
def test_a_reply_functions_failure_shows_in_place_of_the_lost_connection(capsys, reply, raised):
    with (
        pytest.raises(raised, match="the wrong model") as caught,
        MockServer(reply) as server,
        SyncClient.openai(server.url) as client,
    ):
        client.complete(REQUEST)
    assert caught.value.__context__.kind == "transport"
    assert "the wrong model" in capsys.readouterr().err


def test_a_failed_assert_comes_out_of_a_scripted_transport():
    with pytest.raises(AssertionError, match="the wrong model"):
        outcome("http://models.test", PROTOCOLS["chat"], ScriptedTransport(failing_assert))


def test_a_failed_assert_does_not_swallow_ctrl_c():
    with pytest.raises(KeyboardInterrupt), MockServer(failing_assert) as server:
        outcome(server.url, PROTOCOLS["chat"])
        raise KeyboardInterrupt


def sdk_chat(url):
    sdk = openai.OpenAI(base_url=url, api_key="k")
    with sdk, sdk.chat.completions.stream(model="m", messages=MESSAGES) as stream:
        message = stream.get_final_completion().choices[0].message
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    return message.content, calls


def sdk_messages(url):
    sdk = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="k")
    with sdk, sdk.messages.stream(model="m", messages=MESSAGES, max_tokens=99) as stream:
        _, text, *calls = stream.get_final_message().content
    return text.text, [(call.id, call.name, call.input) for call in calls]


def sdk_responses(url):
    sdk = openai.OpenAI(base_url=url, api_key="k")
    with sdk, sdk.responses.stream(model="m", input=MESSAGES) as stream:
        response = stream.get_final_response()
    calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in response.output[2:]]
    return response.output_text, calls


@pytest.mark.parametrize(
    ("protocol", "sdk"),
    [("chat", sdk_chat), ("messages", sdk_messages), ("responses", sdk_responses)],
)
def test_the_official_sdks_read_the_mock_servers_responses(mock, protocol, sdk):
    server = mock(ANSWER)
    with SyncClient(server.url, protocol=PROTOCOLS[protocol]) as client:
        answer = client.complete(REQUEST)
    assert (answer.text, answer.reasoning) == (ANSWER.text, ANSWER.reasoning)
    assert sdk(server.url) == (answer.text, [(c.id, c.name, c.json()) for c in answer.calls])
    assert len(answer.calls) == 2
