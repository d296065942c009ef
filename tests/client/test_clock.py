"""Exactly when deadlines fire and retries wait, on trio's virtual clock."""

from itertools import pairwise

import pytest
import trio
import trio.testing

from svir_adapters import Client
from svir_adapters.layers import Retry, Timeout
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Error, Request

from ..wire import chat, sse, text

KEEP_ALIVE = b": hi\n\n"


def run(*replies, layers=(), dawdle=0, **options):
    """Return how the call ends, and when."""

    async def call():
        transport = ScriptedTransport(*replies)
        async with Client("http://models.test", transport=transport, layers=layers, **options) as c:
            try:
                async with c.stream(Request("m")) as stream:
                    async for _ in stream:
                        await trio.sleep(dawdle)
            except Error as error:
                return error.kind, trio.current_time()
            return "complete", trio.current_time()

    return trio.run(call, clock=trio.testing.MockClock(autojump_threshold=0))


BEGINS = Reply(body=sse(text("a")) + KEEP_ALIVE * 99, delay=2, pace=1)


@pytest.mark.parametrize(
    ("reply", "layers", "when"),
    [
        (Reply(delay=99), [Timeout.first_token(5)], 5),
        (Reply(body=KEEP_ALIVE * 99, delay=2, pace=1), [Timeout.first_token(5.5)], 5.5),
        (Reply(stall_after=1), [Timeout.first_token(5), Timeout.stall(1)], 5),
        (BEGINS, [Timeout.first_token(4), Timeout.idle(3), Timeout.stall(5.5)], 8.5),
        (BEGINS, [Timeout.total(9.5), Timeout.total(20)], 9.5),
        (BEGINS, [Timeout.total(20), Timeout.total(9.5)], 9.5),
        (Reply(delay=2, pace=1, stall_after=1), [Timeout.idle(5), Timeout.idle(9)], 8),
        (Reply(delay=999), [], 300),
        (Reply(stall_after=1), [Timeout.idle(999)], 300),
    ],
)
def test_each_deadline_fires_at_its_exact_time(reply, layers, when):
    assert run(reply, layers=layers) == ("timeout", when)


def test_time_spent_by_the_caller_counts_only_against_the_total_deadline():
    reply = Reply(body=chat(text("a"), text("b")), pace=1)
    assert run(reply, layers=[Timeout.idle(2), Timeout.stall(4)], dawdle=60)[0] == "complete"
    assert run(reply, layers=[Timeout.total(30)], dawdle=60) == ("timeout", 61)


def test_an_error_body_is_read_for_two_seconds():
    assert run(Reply(status=401, stall_after=0)) == ("authentication", 2)


def test_a_deadline_does_not_hide_a_known_status():
    assert run(Reply(status=401, stall_after=0), layers=[Timeout.total(1)]) == ("authentication", 1)
    layers = [Timeout.total(9), Retry.transient(1), Timeout.idle(1), Timeout.idle(1.5)]
    assert run(Reply(status=503, stall_after=0), Reply(delay=99), layers=layers)[0] == "timeout"


@pytest.mark.parametrize(
    ("reply", "outcome"), [(Reply("a"), "complete"), (Reply(stall_after=1), "timeout")]
)
def test_a_first_token_that_came_in_time_may_be_read_late(reply, outcome):
    async def dawdle(request, call_next):
        stream = await call_next(request)
        await trio.sleep(10)
        return stream

    kind, when = run(reply, layers=[dawdle, Timeout.first_token(5)])
    assert kind == outcome and when <= 10.05


def test_the_body_after_the_answer_is_drained_for_fifty_milliseconds():
    assert run(Reply(stall_after=99)) == ("complete", 0.05)


def test_backoff_doubles_up_to_thirty_seconds():
    times = []

    def busy(request):
        times.append(trio.current_time())
        return Reply(status=503)

    run(busy, layers=[Retry.transient(9)])
    waits = [later - earlier for earlier, later in pairwise(times)]
    for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 16, 30, 30, 30], strict=True):
        assert 0.75 * most <= wait <= most


@pytest.mark.parametrize(
    ("seconds", "options", "outcome"),
    [
        (120, {}, ("complete", 120)),
        (0, {}, ("complete", 0)),
        (121, {}, ("rate_limited", 0)),
        (999, {"max_retry_after": None}, ("complete", 999)),
    ],
)
def test_retry_after_takes_precedence_over_backoff(seconds, options, outcome):
    limited = Reply(status=429, headers={"retry-after": str(seconds)})
    assert run(limited, Reply(), layers=[Retry.transient(1, **options)]) == outcome
