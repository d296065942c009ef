"""All layers in random orders, against random faults and cancellations. Each seed is one storm."""

import asyncio
import json
import logging
import random
import re
from collections import Counter
from contextlib import AsyncExitStack, suppress
from itertools import count

import anyio
import pytest
import trio
import trio.testing
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from svir_adapters import Client, EventStream
from svir_adapters.layers import (
    Cache,
    Concurrency,
    Fallback,
    OpenTelemetry,
    RateLimit,
    Retry,
    Rewrite,
    Timeout,
    Trace,
)
from svir_adapters.testing import MockServer, Reply, ScriptedTransport
from svir_core import Completed, Completion, Error, PartCompleted, Request, TextDelta, ToolCall

from ..recordings import PROTOCOLS
from ..sockets import eventually, sockets_to
from ..stacks import SETUPS
from ..wire import sse
from .calls import HI

UNTILS = "response", "first_token", "end"
CALL = ToolCall("a", "f", '{"city": "Oslo"}')


class Storm(SpanProcessor):
    """`tick` is the unit of every wait, in seconds."""

    def __init__(self, seed, tick, store):
        self.rng, self.tick, self.store = random.Random(seed), tick, store
        self.server_rng, self.tries = random.Random(seed), count()
        self.right_answers = {}  # each text that a healthy try has sent, and its prompt
        self.open = Counter()  # what has begun and not ended
        self.endings = []  # for each stream between two layers, how often it has ended
        self.outcomes = Counter()
        self.slots, self.most_requests = self.rng.randint(1, 4), self.rng.randint(3, 20)
        self.concurrency = Concurrency(self.slots)
        self.limit = RateLimit(requests=self.most_requests, tokens=2000, per=5 * tick)
        self.cache = Cache(store)

    def reply(self, received):
        """Every word names its try, so that a mixture of two is seen."""
        rng, word = self.server_rng, f"try{next(self.tries)}"
        text = " ".join([word] * 4)
        times = {"delay": rng.choice([0, self.tick]), "pace": rng.choice([0, self.tick / 4])}
        if rng.random() < 0.55:
            self.right_answers[text] = re.search(r"prompt \d", received.body.decode())[0]
            return Reply(text, calls=[CALL], **times)
        return rng.choice(
            [
                Reply(status=rng.choice([400, 503]), **times),
                Reply(status=429, headers={"retry-after": str(self.tick)}),
                Reply(body=sse({"type": "error", "error": {"type": "overloaded_error"}}), **times),
                Reply(body=b"data: {\n\n"),
                Reply(delay=1000 * self.tick),
                Reply(text, calls=[CALL], cut_after=rng.randrange(6), **times),
                Reply(text, calls=[CALL], stall_after=rng.randrange(6), **times),
            ]
        )

    def on_start(self, span, parent_context=None):
        self.open["span"] += 1

    def on_end(self, span):
        self.open["span"] -= 1

    async def watch(self, request, call_next):
        def see(item):
            ends["last item"] += isinstance(item, Completed | Error)

        stream = await call_next(request)
        self.endings.append(ends := Counter())
        return stream.inspect(see).on_close(lambda: ends.update(["close"]))

    async def refuse(self, request, call_next):
        if self.rng.random() < 0.1:
            raise Error("transport", "refused", unsent=True)
        return await call_next(request)

    def layers(self, *more):
        rng, provider = self.rng, TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self)
        kinds = Timeout.first_token, Timeout.idle, Timeout.stall, Timeout.total
        layers = [
            *(self.cache, self.concurrency, self.limit, Trace(), OpenTelemetry(provider)),
            Retry.connect(1, backoff=self.tick),
            Retry.transient(2, backoff=self.tick, until=rng.choice(UNTILS)),
            *(timeout(rng.uniform(2, 30) * self.tick) for timeout in kinds),
            *(pass_through, remake, self.refuse, self.watch, self.watch, self.watch),
        ]
        layers = [*rng.sample(layers, rng.choice([len(layers), rng.randrange(len(layers))])), *more]
        rng.shuffle(layers)
        deadlocking = [self.concurrency, remake, *more]  # as the docstring of Concurrency warns
        if more and [layer for layer in layers if layer in deadlocking] == deadlocking:
            layers.remove(remake)
        return layers

    async def blow(self, make_client):
        def client_with(*more):
            protocol = self.rng.choice(list(PROTOCOLS.values()))
            layers = self.layers(*more)
            return make_client(protocol=protocol, layers=layers, idle_timeout=15 * self.tick)

        tasks_before = len(anyio.get_running_tasks())
        async with client_with() as other:
            fallback = Fallback(getattr(other, "inner", other), until=self.rng.choice(UNTILS))
            async with client_with(fallback) as client:
                async with anyio.create_task_group() as tasks:
                    for _ in range(12):
                        tasks.start_soon(self.call, client, random.Random(self.rng.random()))
                assert self.outcomes.total() == 12
                await self.check_that_nothing_is_held()
        await eventually(lambda: len(anyio.get_running_tasks()) <= tasks_before)

    async def call(self, client, rng):
        await anyio.sleep(rng.choice([0, rng.uniform(0, 20) * self.tick]))
        patience = rng.choice([0, rng.uniform(0, 8), rng.randrange(8), *[10**6] * 4]) * self.tick
        if not isinstance(client, Client):  # nothing cancels a thread
            patience = 10**6 * self.tick
        asking, outcome = self.ask(client, f"prompt {rng.randrange(6)}", rng), "cancelled"
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError and rng.random() < 0.5:
            with suppress(TimeoutError):  # asyncio's own way, which no shield of anyio stops
                async with asyncio.timeout(patience):
                    outcome = await asking
        else:
            with anyio.move_on_after(patience):
                outcome = await asking
        assert outcome != "cancelled" or patience < 10**6 * self.tick, "a call hung"
        self.outcomes[outcome] += 1

    async def ask(self, client, prompt, rng):
        request, seen = Request("m", max_tokens=rng.choice([50, 3000])).user(prompt), ""
        parts = {"parts": True} if isinstance(client, Client) and rng.random() < 0.5 else {}
        try:
            if rng.random() < 0.4:
                answer = await client.complete(request)
            else:
                async with client.stream(request, **parts) as stream:
                    async for event in stream:
                        assert parts or not isinstance(event, PartCompleted)
                        seen += event.text if isinstance(event, TextDelta) else ""
                        assert len(set(seen.split())) <= 1
                        if rng.random() < 0.05:
                            return "left"
                        await anyio.sleep(rng.choice([0, 0, self.tick]))
                answer = event.completion
                assert answer.text == seen
        except Error as error:
            assert error.kind != "config", error
            assert not (error.unsent and seen)
            return "failed"
        assert self.right_answers[answer.text] == prompt
        assert [(call.name, call.json()) for call in answer.calls] == [(CALL.name, CALL.json())]
        return "answered"

    async def check_that_nothing_is_held(self):
        async def answer(request):
            return EventStream.of(Completion("stop", []))

        assert all(ends["close"] == 1 and ends["last item"] <= 1 for ends in self.endings)
        assert not any(self.open.values()), self.open
        await anyio.sleep(5 * self.tick)
        with anyio.fail_after(1 if self.tick >= 1 else 10):  # less than a virtual window
            async with AsyncExitStack() as streams:
                for layer, room in (self.concurrency, self.slots), (self.limit, self.most_requests):
                    for _ in range(room):
                        await streams.enter_async_context(await layer(HI, answer))
        for text in self.store.values() if isinstance(self.store, dict) else ():
            assert Completion.from_dict(json.loads(text)).text in self.right_answers


