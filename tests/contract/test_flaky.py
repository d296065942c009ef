"""A batch gets every answer from a server that fails one try in five, in every way."""

import json
import random

import anyio
import pytest

from svir_adapters.layers import Retry, Timeout
from svir_core import Request, TextDelta

from ..sockets import LAST_CHUNK, STREAM_HEAD, framed, response
from ..wire import chat, chunk, sse, text

pytestmark = pytest.mark.anyio

WRONG = framed(sse(text("wrong")))
HALF_A_CALL = {"index": 0, "id": "wrong", "function": {"name": "wrong", "arguments": '{"a'}}
FAULTS = {
    "a failing status": lambda peer: peer.send(response(503, connection="close")),
    "a reset": lambda peer: (peer.send(STREAM_HEAD), peer.reset()),
    "an error event": lambda peer: peer.send(
        STREAM_HEAD, WRONG, framed(sse({"error": {"type": "overloaded_error"}}))
    ),
    "silence": lambda peer: (peer.send(STREAM_HEAD), peer.wait_for_close()),
    "a cut in the text": lambda peer: peer.send(STREAM_HEAD, WRONG),
    "a cut in a call": lambda peer: peer.send(
        STREAM_HEAD, framed(sse(chunk(tool_calls=[HALF_A_CALL])))
    ),
}


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.slow)])
async def test_no_prompt_is_lost_and_no_failed_try_is_seen(setup, serve, count):
    def handler(peer):
        while True:
            prompt = json.loads(peer.request())["model"]
            tries[prompt] += 1
            dice = random.Random(f"{prompt} {tries[prompt]}")
            if dice.random() < 0.2:
                faults.append(name := dice.choice(list(FAULTS)))
                return FAULTS[name](peer)
            peer.send(STREAM_HEAD, framed(chat(text("for "), text(prompt))), LAST_CHUNK)

    async def work():
        for prompt in prompts:
            async with client.stream(Request(prompt)) as stream:
                *deltas, last = [event async for event in stream]
            assert deltas == [TextDelta("for "), TextDelta(prompt)]
            answers[prompt] = last.completion.text

    tries = dict.fromkeys(map(str, range(count)), 0)
    prompts, faults, answers = iter(tries), [], {}
    layers = [Retry.transient(20, backoff=0, until="end"), Timeout.first_token(0.5)]
    async with (
        setup.client(serve(handler).url, layers=layers) as client,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(10):
            tasks.start_soon(work)
    assert answers == {prompt: f"for {prompt}" for prompt in tries}
    assert set(faults) == set(FAULTS)
