"""Stores that are slow, hung, locked, full, damaged or shared never cost an answer."""

import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import UserDict
from contextlib import closing
from pathlib import Path

import anyio
import pytest
import trio
import trio.testing

from svir_adapters.layers import Cache, Store, Timeout
from svir_core import Error

from ..sockets import eventually
from .calls import HI, ask, scripted
from .prompts import ask_all, is_right, numbered

pytestmark = pytest.mark.anyio


class Gated(dict):
    """Each use waits until the gate is open, and then raises `failure` if there is one."""

    def __init__(self):
        self.gate, self.failure, self.waiting = threading.Event(), None, []

    def pass_gate(self):
        self.waiting.append(None)
        self.gate.wait()
        self.waiting.pop()
        if self.failure:
            raise self.failure

    def get(self, key):
        self.pass_gate()
        return super().get(key)

    def __setitem__(self, key, text):
        self.pass_gate()
        super().__setitem__(key, text)


@pytest.fixture
def gated():
    yield (store := Gated())
    store.gate.set()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setitem(Store.__init__.__kwdefaults__, "timeout", 0.1)


async def test_a_store_that_is_down_costs_a_warning_for_each_outage(gated, caplog):
    cache = Cache(gated)
    gated.gate.set()
    for outage in 1, 2:
        gated.failure = ConnectionError("a secret")
        assert await ask_all(cache, range(20)) == 0
        assert len(caplog.records) == 2 * outage
        gated.failure = None
        assert [await ask_all(cache, [outage]) for _ in "ab"] == [0, 1]
    assert set(caplog.messages) == {
        "the cache cannot read its store (ConnectionError)",
        "the cache cannot write to its store (ConnectionError)",
    }
    assert {(r.name, r.store_error) for r in caplog.records} == {("svir", "ConnectionError")}


async def test_a_store_that_hangs_holds_few_threads_and_is_used_again(gated, impatient, caplog):
    cache = Cache(gated)
    assert await ask_all(cache, range(300)) == 0
    assert len(gated.waiting) < 100 and "takes too long" in caplog.text
    gated.gate.set()
    await eventually(lambda: gated and not gated.waiting)  # the writes that were late went on
    with anyio.fail_after(10):
        while not await ask_all(cache, [999]):
            pass


def test_a_store_that_hangs_leaves_time_for_the_answer_under_a_deadline(gated):
    async def call():
        async with scripted(Timeout.total(1), Cache(gated)) as client:
            return (await client.complete(HI)).text, trio.current_time()

    assert trio.run(call, clock=trio.testing.MockClock(autojump_threshold=0.01)) == ("HI", 0.75)


async def test_a_call_that_waits_for_the_store_can_be_cancelled(gated):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: ask(gated, offline=True))
        await eventually(lambda: gated.waiting)
        tasks.cancel_scope.cancel()
    assert gated.waiting


async def test_offline_a_slow_store_is_waited_for(gated, impatient):
    await ask(entries := {})
    gated.update(entries)
    threading.Timer(0.3, gated.gate.set).start()
    assert (await ask(gated, offline=True)).text == "HI"


async def test_a_mapping_is_used_by_one_thread_at_a_time():
    class Fragile(UserDict):
        def visit(self):
            visitors.append(None)
            time.sleep(0.001)
            crowds.add(len(visitors))
            visitors.pop()

        def get(self, key):
            self.visit()
            return super().get(key)

        def __setitem__(self, key, text):
            self.visit()
            super().__setitem__(key, text)

    visitors, crowds, cache = [], set(), Cache(Fragile())
    assert [await ask_all(cache, range(30)) for _ in "ab"] == [0, 30]
    assert crowds == {1}


async def test_a_locked_database_still_gives_its_answers(tmp_path, caplog):
    cache = Cache(path := tmp_path / "cache.db")
    await ask_all(cache, [1])
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert [await ask_all(cache, [number]) for number in (2, 1)] == [0, 1]
    assert "cannot write" in caplog.text
    assert [await ask_all(cache, [3]) for _ in "ab"] == [0, 1]


async def test_a_file_that_is_no_database_is_left_alone(tmp_path, caplog):
    (path := tmp_path / "notes.txt").write_text("My notes. " * 100)
    cache = Cache(path)
    assert await ask_all(cache, range(3)) == 0
    assert path.read_text() == "My notes. " * 100 and "SQLITE_NOTADB" in caplog.text
    path.unlink()
    assert [await ask_all(cache, [1]) for _ in "ab"] == [0, 1]