pass_through = Rewrite(lambda events: (event async for event in events))


async def remake(request, call_next):
    """It calls on only when its stream is read."""

    async def events():
        async with await call_next(request) as stream:
            async for event in stream:
                yield event

    return EventStream.of(events())


class CountingTransport(ScriptedTransport):
    def __init__(self, storm):
        super().__init__(storm.reply)
        self.open = storm.open

    async def send(self, request):
        async def close():
            self.open[response] = 0

        response = await super().send(request)
        self.open[response], response.aclose = 1, close
        return response


def check_the_log(caplog):
    messages = Counter(record.getMessage() for record in caplog.records if record.name == "svir")
    ends = "answer complete", "answer failed", "request failed", "answer abandoned"
    assert messages["request"] == sum(messages[end] for end in ends)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    caplog.clear()


def seeds(quick, slow):
    return pytest.mark.parametrize(
        "seeds",
        [range(quick), pytest.param(range(quick, slow), marks=pytest.mark.slow)],
        ids=["quick", "slow"],
    )


@pytest.mark.timeout(600)
@seeds(25, 600)
def test_layers_work_in_any_order_on_a_virtual_clock(seeds, caplog, monkeypatch):
    # So that a seed repeats its storm. It is the switch that trio has for Hypothesis.
    monkeypatch.setattr("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True)
    caplog.set_level(logging.DEBUG, "svir")
    outcomes = Counter()
    for seed in seeds:
        storm = Storm(seed, 1, {})

        def make_client(storm=storm, **options):
            return Client("http://models.test", transport=CountingTransport(storm), **options)

        print("seed", seed)
        random.seed(seed)  # for the jitter of Retry
        trio._core._run._r.seed(seed)
        trio.run(storm.blow, make_client, clock=trio.testing.MockClock(autojump_threshold=0))
        check_the_log(caplog)
        outcomes += storm.outcomes
    assert outcomes.keys() == {"answered", "failed", "cancelled", "left"}


@pytest.mark.timeout(600)
@seeds(2, 25)
def test_layers_work_in_any_order_over_sockets(setup, seeds, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "svir")
    for seed in seeds:
        seed = seed * len(SETUPS) + SETUPS.index(setup)
        storm = Storm(seed, 0.01, tmp_path / f"{seed}.db")
        print("seed", seed)
        with MockServer(storm.reply) as server:

            async def blow(storm=storm, server=server):
                await storm.blow(lambda **options: setup.client(server.url, **options))
                port = int(server.url.split(":")[2].removesuffix("/v1"))
                await eventually(lambda: not sockets_to(port) and not server.in_flight)

            anyio.run(blow, backend=setup.backend)
        check_the_log(caplog)
