"""Running `svir serve --config`, and reading what it reports."""

import hashlib
import json
import threading
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from ..server.hosting import HTTP, svir_serve, wait_until

ADA, BOB = "ada-0123456789-key", "bob-9876543210-key"


def key_table(name, key, more=""):
    return f'[keys.{name}]\nsha256 = "{hashlib.sha256(key.encode()).hexdigest()}"\n{more}\n'


@contextmanager
def team_gateway(folder, config, *options, env=()):
    """Yield the process. Its `lines` grow as it logs, and `calls()` are those about calls."""
    (path := folder / "svir.toml").write_text(config, encoding="utf-8")
    with svir_serve("--config", path, "--log-format", "json", *options, env=env) as process:
        lines = process.lines = []

        def read():
            for line in process.stderr:
                lines.append(line)

        def calls(count=0):
            def so_far():
                return [json.loads(line) for line in lines if '"outcome"' in line]

            wait_until(lambda: len(so_far()) >= count)
            return so_far()

        process.calls = calls
        (reader := threading.Thread(target=read)).start()
        try:
            yield process
        finally:
            process.terminate()
            reader.join(60)


def ask(url, model, key=ADA, text="Hi", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
    headers = {"authorization": f"Bearer {key}"}
    return HTTP.post(f"{url}/v1/chat/completions", json=body, headers=headers)


def scrape(url, key=ADA):
    response = HTTP.get(f"{url}/metrics", headers={"authorization": f"Bearer {key}"})
    families = text_string_to_metric_families(response.raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
