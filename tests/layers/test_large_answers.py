"""The largest ordinary answers pass a gateway, a client and a `Cache` with default settings."""

import random

import pytest

from svir_adapters import Client, EventStream
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Cache
from svir_core import Completion, FinishReason, Image, Request, Text, TokenLogprob, Usage

from ..server.hosting import Host
from .calls import is_hit, scripted

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(300)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def fetch_and_read_from_cache(answer, request, protocol, path):
    async def server(request, call_next):
        return EventStream.of(answer)

    with Host() as host:
        url = host.mount(Gateway(scripted(server, protocol=protocol)))
        async with Client(f"{url}/v1", protocol=protocol, layers=[Cache(path)]) as client:
            first, second = await client.complete(request), await client.complete(request)
    assert is_hit(second) and second == first
    return second


@pytest.mark.parametrize("tokens", [150, pytest.param(8000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("protocol", ["chat", "responses", "gemini"])
async def test_a_long_answer_with_20_logprobs_for_each_token(protocol, tokens, tmp_path):
    other = TokenLogprob(" another", -1.23456789, b" another", ())
    logprobs = [TokenLogprob(" word", -0.123456789, b" word", [other] * 20)] * tokens
    parts = [Text(" word" * tokens)]
    answer = Completion(FinishReason.STOP, parts, usage=Usage(1, tokens), logprobs=logprobs)
    request = Request("m", logprobs=20).user("Hi")
    got = await fetch_and_read_from_cache(answer, request, protocol, tmp_path / "cache.db")
    assert [len(token.top) for token in got.logprobs] == [20] * tokens


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["chat", "responses", "gemini"])
async def test_a_generated_image_of_25_mb(protocol, tmp_path):
    data = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(25_000_000)
    image = Image.from_bytes(data, media_type="image/png")
    answer = Completion(FinishReason.STOP, [image], usage=Usage(1, 1))
    request = Request("m").user("Draw in 4K.")
    got = await fetch_and_read_from_cache(answer, request, protocol, tmp_path / "cache.db")
    is_same = [found.data for found in got.images] == [image.data]  # too large for a diff
    assert is_same
