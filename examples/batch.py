"""Print a line of JSON for each prompt of a file. Run again, it asks only what has no answer yet.

Usage: SVIR_URL=http://localhost:8080/v1 SVIR_MODEL=m python batch.py prompts.txt answers.db
"""

import asyncio
import json
import logging
import os
import sys
from collections import Counter
from weakref import WeakValueDictionary

from tqdm import tqdm

from svir_adapters import Client
from svir_adapters.layers import Cache, RateLimit, Retry, Timeout
from svir_core import Error, Request

IN_FLIGHT = 32
LIMIT = RateLimit(requests=1000, per=1)  # put your account's limits here
OUTCOMES = {"stop": "whole", "content_filter": "filtered", "refusal": "filtered"}


def read_prompts(path):
    with open(path, encoding="utf-8-sig") as lines:
        yield from (line.removesuffix("\n") for line in lines if line.strip())


def stop_if_the_store_fails(record):
    """The cache would only warn, but a batch should not pay for answers that it cannot keep."""
    if getattr(record, "store_error", None):
        raise OSError(record.getMessage())
    return True


async def answer_all(prompts, store, on_row):
    async def work():
        for prompt in prompts:  # an iterator, which the workers share
            try:
                async with turns.setdefault(prompt, asyncio.Lock()):  # an equal line is then a hit
                    answer = await client.complete(base.user(prompt))
                outcome, text = OUTCOMES.get(answer.finish, "cut"), answer.text
            except Error as error:
                outcome, text = "failed", f"{error} {error.server_message or ''}"
            on_row({"prompt": prompt, "outcome": outcome, "text": text})

    logging.getLogger("svir").addFilter(stop_if_the_store_fails)
    base, turns = Request(os.environ["SVIR_MODEL"], max_tokens=512), WeakValueDictionary()
    layers = [Cache(store), Retry.transient(5, until="end"), LIMIT, Timeout.total(600)]
    async with Client.openai(os.environ["SVIR_URL"], layers=layers) as client:
        await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


def main(run):
    def on_row(row):
        print(json.dumps(row))
        if row["outcome"] == "failed" and not counts["failed"]:
            bar.write(f"The first failure: {row['text']!r}", sys.stderr)
        counts[row["outcome"]] += 1
        bar.update()

    if len(sys.argv) != 3 or not {"SVIR_URL", "SVIR_MODEL"} <= os.environ.keys():
        sys.exit(__doc__)
    counts = Counter(whole=0, cut=0, filtered=0, failed=0)
    try:
        with tqdm(total=sum(1 for _ in read_prompts(sys.argv[1]))) as bar:
            run(read_prompts(sys.argv[1]), sys.argv[2], on_row)
    except UnicodeDecodeError:
        sys.exit(f"Stopped: save {sys.argv[1]} as UTF-8.")
    except (Error, OSError, ValueError, KeyboardInterrupt) as reason:
        sys.exit(f"Stopped: {str(reason) or 'interrupted'}")
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()), file=sys.stderr)
    sys.exit(1 if counts["failed"] else 0)


if __name__ == "__main__":
    main(lambda *arguments: asyncio.run(answer_all(*arguments)))
