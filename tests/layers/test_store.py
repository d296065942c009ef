"""`Store` keeps text in every kind of storage, and tells a miss from a failure."""

import shutil
import sqlite3
from collections import UserDict
from contextlib import closing

import anyio
import diskcache
import pytest

from svir_adapters.layers import Cache, Store
from svir_core import Error

from .prompts import ask_all

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["dict", "mapping", "sqlite", "diskcache", "fanout"])
def storage(request, tmp_path):
    kind = diskcache.FanoutCache if request.param == "fanout" else diskcache.Cache
    with kind(tmp_path / "disk", **({"shards": 1} if request.param == "fanout" else {})) as disk:
        others = {"dict": {}, "mapping": UserDict(), "sqlite": tmp_path / "store.db"}
        yield others.get(request.param, disk)


def count_entries(storage):
    if hasattr(type(storage), "__len__"):
        return len(storage)
    with closing(sqlite3.connect(storage)) as database:
        query = "SELECT key FROM svir_cache UNION ALL SELECT key FROM svir_expiring"
        return len(database.execute(query).fetchall())


async def test_text_is_stored_replaced_and_deleted(storage):
    store = Store(storage)
    assert await store.get("key") is None
    for text, ttl in ("Zürich\n\0", None), ("", 60), ("\x1esvir-expires 0\na", None):
        assert await store.set("key", text, ttl=ttl)
        assert await Store(storage).get("key") == text
    assert await store.delete("key") and await store.delete("key")
    assert await store.get("key") is None


async def test_several_keys_are_read_at_once(storage):
    store = Store(storage)
    assert await store.get_many(["a", "b"]) == [None, None]
    assert await store.set("a", "1") and await store.set("c", "3", ttl=60)
    assert await store.get_many(["c", "b", "a"]) == ["3", None, "1"]


async def test_expired_entries_are_missing_and_later_writes_free_them(storage):
    store = Store(storage)
    for key in "read", "unread", "renewed":
        await store.set(key, "old", ttl=0.02)
    await store.set("renewed", "new", ttl=60)
    await anyio.sleep(0.05)
    assert [await store.get("read"), await store.get("renewed")] == [None, "new"]
    await store.set("another", "text")
    assert count_entries(storage) == 2


async def test_a_failure_is_not_taken_for_a_miss(tmp_path):
    (path := tmp_path / "notes.txt").write_text("My notes. " * 100)
    store = Store(path)
    with pytest.raises(Error, match=r"^unavailable.*SQLITE_NOTADB"):
        await store.get("key")
    assert not await store.set("key", "text") and not await store.delete("key")


async def test_a_cache_works_on_every_storage(storage):
    assert [await ask_all(Cache(storage), range(3)) for _ in "ab"] == [0, 3]


async def test_a_cache_starts_anew_when_its_file_is_deleted(tmp_path):
    cache = Cache(path := tmp_path / "cache.db")
    assert [await ask_all(cache, range(20)) for _ in "ab"] == [0, 20]
    path.unlink()
    assert [await ask_all(cache, range(20)) for _ in "ab"] == [0, 20]


async def test_a_closed_client_leaves_its_cache_as_one_complete_file(tmp_path):
    await ask_all(cache := Cache(tmp_path / "cache.db"), range(5))
    assert [path.name for path in tmp_path.iterdir()] == ["cache.db"]
    copy = shutil.copyfile(tmp_path / "cache.db", tmp_path / "copy.db")
    assert [await ask_all(each, range(5)) for each in (Cache(copy), cache)] == [5, 5]


async def test_an_idle_store_becomes_one_complete_file(tmp_path):
    store = Store(tmp_path / "store.db")
    assert await store.set("key", "text") and await store.get("key") == "text"
    with anyio.fail_after(30):
        while len([*tmp_path.iterdir()]) > 1:
            await anyio.sleep(0.02)
    copy = shutil.copyfile(tmp_path / "store.db", tmp_path / "copy.db")
    assert await Store(copy).get("key") == "text"


async def test_a_store_in_use_starts_anew_when_its_file_is_deleted(tmp_path):
    store = Store(path := tmp_path / "store.db")
    assert await store.set("old", "text") and await store.get("old") == "text"
    path.unlink()
    assert await store.set("new", "text")
    assert [await store.get("old"), await store.get("new")] == [None, "text"]


@pytest.mark.parametrize("replace", [shutil.move, shutil.copyfile])
async def test_a_cache_reads_the_file_that_replaces_its_own(tmp_path, replace):
    cache = Cache(path := tmp_path / "cache.db")
    assert [await ask_all(cache, range(20)) for _ in "ab"] == [0, 20]
    await ask_all(Cache(other := tmp_path / "other.db"), range(20, 25))
    replace(other, path)
    assert [await ask_all(cache, range(20, 25)), await ask_all(cache, range(20))] == [5, 0]
