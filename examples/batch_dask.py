"""batch.py over a local Dask cluster. Run it the same way, or with a redis:// URL as the store."""

import asyncio
import logging
from itertools import islice

from batch import answer_all, main
from dask.distributed import Client, KilledWorker, as_completed

SHARE = 500
SHARES_AHEAD = 4


def answer_share(prompts, store):
    """If its worker dies, Dask runs this again, and what was answered comes from the cache."""
    if "://" in store:
        from redis import Redis

        store = Redis.from_url(store, socket_timeout=5)
    rows = []
    asyncio.run(answer_all(iter(prompts), store, rows.append))
    return rows


def run(prompts, store, on_row):
    def submit_a_share():
        if share := list(islice(prompts, SHARE)):
            tasks.add(cluster.submit(answer_share, share, store, pure=False))

    quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}  # main() reports failures
    with Client(n_workers=2, threads_per_worker=1, **quiet) as cluster:
        tasks = as_completed()
        for _ in range(SHARES_AHEAD):
            submit_a_share()
        for task in tasks:
            if isinstance(task.exception(), KilledWorker):
                raise OSError("workers keep dying; run this again to go on")
            for row in task.result():
                on_row(row)
            submit_a_share()


if __name__ == "__main__":
    main(run)
