"""examples/batch.py and batch_dask.py, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from svir_adapters.testing import MockServer, Reply

from ..layers.calls import prompt_of, shout

EXAMPLES = Path(__file__).parents[2] / "examples"
DASK = pytest.param("batch_dask.py", marks=pytest.mark.slow)


class Ending(NamedTuple):
    status: int
    rows: list
    report: str

    @property
    def answers(self):
        return sorted((row["prompt"], row["text"]) for row in self.rows)


class Batch:
    def __init__(self, folder, prompts, store=None):
        self.prompts, self.file = prompts, folder / "prompts.txt"
        self.store = store or folder / "answers.db"
        self.file.write_text("\n".join(prompts))
        self.process = None

    @contextmanager
    def started(self, server, program="batch.py", model="m"):
        with subprocess.Popen(
            [sys.executable, EXAMPLES / program, self.file, self.store],
            env=os.environ | {"SVIR_URL": server.url, "SVIR_MODEL": model},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test run in the background would pass on that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as self.process:
            try:
                yield
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)

    def wait(self):
        output, report = self.process.communicate()
        rows = [json.loads(line) for line in output.split("\n")[:-1]]
        return Ending(self.process.returncode, rows, report)

    def run(self, *arguments, **options):
        with self.started(*arguments, **options):
            return self.wait()

    @property
    def right_answers(self):
        return sorted((prompt, prompt.upper()) for prompt in self.prompts)


def numbered(count):
    return [f"prompt-{number}" for number in range(count)]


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


def test_a_file_from_windows(tmp_path):
    batch = Batch(tmp_path, ["é", "a\u2028b"])
    with MockServer(shout) as server:
        batch.file.write_bytes("é\r\n\r\n \r\na\u2028b\r\n".encode("utf-8-sig"))
        assert batch.run(server).answers == batch.right_answers
        batch.file.write_bytes("a\né".encode("cp1252"))
        assert batch.run(server) == (1, [], f"Stopped: save {batch.file} as UTF-8.\n")


@pytest.mark.parametrize("program", ["batch.py", DASK])
def test_a_damaged_database_ends_it_at_once(tmp_path, program):
    batch = Batch(tmp_path, numbered(5000))
    batch.store.write_text("No database. " * 100)
    with MockServer(shout) as server:
        status, _, report = batch.run(server, program)
    assert status == 1 and len(server.requests) < 200
    assert "Stopped: the cache cannot read its store" in report and "Traceback" not in report


@pytest.mark.parametrize("program", ["batch.py", DASK])
def test_ctrl_c_ends_it_at_once(tmp_path, program):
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
def test_it_goes_on_after_a_kill(tmp_path, program, count):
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


def check_that_dask_survives_a_workers_death(batch):
    """A second run then makes no call."""
    asked, lock, killed = Counter(), threading.Lock(), []

    def reply(request):
        with lock:
            asked[prompt_of(request)] += 1
            if len(asked) == 300 and not killed:
                killed.append(worker_calling(server))
                killed[0].kill()
        return shout(request)

    def worker_calling(server):
        return next(
            child
            for child in psutil.Process(batch.process.pid).children(recursive=True)
            if any(c.raddr and f":{c.raddr.port}/" in server.url for c in child.net_connections())
        )

    with MockServer(reply) as server:
        first = batch.run(server, "batch_dask.py")
        calls = asked.total()
        second = batch.run(server, "batch_dask.py")
    for ending in first, second:
        assert (ending.status, ending.answers) == (0, batch.right_answers), ending.report
    assert killed and asked.total() == calls <= len(batch.prompts) + 32


@pytest.mark.slow
def test_dask_survives_a_workers_death(tmp_path):
    check_that_dask_survives_a_workers_death(Batch(tmp_path, numbered(3000)))
