"""examples/batch.py and batch_dask.py, each in a process of its own."""

import os
import signal
import threading
from collections import Counter

import pytest

from svir_adapters.testing import MockServer, Reply

from ..layers.calls import prompt_of, shout
from .batches import Batch, check_that_dask_survives_a_workers_death, numbered

DASK = pytest.param("batch_dask.py", marks=pytest.mark.slow)


def test_outcomes_are_counted_apart_and_only_failures_are_asked_again(tmp_path):
    def reply(request):
        if (prompt := prompt_of(request)) == "bad":
            return Reply("No such \x1b model", status=404)
        if prompt == "flaky" and not has_cut:
            has_cut.append(True)
            return Reply("Wrong words", cut_after=2)
        return Reply("Fine.", finish="stop" if prompt == "flaky" else prompt)

    has_cut = []
    batch = Batch(tmp_path, ["stop", "stop", "flaky", "length", "content_filter", "bad"])
    with MockServer(reply) as server:
        for model, calls in ("m", 6), ("m", 7), ("other", 12):
            status, rows, report = batch.run(server, model=model)
            assert (status, len(server.requests)) == (1, calls)
            assert report.endswith("3 whole, 1 cut, 1 filtered, 1 failed\n")
            assert r"No such \x1b model" in report
            assert {"prompt": "flaky", "outcome": "whole", "text": "Fine."} in rows


def test_the_batch_reads_a_prompt_file_written_on_windows(tmp_path):
    batch = Batch(tmp_path, ["é", "a\u2028b"])
    with MockServer(shout) as server:
        batch.file.write_bytes("é\r\n\r\n \r\na\u2028b\r\n".encode("utf-8-sig"))
        assert batch.run(server).answers == batch.right_answers
        batch.file.write_bytes("a\né".encode("cp1252"))
        assert batch.run(server) == (1, [], f"Stopped: save {batch.file} as UTF-8.\n")


@pytest.mark.parametrize("program", ["batch.py", DASK])
def test_a_damaged_database_ends_the_batch_at_once(tmp_path, program):
    batch = Batch(tmp_path, numbered(5000))
    batch.store.write_text("No database. " * 100)
    with MockServer(shout) as server:
        status, _, report = batch.run(server, program)
    assert status == 1 and len(server.requests) < 200
    assert "Stopped: the cache cannot read its store" in report and "Traceback" not in report


@pytest.mark.parametrize("program", ["batch.py", DASK])
def test_ctrl_c_ends_the_batch_at_once(tmp_path, program):
    batch, is_waiting = Batch(tmp_path, numbered(5000)), threading.Event()

    def silence(request):
        is_waiting.set()
        return Reply(delay=600)

    with MockServer(silence) as server, batch.started(server, program):
        assert is_waiting.wait(60)
        os.killpg(batch.process.pid, signal.SIGINT)  # as a terminal does
        status, _, report = batch.wait()
    assert status == 1 and "Stopped: interrupted" in report and "Traceback" not in report, report


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("program", "count"),
    [
        ("batch.py", 300),
        pytest.param("batch.py", 10_000, marks=pytest.mark.slow),
        pytest.param("batch_dask.py", 10_000, marks=pytest.mark.slow),
    ],
)
def test_the_batch_resumes_after_it_is_killed(tmp_path, program, count):
    batch, asked, has_killed = Batch(tmp_path, numbered(count)), Counter(), False

    def reply(request):
        asked[prompt_of(request)] += 1
        if len(asked) > count // 2 and not has_killed:
            batch.process.kill()
        return shout(request)

    with MockServer(reply) as server:
        assert batch.run(server).status == -signal.SIGKILL
        has_killed = True
        ending = batch.run(server, program)
    assert (ending.status, ending.answers) == (0, batch.right_answers)
    assert asked.total() <= count + 32  # only those in flight are asked again


@pytest.mark.slow
def test_dask_survives_a_workers_death(tmp_path):
    check_that_dask_survives_a_workers_death(Batch(tmp_path, numbered(3000)))
