"""A deadline covers a `Rewrite` inside it, and a caller who has stopped reading."""

import anyio
import pytest
import trio
from trio.testing import MockClock

from svir_adapters import Client
from svir_adapters._transport.progress import progress_of
from svir_adapters.layers import Cache, Concurrency, Retry, Rewrite, Timeout
from svir_adapters.testing import Reply
from svir_core import Completed, Error, Request, TextDelta, ToolCall

from ..sockets import eventually
from .streams import failure, scripted, unchanged

REQUEST = Request("m").user("Hi")
RETRY = Retry.transient(0)


def in_virtual_time(test):
    trio.run(test, clock=MockClock(autojump_threshold=0))


def slow_at(kind):
    async def fn(events):
        async for event in events:
            if isinstance(event, kind):
                await anyio.sleep(100)
            yield event

    return Rewrite(fn)


@pytest.mark.parametrize("arrange", [lambda r: [r], lambda r: [r, RETRY], lambda r: [RETRY, r]])
@pytest.mark.parametrize(
    ("timeout", "slow"),
    [(Timeout.total, Completed), (Timeout.stall, Completed), (Timeout.first_token, TextDelta)],
)
def test_a_deadline_covers_a_slow_rewrite(timeout, slow, arrange):
    async def test():
        client = scripted(Reply("One two"), layers=[timeout(5), *arrange(slow_at(slow))])
        assert (await failure(client.complete(REQUEST))).kind == "timeout"
        assert anyio.current_time() == pytest.approx(5, abs=0.1)

    in_virtual_time(test)


def test_a_long_tool_call_under_a_rewrite_is_no_stall():
    async def test():
        reply = Reply(calls=[ToolCall("c", "f", '{"a": "' + "x " * 20 + '"}')], pace=1)
        layers = [Timeout.first_token(5), Timeout.stall(5), Rewrite(unchanged)]
        assert (await scripted(reply, layers=layers).complete(REQUEST)).calls == reply.calls

    in_virtual_time(test)


@pytest.mark.parametrize("between", [[], [Rewrite(unchanged)], [Cache({})]])
@pytest.mark.parametrize(
    ("timeout", "events"),
    [(Timeout.total, 3), (Timeout.idle, 3), (Timeout.stall, 3), (Timeout.first_token, 1)],
)
def test_a_caller_who_stops_reading_loses_its_slot_at_the_deadline(timeout, events, between):
    async def test():
        replies = Reply("One two three", stall_after=events), Reply("Fine.")
        client = scripted(*replies, layers=[Concurrency(1), *between, timeout(5)])
        async with client.stream(REQUEST) as unread:
            if events > 1:
                await anext(unread)
            with anyio.fail_after(30):
                assert (await client.complete(REQUEST.user(str(timeout)))).text == "Fine."
            error = await failure(unread.completion())
        assert (error.kind, error.partial.text) == ("timeout", "One two" if events > 1 else "")

    in_virtual_time(test)


@pytest.mark.parametrize("timeout", [Timeout.idle, Timeout.stall, Timeout.first_token])
def test_a_slow_caller_of_a_healthy_server_gets_the_whole_answer(timeout):
    async def test():
        client = scripted(Reply("One two three four"), layers=[timeout(5)])
        pieces = []
        async with client.stream(REQUEST) as stream:
            await anyio.sleep(12)
            async for text in stream.text():
                pieces.append(text)
                await anyio.sleep(12)
        assert "".join(pieces) == "One two three four"

    in_virtual_time(test)


def test_an_exception_in_a_read_made_for_the_caller_reaches_the_caller():
    async def broken(events):
        yield await anext(events)
        raise LookupError

    async def test():
        client = scripted(Reply("One two"), layers=[Timeout.stall(5), Rewrite(broken)])
        async with client.stream(REQUEST) as stream:
            await anext(stream)
            await anyio.sleep(60)
            with pytest.raises(LookupError):
                await anext(stream)

    in_virtual_time(test)


@pytest.mark.anyio
async def test_the_connection_of_an_unread_stream_is_closed_at_the_deadline(mock):
    server = mock(Reply("One two", stall_after=2))
    async with (
        Client(server.url, layers=[Timeout.total(1)]) as client,
        client.stream(REQUEST) as stream,
    ):
        await eventually(lambda: not server.in_flight)
        with pytest.raises(Error, match="timeout"):
            await stream.completion()


@pytest.mark.parametrize("how", ["complete", "stream"])
def test_by_default_a_retry_covers_all_that_the_caller_has_not_seen(how):
    async def test():
        replies = Reply("No", cut_after=1), Reply("One two", cut_after=2), Reply("Whole.")
        client = scripted(*replies, layers=[Retry.transient(2)])
        if how == "complete":
            assert (await client.complete(REQUEST)).text == "Whole."
        else:
            async with client.stream(REQUEST) as stream:
                assert (await failure(stream.completion())).partial.text == "One"

    in_virtual_time(test)


@pytest.mark.parametrize("between", [Rewrite(unchanged), Cache({})])
@pytest.mark.parametrize("timeout", [Timeout.first_token, Timeout.stall])
def test_a_long_tool_call_under_a_rewrite_is_no_stall_further_out(timeout, between):
    async def test():
        reply = Reply(calls=[ToolCall("c", "f", '{"a": "' + "x " * 20 + '"}')], pace=1)
        client = scripted(reply, layers=[timeout(5), between, Rewrite(unchanged)])
        assert (await client.complete(REQUEST.user(str(timeout)))).calls == reply.calls

    in_virtual_time(test)


@pytest.mark.parametrize(
    "layers",
    [
        [Timeout.total(5)],
        [Timeout.total(5), Rewrite(unchanged)],
        [Rewrite(unchanged), Timeout.total(5)],
    ],
)
def test_an_unread_answer_that_arrived_in_time_is_kept_and_frees_its_slot(layers):
    async def test():
        replies = Reply("One two three"), Reply("Fine.")
        client = scripted(*replies, layers=[Concurrency(1), *layers])
        async with client.stream(REQUEST) as unread:
            with anyio.fail_after(6):
                assert (await client.complete(REQUEST)).text == "Fine."
            assert (await unread.completion()).text == "One two three"

    in_virtual_time(test)


def test_a_request_is_unsent_if_the_idle_timeout_passes_while_connecting():
    class Connecting:
        async def send(self, request):
            progress_of(request).note_nothing_sent()  # as every built-in transport does
            await anyio.sleep_forever()

    async def test():
        client = Client("http://models.test", transport=Connecting(), idle_timeout=5)
        error = await failure(client.complete(REQUEST))
        assert (error.kind, error.unsent) == ("timeout", True)

    in_virtual_time(test)


@pytest.mark.anyio
@pytest.mark.parametrize("between", [RETRY, Rewrite(unchanged)])
@pytest.mark.parametrize("timeout", [Timeout.total, Timeout.first_token])
async def test_a_deadline_further_out_ends_a_flood_in_which_no_read_waits(timeout, between):
    class Flood:
        status, headers = 200, [("content-type", "text/event-stream")]

        async def send(self, request):
            self.ends_at = anyio.current_time() + 5
            return self

        async def read(self):
            return b": keep-alive\n\n" if anyio.current_time() < self.ends_at else b""

        async def aclose(self):
            pass

    flood = Flood()
    client = Client("http://models.test", transport=flood, layers=[timeout(0.05), between])
    assert (await failure(client.complete(REQUEST))).kind == "timeout"
    assert anyio.current_time() < flood.ends_at
