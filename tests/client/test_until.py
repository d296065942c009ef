"""Failures after the response has started, and the deadlines around them, on a virtual clock."""

import pytest
import trio
import trio.testing

from svir_adapters import Client, EventStream
from svir_adapters.layers import (
    Cache,
    Concurrency,
    Fallback,
    OpenTelemetry,
    RateLimit,
    Retry,
    Timeout,
    Trace,
)
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Error, Request, anthropic_messages, openai_chat

from ..wire import chat, sse, text
from .streams import scripted, transforming

KEEP_ALIVE = b": hi\n\n"
REQUEST = Request("m", headers={"x-a": "1"}).user("Hi")
FINE = Reply("Right answer.")
CUT = Reply("Wrong words here", cut_after=3)
ERROR_EVENT = Reply(body=sse({"error": {"type": "overloaded_error"}}))
SILENT = Reply(stall_after=1)
SLOW = Reply(body=chat(*[text("a")] * 20), pace=1)


def run(*replies, layers, dawdle=0, request=REQUEST):
    """Return the text that the caller saw, the error's kind if any, and the time."""

    async def call():
        seen, kind = "", None
        try:
            async with (
                scripted(*replies, layers=layers) as client,
                client.stream(request) as stream,
            ):
                async for piece in stream.text():
                    seen += piece
                    await trio.sleep(dawdle)
        except Error as error:
            kind = error.kind
        return seen, kind, trio.current_time()

    return trio.run(call, clock=trio.testing.MockClock(autojump_threshold=0))


def retry(until, n=1):
    return Retry.transient(n, backoff=0, until=until)


def fall_back(until):
    return Fallback(scripted(FINE), until=until)


@pytest.mark.parametrize("cover", [retry, fall_back])
@pytest.mark.parametrize(
    ("until", "first", "outcome"),
    [
        ("response", ERROR_EVENT, ("", "unavailable")),
        ("response", SILENT, ("", "timeout")),
        ("first_token", ERROR_EVENT, ("Right answer.", None)),
        ("first_token", SILENT, ("Right answer.", None)),
        ("first_token", CUT, ("Wrong words", "truncated_stream")),
        ("end", CUT, ("Right answer.", None)),
        ("end", Reply("Wrong words", stall_after=2), ("Right answer.", None)),
        ("end", Reply(body=sse(text("Wrong")) + b"data: {\n\n"), ("", "protocol")),
    ],
)
def test_until_sets_how_long_retry_and_fallback_cover_a_failure(cover, until, first, outcome):
    layers = [cover(until), Timeout.first_token(5), Timeout.stall(5)]
    assert run(first, FINE, layers=layers)[:2] == outcome


def test_the_events_of_the_last_try_are_also_held_back():
    for cover in retry("end"), Fallback(scripted(CUT), until="end"):
        assert run(CUT, layers=[cover])[:2] == ("", "truncated_stream")


@pytest.mark.parametrize("timeout", [Timeout.first_token, Timeout.idle, Timeout.stall])
@pytest.mark.parametrize("between", [[], [transforming]])
def test_reading_ahead_is_progress_for_a_deadline_outside(timeout, between):
    for inner in [retry("end"), *between], [Fallback(scripted(SLOW), until="end")]:
        first = Reply("Wrong words", cut_after=2, pace=1)
        layers = [timeout(4.5), *between, *inner]
        assert run(first, SLOW, layers=layers, dawdle=9)[:2] == ("a" * 20, None)


@pytest.mark.parametrize(
    ("timeout", "reply", "when"),
    [
        (Timeout.first_token(5.5), Reply(body=KEEP_ALIVE * 99, pace=1), 5.5),
        (Timeout.idle(5), Reply(body=KEEP_ALIVE * 3, pace=1, stall_after=3), 8),
        (Timeout.stall(5.5), Reply(body=sse(text("a")) + KEEP_ALIVE * 99, pace=1), 6.5),
        (Timeout.total(5.5), SLOW, 5.5),
    ],
)
def test_a_deadline_outside_still_ends_an_answer_that_is_not_healthy(timeout, reply, when):
    assert run(reply, layers=[timeout, retry("end")]) == ("", "timeout", when)


def test_a_stall_is_not_counted_between_tries():
    late = Reply("Right answer.", delay=60)
    assert run(CUT, late, layers=[Timeout.stall(5), retry("end")]) == ("Right answer.", None, 60)


@pytest.mark.parametrize("between", [[], [transforming]])
def test_deadlines_stop_once_the_end_is_read_ahead(between):
    layers = [Timeout.total(5), *between, retry("end"), Timeout.total(5)]
    assert run(FINE, layers=layers, dawdle=60) == ("Right answer.", None, 120)


