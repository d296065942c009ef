"""batch.py over a local Dask cluster, for when one process is not enough. Run it the same way."""

import asyncio

from batch import answer_all, paths, report, unanswered
from dask.distributed import Client, as_completed
from tqdm import tqdm

SHARE = 500


def answer_share(prompts, path):
    """An svir client belongs to one event loop, so each task makes its own. Errors pickle."""
    return len(prompts), asyncio.run(answer_all(prompts, path))


if __name__ == "__main__":
    prompts_path, path = paths()
    prompts, errors = unanswered(prompts_path, path), []
    shares = [prompts[start : start + SHARE] for start in range(0, len(prompts), SHARE)]
    cluster = Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, tqdm(total=len(prompts)) as bar:
        tasks = cluster.map(answer_share, shares, path=path)
        for _, (count, failed) in as_completed(tasks, with_results=True):
            bar.update(count)
            errors += failed
    report(errors)
