"""Helpers that run the batch examples in a subprocess and check their output."""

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

from svir_adapters.testing import MockServer

from ..layers.calls import prompt_of, shout

EXAMPLES = Path(__file__).parents[2] / "examples"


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