def test_keep_alives_are_no_silence_through_a_transform():
    reply = Reply(body=KEEP_ALIVE * 20 + chat(text("a")), pace=1)
    assert run(reply, layers=[Timeout.idle(3), transforming])[:2] == ("a", None)


def test_keep_alives_are_no_silence_through_a_stream_that_a_layer_made():
    async def remaking(request, call_next):
        return EventStream.of(await call_next(request))

    reply = Reply(body=KEEP_ALIVE * 20 + sse(text("a")), pace=1, stall_after=21)
    for between in [], [transforming]:
        assert run(reply, layers=[Timeout.idle(3), *between, remaking]) == ("a", "timeout", 24)


def test_a_failed_trys_token_does_not_meet_the_next_trys_first_token_deadline():
    busy = Reply("Busy.", status=503, headers={"retry-after": "1"})
    layers = [Timeout.first_token(5), retry("end", n=9)]
    assert run(CUT, SILENT, layers=layers) == ("", "timeout", 5)
    assert run(CUT, busy, layers=layers)[:2] == ("", "timeout")


def test_the_try_after_a_long_one_has_its_own_time_for_a_first_token():
    long = Reply(body=chat(*[text("a")] * 20), pace=1, cut_after=15)
    pausing = Retry.transient(1, backoff=20, until="end")
    assert run(long, SLOW, layers=[Timeout.first_token(5), pausing])[:2] == ("a" * 20, None)
    layers = [Timeout.first_token(5), Fallback(scripted(SLOW)), retry("end", n=0)]
    assert run(long, layers=layers)[:2] == ("a" * 20, None)


async def passing_on(request, call_next):
    return await call_next(request)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("outer", "text"),
    [
        ([Timeout.total(60)], "Wrong words"),
        ([Trace(), OpenTelemetry(), Concurrency(1)], "Wrong words"),
        ([Cache({}), RateLimit(requests=9)], "Wrong words"),
        ([Fallback(scripted(CUT), until="end")], "Wrong words"),
        ([passing_on], "Wrong words"),
        ([transforming], ""),
        ([passing_on, transforming, passing_on], ""),
    ],
)
async def test_prefetched_text_does_not_bypass_a_rewrite(outer, text):
    with pytest.raises(Error, match="truncated_stream") as caught:
        await scripted(CUT, layers=[*outer, retry("end")]).complete(REQUEST)
    assert caught.value.partial.text == text


def test_rewrite_gives_the_request_for_the_other_client():
    def rewrite(request):
        assert (request.model, request.headers) == ("n", {})
        return request.replace(max_tokens=7, headers={"x-b": "2"})

    transport = ScriptedTransport(FINE)
    other = Client.anthropic("http://models.test", transport=transport)
    assert run(Reply(status=503), layers=[Fallback(other, "n", rewrite=rewrite)])[1] is None
    (sent,) = transport.requests
    assert (sent.json()["max_tokens"], sent.headers["x-b"]) == (7, "2")


@pytest.mark.parametrize(
    ("reply", "options", "kind"),
    [
        (FINE, {"protocol": anthropic_messages.PROTOCOL}, "rate_limited"),  # it needs max_tokens
        (FINE, {"context_tokens": 1}, "rate_limited"),
        (Reply(status=307), {}, "unsupported"),
        (Reply(status=401), {}, "authentication"),
    ],
)
def test_the_first_error_is_raised_if_the_other_cannot_carry_the_request(reply, options, kind):
    assert run(Reply(status=429), layers=[Fallback(scripted(reply, **options))])[1] == kind


@pytest.mark.parametrize(
    ("protocol", "noted"),
    [(anthropic_messages.PROTOCOL, "max_tokens"), (openai_chat.PROTOCOL, "was rate_limited")],
)
def test_the_error_that_is_not_raised_is_noted(protocol, noted):
    async def call():
        other = scripted(Reply(status=401), protocol=protocol)
        async with scripted(Reply(status=429), layers=[Fallback(other)]) as client:
            await client.complete(REQUEST)

    with pytest.raises(Error) as caught:
        trio.run(call)
    assert noted in caught.value.__notes__[0]


@pytest.mark.parametrize("layer", [Retry, Timeout])
def test_a_misspelt_kind_fails_at_once(layer):
    with pytest.raises(TypeError, match=layer.__name__):
        layer("transit", 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Retry.transient(1, until="done"),
        lambda: Fallback(scripted(), until=5),
        lambda: Fallback(scripted(), rewrite="n"),
    ],
)
def test_a_bad_option_is_refused(make):
    with pytest.raises((TypeError, ValueError), match="must be"):
        make()
