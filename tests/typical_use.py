"""Typical use, which `nox -s types` holds to strict mypy and pyright. It is never run."""

from typing import assert_type

from pydantic import BaseModel

from svir_adapters import Client, EventStream, SyncClient, Transport, encode_files, stream_body
from svir_adapters.aiohttp import AiohttpTransport
from svir_adapters.h11_trio import H11TrioTransport
from svir_adapters.httpx import HttpxTransport
from svir_adapters.layers import Call, Concurrency, Fallback, OpenTelemetry, Retry, Timeout
from svir_adapters.testing import MockServer, Reply, ScriptedTransport
from svir_adapters.typed import Tools, parse, schema_of
from svir_core import (
    Completed,
    Completion,
    Decoder,
    Encoder,
    Endpoint,
    Error,
    ErrorKind,
    Event,
    Image,
    Message,
    Request,
    TextDelta,
    anthropic_messages,
)

URL = "http://localhost:8080/v1"
transports: list[Transport] = [
    AiohttpTransport(),
    HttpxTransport(),
    H11TrioTransport(),
    ScriptedTransport(Reply("Hi"), lambda received: Reply(received.method)),
]


class City(BaseModel):
    name: str


def weather(city: str) -> str:
    return f"Rain in {city}."


async def tag(request: Request, call_next: Call) -> EventStream:
    stream = await call_next(request.replace(headers={"x-team": "search"}))
    request.replace(max_token=5)  # type: ignore[call-arg]
    return stream.inspect(print).on_close(print).idle_timeout(5)


def codec(pieces: list[bytes]) -> None:
    body = Encoder(include_usage=True).encode(Request("m", [Message("user", ["Hi"])]))
    headers = Endpoint(URL, protocol=anthropic_messages.PROTOCOL).headers(body)
    assert_type((len(body), bytes(body), headers), tuple[int, bytes, dict[str, str]])
    for event in Decoder.strict().decode(pieces):
        match event:
            case TextDelta(text):
                assert_type(text, str)
            case Completed(completion):
                assert_type(Completion.from_dict(completion.to_dict()), Completion)
            case _:
                pass


async def chat(spare: Client) -> None:
    tools = Tools(weather)
    request = Request("m", tools=tools, tool_choice="auto", response_format=schema_of(City))
    request = request.user("Where is this?", Image.from_path("a.png", detail="low"))
    layers = [
        Concurrency(8),
        Fallback(spare),
        Retry.transient(3),
        Timeout.total(9),
        OpenTelemetry(),
    ]
    async with Client.openai(URL, api_key=lambda: "key", layers=[tag, *layers]) as client:
        assert_type(client, Client)
        try:
            answer = await client.complete(request)
        except Error as error:
            if error.kind is ErrorKind.TIMEOUT and error.partial:
                assert_type(error.partial.text, str)
            raise
        assert_type(parse(answer, City), City)
        request = request.assistant(answer).tool_results(await tools.run(answer.calls))
        async with client.stream(request) as stream:
            async for event in stream:
                assert_type(event, Event)
        async for data in await client.send(request):
            assert_type(data, bytes)
    async for block in stream_body(await encode_files(Encoder(), request)):
        assert_type(block, bytes)


def blocking() -> None:
    with MockServer(Reply("Hi")) as server, SyncClient.anthropic(server.url) as client:
        assert_type(client.list_models()[0].id, str)
        with client.stream(Request("m", max_tokens=9).user("Hi")) as stream:
            assert_type(next(stream), Event)
