"""What `Cache` stores, and what a hit is like."""

import json

import anyio
import diskcache
import pytest
import redis.asyncio

from svir_adapters import SyncClient
from svir_adapters.layers import Cache, Fallback, Retry
from svir_adapters.testing import Reply
from svir_core import Completed, Completion, Error, PartCompleted, TextDelta, ToolCall, Usage

from ..recordings import PROTOCOLS
from ..wire import sse
from .calls import HI, ask, is_hit, scripted

pytestmark = pytest.mark.anyio

RICH = Reply(
    "Zürich is wet.", reasoning="Look out.", calls=[ToolCall("a", "f", "{}")], usage=Usage(9, 4)
)


@pytest.fixture(params=["dict", "sqlite", "diskcache"])
def store(request, tmp_path):
    with diskcache.Cache(tmp_path / "disk") as disk:
        yield {"dict": {}, "sqlite": tmp_path / "a ?#%.db", "diskcache": disk}[request.param]


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
async def test_a_hit_gives_the_same_answer_without_a_request(store, protocol):
    first = await ask(store, replies=[RICH], protocol=protocol)
    second = await ask(store, replies=[Reply(status=500)], protocol=protocol)
    assert (is_hit(first), is_hit(second)) == (False, True)
    assert second == first and (second.text, second.usage.output) == ("Zürich is wet.", 4)


def test_the_cache_works_on_every_http_stack(setup, mock, tmp_path):
    async def ask_twice():
        async with setup.client(server.url, layers=[Cache(tmp_path / "cache.db")]) as client:
            assert await client.complete(HI) == await client.complete(HI)

    server = mock(RICH)
    anyio.run(ask_twice, backend=setup.backend)
    assert len(server.requests) == 1


def test_a_stream_is_stored_when_its_caller_has_the_end(mock, tmp_path):
    server, cache = mock(Reply("a b")), Cache(tmp_path / "cache.db")
    with SyncClient.openai(server.url, layers=[cache]) as client:
        with client.stream(HI) as stream:
            assert [next(stream), next(stream)] == [TextDelta("a"), TextDelta(" b")]
            assert isinstance(next(stream), Completed)
        with client.stream(HI) as stream:
            assert dict(stream.headers) == {"x-svir-cache": "hit"}
            assert list(stream.text()) == ["a b"]


@pytest.mark.parametrize("asks_first", [False, True])
async def test_cached_part_events_reach_callers_who_ask_for_them(asks_first):
    async def parts(asks):
        async with client.stream(HI, parts=asks) as stream:
            return [event.part.text async for event in stream if isinstance(event, PartCompleted)]

    async with scripted(Cache({}), replies=[RICH, Reply(status=500)]) as client:
        for asks in asks_first, True, False:
            assert await parts(asks) == ["Look out.", "Zürich is wet."] * asks


@pytest.mark.parametrize("finish", ["stop", "length", "content_filter"])
async def test_the_entry_is_the_stored_form_of_whatever_completed(finish):
    answer = await ask(store := {}, replies=[Reply("a", finish=finish)])
    assert [json.loads(text) for text in store.values()] == [answer.to_dict()]
    assert (await ask(store)).finish == finish


@pytest.mark.parametrize("reply", [Reply(status=503), Reply("a b c", cut_after=3)])
async def test_a_failure_is_not_stored(reply):
    with pytest.raises(Error) as caught:
        await ask(store := {}, replies=[reply])
    assert caught.value.retryable and not store
    assert reply.status == 503 or caught.value.partial.text == "a b"


async def test_an_answer_that_broke_off_inside_a_tool_call_is_not_stored():
    half = {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"city": "Os'}}
    events = [{"delta": {"tool_calls": [half]}}, {"delta": {}, "finish_reason": "tool_calls"}]
    body = sse(*({"choices": [choice]} for choice in events), "[DONE]")
    answer = await ask(store := {}, replies=[Reply(body=body)])
    assert answer.cut_calls and not store


async def test_a_cache_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    await ask("~/cache.db", replies=[Reply("a")])
    assert is_hit(await ask(tmp_path / "cache.db"))


async def test_an_answer_that_is_left_or_cancelled_is_not_stored():
    store = {}
    async with scripted(Cache(store), replies=[Reply("a b c", stall_after=3)]) as client:
        async with client.stream(HI) as stream:
            await anext(stream)
        with anyio.move_on_after(0.01):
            await client.complete(HI)
    assert not store


async def test_only_the_try_that_succeeded_is_stored():
    replies = [Reply("bad words", cut_after=2), Reply("Good.")]
    retry = Retry.transient(1, backoff=0, until="end")
    for layers in [Cache(first := {}), retry], [retry, Cache(second := {})]:
        async with scripted(*layers, replies=replies) as client:
            await client.complete(HI)
    assert [(await ask(store, offline=True)).text for store in (first, second)] == ["Good."] * 2


async def test_a_fallback_outside_does_not_answer_for_the_first_server():
    cache = Cache({})
    other = scripted(cache, replies=[Reply("Other.")], url="https://other.test")
    replies = [Reply(status=503), Reply("First.")]
    async with other, scripted(Fallback(other), cache, replies=replies) as client:
        assert [(await client.complete(HI)).text for _ in "ab"] == ["Other.", "First."]


async def test_offline_a_miss_is_an_error_and_changes_nothing(tmp_path):
    path = tmp_path / "cache.db"
    with pytest.raises(Error, match=r"^config: the cache is offline.*same store, URL") as caught:
        await ask(path, offline=True)
    assert caught.value.unsent and not list(tmp_path.iterdir())
    await ask(path)
    assert (await ask(path, offline=True)).text == "HI"


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: text.replace('"version":3', '"version":99'),
        lambda text: text.replace('"stop"', '"stol"'),
        lambda text: json.dumps(HI.to_dict()),
        lambda text: "[" * 100_000,
        lambda text: b"\xff\xfe\xfd",
        lambda text: "null",
        lambda text: 5,
    ],
)
async def test_a_damaged_entry_is_a_miss_and_is_replaced(damage):
    await ask(store := {})
    [(key, text)] = store.items()
    store[key] = damage(text)
    assert not is_hit(await ask(store))
    assert Completion.from_dict(json.loads(store[key])).text == "HI"


@pytest.mark.parametrize(
    "store",
    [None, 5, [], dict, b"a.db", "", ":memory:", "redis://127.0.0.1", redis.asyncio.Redis()],
)
def test_a_bad_store_is_refused_at_once(store):
    with pytest.raises(ValueError, match=r"^store "):
        Cache(store)


def test_the_offline_option_must_be_a_bool():
    with pytest.raises(TypeError, match="offline"):
        Cache({}, offline="0")