@pytest.mark.parametrize("name", [".", "missing/cache.db"])
async def test_a_database_path_that_cannot_be_opened_is_reported(tmp_path, caplog, name):
    assert (await ask(tmp_path / name)).text == "HI"
    assert "SQLITE_CANTOPEN" in caplog.text


def record(path):
    global cache  # so that it is open until the program ends
    cache = Cache(path)
    anyio.run(ask_all, cache, range(10))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The bytes of the one file that a program leaves."""
    folder = tmp_path_factory.mktemp("recorded")
    assert in_a_process(record, str(folder / "cache.db")).wait() == 0
    [file] = folder.iterdir()
    return file.read_bytes()


async def test_changed_bytes_in_a_database_never_give_a_wrong_answer(tmp_path, recorded):
    hits = 0
    for seed in range(10):
        rng, data = random.Random(seed), bytearray(recorded)
        for _ in range(8):
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (path := tmp_path / f"{seed}.db").write_bytes(data)
        hits += await ask_all(Cache(path), range(10))
    assert 0 < hits < 100


async def test_a_database_in_a_read_only_folder_still_gives_its_answers(
    tmp_path, monkeypatch, recorded
):
    (tmp_path / "cache.db").write_bytes(recorded)
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not stop root
    cache = Cache(tmp_path / "cache.db", offline=True)
    assert await ask_all(cache, range(10)) == 10
    assert os.listdir(tmp_path) == ["cache.db"]


async def test_a_relative_path_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = Cache("cache.db")
    monkeypatch.chdir(Path(__file__).parent)
    await ask_all(cache, [1])
    assert await ask_all(Cache(tmp_path / "cache.db"), [1]) == 1


def in_a_process(function, *arguments, **options):
    code = f"from {__name__} import *; {function.__name__}(*{arguments!r})"
    root = Path(__file__).parents[2]
    return subprocess.Popen([sys.executable, "-c", code], cwd=root, text=True, **options)


def fill_a_small_disk(path):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    anyio.run(ask_all, Cache(path), range(100))


def test_a_full_disk_loses_no_answer_and_keeps_earlier_entries(tmp_path):
    path = str(tmp_path / "cache.db")
    with in_a_process(fill_a_small_disk, path, stderr=subprocess.PIPE) as process:
        assert "cannot write to its store (SQLITE_" in process.stderr.read()
    assert process.returncode == 0
    assert 0 < anyio.run(ask_all, Cache(path), range(100)) < 100


def share_while_killed(path, kills):
    """Four children of a process that has the cache open, and so inherit it."""

    def work(seed):
        async def ask_for_ever():
            async with scripted(cache) as client:
                while True:
                    number = rng.randrange(3000)
                    if not is_right(await client.complete(numbered(number)), number):
                        os._exit(1)
                    os.write(1, b"%d\n" % number)

        rng = random.Random(seed)
        anyio.run(ask_for_ever)

    def start(seed):
        process = multiprocessing.get_context("fork").Process(target=work, args=[seed])
        process.start()
        return process

    def kill(process):
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL

    cache, rng = Cache(path), random.Random(0)
    anyio.run(ask_all, cache, [0, 1])
    workers = [start(seed) for seed in range(4)]
    try:
        for seed in range(4, 4 + kills):
            time.sleep(rng.uniform(0, 0.1))
            kill(workers.pop(rng.randrange(4)))
            workers.append(start(seed))
            anyio.run(ask_all, cache, [0, seed])
    finally:
        for worker in workers:
            kill(worker)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kills", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_four_processes_share_a_database_while_they_are_killed(tmp_path, kills):
    path = str(tmp_path / "cache.db")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with in_a_process(share_while_killed, path, kills, **pipes) as process:
        output, warnings = process.communicate()
    assert process.returncode == 0 and "SQLITE" not in warnings, warnings

    async def stored():
        async with scripted(Cache(path, offline=True)) as client:
            for number in range(3000):
                try:
                    assert is_right(await client.complete(numbered(number)), number)
                    found.add(number)
                except Error as error:
                    assert error.kind == "config"

    found, answered = set(), set(map(int, output.split()))
    anyio.run(stored)
    assert answered and (answered <= found or "takes too long" in warnings)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT count(*) FROM svir_cache").fetchall() == [(len(found),)]
