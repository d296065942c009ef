"""Several serving processes on one listening socket, under a supervisor that replaces dead ones.

uvicorn has a supervisor too, but it can run only uvicorn's own server class, which closes the port
at a signal and cancels requests without letting them write their error.
"""

import logging
import os
import signal
import socket
import tempfile
import time
from dataclasses import replace
from multiprocessing.context import SpawnProcess

from .assembly import SHARED_STORE, Plan
from .log import Log
from .server import serve
from .shared_store import trim

_TICK = 0.1
_SHORTEST_LIFE = 1  # so that a worker that cannot start is not restarted in a tight loop
_SECONDS_PAST_GRACE = 10  # after which a worker counts as hung

_log = logging.getLogger("svir.gateway")


def supervise(plan: Plan, listener: socket.socket) -> int:
    """Run the workers until a signal comes, and return the exit status."""
    Log(plan.arguments.log_format)
    signals: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda received, frame: signals.append(received))
    with tempfile.TemporaryDirectory(prefix="svir-") as folder:
        # prometheus_client reads this when it is imported, which each new worker does afresh.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics = os.path.join(folder, "metrics")
        os.mkdir(metrics)
        plan = replace(plan, shared_folder=folder)
        workers: dict[SpawnProcess, float] = {}  # with the time at which each began
        try:
            while not signals:
                _forget_the_dead(workers)
                while len(workers) < plan.arguments.workers:
                    (worker := SpawnProcess(target=_work, args=(plan, listener))).start()
                    workers[worker] = time.monotonic()
                trim(os.path.join(folder, SHARED_STORE))
                time.sleep(_TICK)
        finally:
            listener.close()
            _stop([*workers], plan.arguments.grace, signals)
    return 130 if signal.SIGINT in signals else 0


def _work(plan: Plan, listener: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    serve(plan, listener)


def _forget_the_dead(workers: dict[SpawnProcess, float]) -> None:
    for worker, began in [*workers.items()]:
        if not worker.is_alive() and time.monotonic() - began > _SHORTEST_LIFE:
            _log.warning("worker %s ended with %s, and is replaced", worker.pid, worker.exitcode)
            del workers[worker]
            worker.close()


def _stop(workers: list[SpawnProcess], grace: float, signals: list[int]) -> None:
    """Let the workers finish their calls, unless a second Ctrl-C comes."""
    deadline = time.monotonic() + grace + _SECONDS_PAST_GRACE
    for worker in workers:
        worker.terminate()
    for worker in workers:
        while worker.is_alive():
            if signal.SIGINT in signals[1:] or time.monotonic() > deadline:
                worker.kill()
            worker.join(_TICK)
