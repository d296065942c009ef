"""`Cache` on a real `redis-server`, which `nox -s live` puts on the PATH."""

import socket
import subprocess
import time
from contextlib import suppress
from itertools import cycle

import anyio
import pytest
import redis

from svir_adapters.layers import Cache, Store
from svir_adapters.testing import MockServer, Reply

from ..cli.teams import ADA, BOB, ask, key_table, team_gateway
from ..layers.prompts import ask_all
from ..manual.batches import Batch, check_that_dask_survives_a_workers_death, numbered
from ..responses.callers import sdk_for, use_every_route

pytestmark = pytest.mark.live


class RedisServer:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = folder

    def start(self):
        options = "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""
        self.process = subprocess.Popen(["redis-server", *options], cwd=self.folder)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        pytest.fail("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def store(server):
    with redis.Redis.from_url(server.url, socket_timeout=5) as store:
        yield store


def hits(cache, numbers):
    return anyio.run(ask_all, cache, numbers)


@pytest.mark.parametrize("decode_responses", [False, True])
def test_clients_share_the_answers(server, store, decode_responses):
    assert hits(Cache(store), range(200)) == 0
    with redis.Redis.from_url(server.url, decode_responses=decode_responses) as other:
        assert hits(Cache(other, offline=True), range(200)) == 200
    assert len(store.keys("svir:*")) == store.dbsize() == 200


def test_redis_itself_expires_an_entry_with_a_time_to_live(store):
    async def use(entries):
        assert await entries.set("a", "Zürich", ttl=60) and await entries.get("a") == "Zürich"
        assert 0 < store.pttl("a") <= 60_000
        assert await entries.delete("a") and await entries.get("a") is None

    anyio.run(use, Store(store))


def test_damaged_entries_are_replaced(store):
    hits(cache := Cache(store), range(3))
    cut, other_type, _ = store.keys()
    store[cut] = store[cut][:-5]
    store.delete(other_type)
    store.lpush(other_type, "a list")
    assert [hits(cache, range(3)) for _ in "ab"] == [1, 3]


def test_a_full_server_still_gives_its_answers(store, caplog):
    hits(cache := Cache(store), range(5))
    store.config_set("maxmemory", 1)
    assert [hits(cache, range(10)) for _ in "ab"] == [5, 5]
    assert caplog.messages == ["the cache cannot write to its store (OutOfMemoryError)"]


def test_a_server_that_is_down_costs_no_answer_and_is_used_again(server, store, caplog):
    hits(cache := Cache(store), range(50))
    server.stop()
    assert hits(cache, range(50)) == 0 and "the cache cannot read" in caplog.text
    server.start()
    assert [hits(cache, range(100, 150)) for _ in "ab"] == [0, 50]


def test_a_server_that_hangs_costs_no_answer(store, caplog):
    store.client_pause(60_000)
    assert hits(Cache(store), range(200)) == 0 and "takes too long" in caplog.text


def test_a_dask_cluster_shares_a_redis_cache(server, store, tmp_path):
    check_that_dask_survives_a_workers_death(Batch(tmp_path, numbered(3000), server.url))
    assert store.dbsize() == 3000


def test_two_gateways_share_a_cache_and_answer_when_it_is_down(server, store, tmp_path):
    store.config_set("requirepass", password := "p@ss/word:1")
    with MockServer(Reply("Hello.")) as backend:
        config = f"""
            cache = "redis://:${{PASSWORD}}@127.0.0.1:{server.port}"
            backends.one.url = "{backend.url}"
            models.m.targets = ["one"]
            {key_table("ada", ADA)}{key_table("bob", BOB)}
        """
        with (
            team_gateway(tmp_path, config, env={"PASSWORD": password}) as one,
            team_gateway(tmp_path, config, env={"PASSWORD": password}) as other,
        ):
            responses = ask(one.url, "m"), ask(other.url, "m"), ask(other.url, "m", BOB)
            server.stop()
            assert "Hello." in ask(one.url, "m").text
    assert [response.headers.get("x-svir-cache") for response in responses] == [None, "hit", None]
    assert "Hello." in responses[1].text and len(backend.requests) == 3
    assert "cannot read its store" in "".join(one.lines)


def test_two_gateways_share_their_stored_responses(server, store, tmp_path):
    with MockServer(Reply("Noted.")) as backend:
        config = f'store = "{server.url}"\n[backends.b]\nurl = "{backend.url}"\n'
        config += '[models.m]\ntargets = ["b"]\n'
        with (
            team_gateway(tmp_path, config) as one,
            team_gateway(tmp_path, config) as other,
            sdk_for(one.url) as sdk,
            sdk_for(other.url) as other_sdk,
        ):
            use_every_route(cycle([sdk, other_sdk]).__next__, backend)
    assert store.dbsize() and all(86_000 < store.ttl(key) <= 86_400 for key in store.keys("*"))
