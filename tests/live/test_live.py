"""Real llama.cpp and Ollama, on every stack and protocol: `nox -s live`."""

import json
import os

import pytest

from svir_adapters.cli import main
from svir_adapters.layers import Retry, Timeout, Trace
from svir_core import Error, Message, Request, Schema, TextFile, Tool, ToolCall, ToolResult

from ..recordings import PROTOCOLS

pytestmark = [pytest.mark.live, pytest.mark.anyio]

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Zürich"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = Tool("get_weather", "Weather in a city", CITY)


@pytest.fixture
def anyio_backend(setup):
    return setup.backend


@pytest.fixture(params=["llama", "ollama"])
def url(request):
    return os.environ[f"SVIR_{request.param.upper()}_URL"]


SPOKEN = ["chat", "messages", "responses"]  # neither server speaks Gemini's


@pytest.fixture(params=SPOKEN)
async def client(request, setup, url):
    layers = [Retry.connect(1), Timeout.first_token(90), Trace()]
    async with setup.client(url, protocol=PROTOCOLS[request.param], layers=layers) as client:
        yield client


def base(max_tokens):
    return Request(os.environ["SVIR_MODEL"], max_tokens=max_tokens, temperature=0)


async def test_a_real_server_streams_an_answer_until_its_token_limit(client):
    async with client.stream(base(8).user("What is the capital of France?")) as stream:
        *deltas, last = [event async for event in stream]
    answer = last.completion
    assert "Paris" in answer.text and answer.text == "".join(delta.text for delta in deltas)
    assert (answer.finish, answer.usage.output) == ("length", 8)
    assert answer.usage.input > 8 and len(deltas) > 4


async def test_a_real_server_calls_a_tool_and_accepts_its_result(client):
    """A model this small cannot be told to call a tool, so the history shows it how."""
    request = base(90).replace(tools=[WEATHER])
    for city in "Rome", "Oslo":
        call = ToolCall(f"call_{city}", WEATHER.name, json.dumps({"city": city}))
        asked = request.user(f"What is the weather in {city}?")
        request = asked.replace(messages=[*asked.messages, Message("assistant", [call])])
    request = request.user("What is the weather in Paris?")
    answer = await client.complete(request)
    assert answer.finish == "tool_calls"
    assert (answer.calls[0].name, answer.calls[0].json()) == ("get_weather", {"city": "Paris"})

    results = [ToolResult(call.id, "Sunny, 21 degrees. " * 5) for call in answer.calls]
    reply = await client.complete(
        request.assistant(answer).tool_results(results).replace(max_tokens=4)
    )
    assert reply.usage.input > answer.usage.input + answer.usage.output + 20


async def test_a_real_server_accepts_a_history_from_every_protocol(setup, url):
    notes = TextFile.from_bytes(b"Rome is warm.", name="notes.txt")
    request = base(4).replace(system="Be brief.").user("Hi", notes).assistant("Hello.")
    read = 0
    for protocol in [PROTOCOLS[name] for name in SPOKEN] * 2:
        async with setup.client(url, protocol=protocol) as client:
            answer = await client.complete(request := request.user("Name a city."))
        assert answer.text and answer.usage.input > read
        request, read = request.assistant(answer), answer.usage.input


async def test_a_real_server_follows_a_schema_and_lists_its_models(setup, url):
    request = base(40).replace(response_format=Schema("city", CITY, strict=True))
    async with setup.client(url) as client:
        answer = await client.complete(request.user("Name a city."))
        models = await client.list_models()
    assert answer.json()["city"] in ("Paris", "Zürich")
    assert request.model in [model.id.removesuffix(":latest") for model in models]


@pytest.mark.parametrize("url", ["llama"], indirect=True)
async def test_a_real_servers_context_overflow_is_recognized(client):
    with pytest.raises(Error, match="context_overflow"):
        await client.complete(base(8).user("word " * 2000))


@pytest.mark.parametrize("url", ["llama"], indirect=True)
async def test_a_real_server_answers_back_to_back_requests(setup, url):
    """llama.cpp announces keep-alive, and then closes the connection."""
    async with setup.client(url) as client:
        for _ in range(200):
            assert (await client.complete(base(1).user("Hi"))).usage.output == 1


def test_the_check_command_passes_text_and_usage_on_a_real_server(url, capsys):
    main(["check", "--json", "--url", url])
    passed = {row["name"] for row in json.loads(capsys.readouterr().out) if row["ok"]}
    assert {"text", "usage"} <= passed
