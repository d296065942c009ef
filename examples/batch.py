"""Answer every line of a file. After a kill, the same command goes on where it stopped.

Run it with: SVIR_URL=http://localhost:8080/v1 SVIR_MODEL=m python batch.py prompts.txt answers.db
"""

import argparse
import asyncio
import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from svir_adapters import Client
from svir_adapters.layers import Concurrency, Retry, Timeout
from svir_core import Error, Request

URL, MODEL = os.environ["SVIR_URL"], os.environ["SVIR_MODEL"]
IN_FLIGHT = 32


def paths():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", help="a text file with one prompt on each line")
    parser.add_argument("answers", help="an SQLite file, which is made if it is missing")
    arguments = parser.parse_args()
    return arguments.prompts, os.path.abspath(arguments.answers)


def connect(path):
    store = sqlite3.connect(path, isolation_level=None, timeout=60)  # each row commits by itself
    store.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS answers (model, prompt, completion, PRIMARY KEY (model, prompt));
    """)
    return closing(store)


def unanswered(prompts_path, path):
    prompts = Path(prompts_path).read_text(encoding="utf-8-sig").split("\n")
    with connect(path) as store:
        rows = store.execute("SELECT prompt FROM answers WHERE model = ?", [MODEL])
        answered = {prompt for (prompt,) in rows}
    return [prompt for prompt in dict.fromkeys(prompts) if prompt and prompt not in answered]


async def answer_all(prompts, path, on_progress=lambda: None):
    """Store each answer as it comes, and return the errors. Those prompts stay unanswered."""
    base = Request(MODEL, max_tokens=512)
    layers = [Concurrency(IN_FLIGHT), Retry.transient(5), Timeout.total(600)]
    errors = []

    async def answer(prompt):
        try:
            completion = await client.complete(base.user(prompt))
        except Error as error:
            errors.append(error)
        else:
            row = MODEL, prompt, json.dumps(completion.to_dict())
            store.execute("INSERT INTO answers VALUES (?, ?, ?)", row)
        on_progress()

    with connect(path) as store:
        async with Client.openai(URL, layers=layers) as client:
            await asyncio.gather(*map(answer, prompts))
    return errors


def report(errors):
    if errors:
        first = f"{errors[0]}\nserver_message: {errors[0].server_message!r}"
        sys.exit(f"{len(errors)} prompts failed; run this again. The first: {first}")


if __name__ == "__main__":
    prompts_path, path = paths()
    prompts = unanswered(prompts_path, path)
    with tqdm(total=len(prompts)) as bar:
        errors = asyncio.run(answer_all(prompts, path, bar.update))
    report(errors)
