"""Exactly when `RateLimit` lets calls start, on trio's virtual clock."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import pytest
import trio
import trio.testing

from svir_adapters.layers import RateLimit, Retry
from svir_adapters.testing import Reply
from svir_core import Document, Error, Image, Partial, Request, TextFile, Tool, ToolResult, Usage

from ..wire import chat, text
from .calls import HI, scripted

NO_USAGE = Reply(body=chat(text("a")))
UNSENT = Error("transport", "refused", unsent=True)


@dataclass
class Call:
    """A request with no messages reserves just its `tokens`."""

    tokens: int | None = 1
    reply: Reply | Error = NO_USAGE
    at: float = 0
    cancel_at: float = math.inf
    request: Request | None = None
    model: str = "m"


def run(limit, *calls, protocol="chat"):
    """Return when each call got past the limit, or None."""
    starts = [None] * len(calls)

    async def note(request, call_next):
        starts[number := int(request.headers["x-number"])] = trio.current_time()
        if isinstance(failure := calls[number].reply, Error):
            await trio.sleep(1)
            raise failure
        return await call_next(request)

    async def make(client, number, call):
        request = (call.request or HI.replace(messages=[])).replace(max_tokens=call.tokens)
        with trio.move_on_at(call.cancel_at):
            try:
                await client.complete(
                    request.replace(model=call.model, headers={"x-number": str(number)})
                )
            except Error as error:
                assert error.retryable or error.status == 401

    async def main():
        replies = [lambda received: calls[int(received.headers["x-number"])].reply]
        client = scripted(limit, note, replies=replies, protocol=protocol)
        async with client, trio.open_nursery() as tasks:
            for number, call in enumerate(calls):
                await trio.sleep_until(call.at)
                tasks.start_soon(make, client, number, call)
                await trio.testing.wait_all_tasks_blocked()

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return starts


def test_requests_are_limited_in_a_sliding_window():
    calls = [Call(at=at) for at in (0, 50, 55, 55, 55, 200)]
    assert run(RateLimit(requests=2), *calls) == [0, 50, 60, 110, 120, 200]


def test_a_small_call_does_not_pass_a_large_one():
    assert run(RateLimit(tokens=100, per=10), Call(60), Call(60), Call(1)) == [0, 10, 10]


def test_usage_below_the_reservation_lets_the_next_go_at_once():
    first = Call(100, Reply(usage=Usage(5, 5), delay=3))
    assert run(RateLimit(tokens=100), first, Call(90), Call(1)) == [0, 3, 60]


def test_usage_above_the_reservation_holds_the_next():
    first = Call(1, Reply(usage=Usage(90, 10)))
    assert run(RateLimit(tokens=100), first, Call(1, at=1)) == [0, 60]


def test_a_call_that_ends_after_its_window_frees_nothing():
    slow = Call(100, Reply(usage=Usage(1, 1), delay=70))
    assert run(RateLimit(tokens=100), slow, Call(100), Call(1)) == [0, 60, 120]


@pytest.mark.parametrize(
    "first",
    [
        Call(100),
        Call(100, Reply(status=503)),
        Call(100, Reply("a b", cut_after=2)),
        Call(100, Reply("a b", stall_after=2), cancel_at=5),
        Call(100, Reply(delay=9), cancel_at=5),
    ],
)
def test_a_call_without_usage_keeps_its_reservation(first):
    assert run(RateLimit(tokens=100), first, Call(1)) == [0, 60]


@pytest.mark.parametrize(("reserved", "reported"), [(1, 100), (100, 1)])
def test_the_usage_of_a_cut_answer_counts_where_it_is_more(reserved, reported):
    cut = Error("truncated_stream", "cut", partial=Partial(usage=Usage(reported, 0)))
    assert run(RateLimit(tokens=100), Call(reserved, cut), Call(1, at=2)) == [0, 60]


@pytest.mark.parametrize("limits", [{"requests": 1}, {"tokens": 100}])
def test_an_unsent_call_returns_its_reservation(limits):
    assert run(RateLimit(**limits), Call(100, UNSENT), Call(100), Call(100)) == [0, 1, 61]


def test_a_request_that_cannot_be_written_returns_its_reservation(tmp_path):
    async def main():
        async with scripted(RateLimit(requests=1), replies=[NO_USAGE]) as client:
            for request in (
                HI.user(Image.from_path(tmp_path / "no.png")),
                HI.replace(extra={"n": 2}),
            ):
                with pytest.raises(Error) as caught:
                    await client.complete(request)
                assert caught.value.unsent
            await client.complete(HI)
        return trio.current_time()

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == 0


def test_a_call_larger_than_the_budget_goes_alone():
    assert run(RateLimit(tokens=100), Call(1), Call(request=HI.user(BIG)), Call(1)) == [0, 60, 120]


def test_without_max_tokens_a_tenth_of_a_small_budget_is_reserved():
    assert run(RateLimit(tokens=100), *[Call(None)] * 11) == [0] * 10 + [60]


BIG = "word " * 1000


@pytest.mark.parametrize(
    "request_",
    [
        HI.user(BIG),
        HI.replace(system=BIG),
        HI.replace(tools=[Tool("f", "", {"description": BIG})]),
        HI.user(TextFile.from_bytes(BIG.encode(), name="a.txt")),
        HI.user(Image.from_url("https://images.test/a.png")),
        HI.tool_results([ToolResult("a", "", attachments=[Document.from_bytes(b"", name="a")])]),
    ],
)
def test_input_tokens_count_toward_the_reservation(request_):
    assert run(RateLimit(tokens=2500), *[Call(request=request_)] * 2) == [0, 60]
    assert run(RateLimit(tokens=4000), *[Call(request=request_)] * 2) == [0, 0]


@pytest.mark.anyio
async def test_a_file_is_reserved_by_its_size(tmp_path):
    (path := tmp_path / "a.txt").write_text(BIG)
    async with scripted(RateLimit(tokens=2500), replies=[NO_USAGE]) as client:
        with pytest.raises(Error, match=r"^attachment"):
            await client.complete(HI.user(TextFile.from_path(tmp_path / "missing.txt")))
        await client.complete(HI.user(TextFile.from_path(path)))
        with pytest.raises(TimeoutError), anyio.fail_after(0.1):
            await client.complete(HI.user(TextFile.from_path(path)))


@pytest.mark.parametrize(
    ("reply", "start"),
    [
        (Reply(status=429, headers={"retry-after": "7"}), 7),
        (Reply(status=429, headers={"retry-after": "9999"}), 60),
        (Reply(status=429), 2),
        (Reply(status=503, headers={"retry-after": "7"}), 2),
        (Error("rate_limited", "from an inner layer", retry_after=7), 8),
    ],
)
def test_a_429_holds_back_requests_for_its_model(reply, start):
    calls = Call(reply=reply), Call(at=2), Call(at=2)
    assert run(RateLimit(requests=100), *calls) == [0, start, start]


HELD = Reply(status=429, headers={"retry-after": "7"}, delay=1)


def test_other_models_pass_a_held_one_whose_requests_keep_their_order():
    calls = Call(reply=HELD), *[Call(at=2)] * 4, Call(at=3, model="other")
    assert run(RateLimit(requests=3), *calls) == [0, 8, 60, 63, 68, 3]


def test_a_request_that_waits_for_room_steps_aside_when_its_model_is_held():
    calls = Call(60, HELD), Call(60), Call(10, model="other")
    assert run(RateLimit(tokens=100), *calls) == [0, 8, 1]


def test_a_cancelled_request_for_a_held_model_holds_nobody_up():
    calls = Call(reply=HELD), Call(at=2, cancel_at=3), Call(at=2)
    assert run(RateLimit(requests=9), *calls) == [0, None, 8]


def test_a_rejected_request_returns_its_tokens_and_still_counts_as_a_request():
    calls = Call(100, Reply(status=401, delay=1)), Call(100)
    assert run(RateLimit(tokens=100), *calls) == [0, 1]
    assert run(RateLimit(requests=1), *calls) == [0, 60]


@pytest.mark.parametrize("max_tokens", [199_990, 200_000, 999_999])
def test_a_huge_max_tokens_makes_nobody_wait(max_tokens):
    assert run(RateLimit(tokens=200_000), Call(50), Call(max_tokens), Call(50)) == [0, 0, 0]


@pytest.mark.parametrize(("protocol", "start"), [("messages", 1), ("chat", 60), ("gemini", 60)])
def test_cached_tokens_count_as_the_vendor_counts_them(protocol, start):
    first = Call(1, Reply("a", usage=Usage(990, 5, cached=900)), request=HI)
    calls = first, Call(500, Reply("a"), at=1, request=HI)
    assert run(RateLimit(tokens=1000), *calls, protocol=protocol) == [0, start]


def test_a_cancelled_waiter_holds_nobody_up():
    calls = Call(50), Call(100, cancel_at=5), Call(100, cancel_at=3), Call(50), Call(50)
    assert run(RateLimit(tokens=100), *calls) == [0, None, None, 5, 60]


def test_inside_retry_each_try_counts():
    async def main():
        layers = Retry.transient(2, backoff=1), RateLimit(requests=1)
        async with scripted(*layers, replies=[Reply(status=503)] * 2 + [NO_USAGE]) as client:
            await client.complete(HI)
        return trio.current_time()

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == 120


@pytest.mark.parametrize("seed", range(20))
def test_no_window_starts_too_much_and_nobody_waits_in_vain(seed):
    rng, calls, spent = random.Random(seed), [], []
    most_requests, most_tokens = rng.randint(1, 8), rng.randint(100, 400)
    for at in sorted(rng.randrange(400) for _ in range(50)):
        tokens = rng.randint(2, 100)
        used = rng.randint(1, tokens)
        settling = Reply(usage=Usage(used, 0), delay=rng.randrange(20))
        reply, cost = rng.choice([(settling, used), (NO_USAGE, tokens), (UNSENT, 0)])
        calls.append(Call(tokens, reply, at, rng.choice([math.inf, at + rng.uniform(0, 40)])))
        spent.append(cost)
    starts = run(RateLimit(requests=most_requests, tokens=most_tokens, per=30), *calls)

    started = [n for n, start in enumerate(starts) if start is not None]
    assert [starts[n] for n in started] == sorted(starts[n] for n in started)
    assert all(n in started for n, call in enumerate(calls) if call.cancel_at == math.inf)
    for n in started:
        before = [m for m in started if m < n and starts[m] + 30 > starts[n]]
        sent = [m for m in [*before, n] if spent[m]]
        assert len(sent) <= most_requests and sum(spent[m] for m in sent) <= most_tokens
        # Just before its start it was not there, or behind another, or the window was full.
        earlier = [m for m in started if m < n and starts[m] + 30 >= starts[n]]
        assert (
            starts[n] == calls[n].at
            or any(starts[n] in (starts[m], calls[m].cancel_at) for m in range(n))
            or len(earlier) >= most_requests
            or sum(calls[m].tokens for m in [*earlier, n]) > most_tokens
        )


def test_loops_in_several_threads_share_one_window():
    limit = RateLimit(requests=2, per=0.2)

    async def two_calls():
        async with scripted(limit) as client:
            await client.complete(HI)
            await client.complete(HI)

    began = time.monotonic()
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: anyio.run(two_calls, backend=name), ["trio", "asyncio"] * 2))
    assert 0.59 < time.monotonic() - began < 60


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"requests": bad} for bad in (0, -1, 1.5, True, "5", math.inf)),
        *({"tokens": bad} for bad in (0, math.nan)),
        *({"requests": 1, "per": bad} for bad in (0, -1, math.inf, math.nan, None, "60")),
    ],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(reversed(options), "what to limit")):
        RateLimit(**options)
