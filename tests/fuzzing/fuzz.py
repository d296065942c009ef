"""Coverage-guided fuzzing: `nox -s fuzz`, or `nox -s fuzz -- -max_total_time=1200`.

A finding is saved under .fuzz/, and libFuzzer prints its bytes. `nox -s fuzz -- FILE` repeats it.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["svir_core"]):
    import svir_core._values.stored
    import svir_core.openai_chat._from_openai  # noqa: F401

    from ..recordings import OWN, PROTOCOLS

    for protocol in PROTOCOLS.values():  # the server's role is imported on first use
        import_module(protocol.Encoder.__module__.rpartition(".")[0]).read_request  # noqa: B018

from svir_core import Limits

from ..server.bodies import BODIES
from ..wire import WHOLE_ANSWERS
from .invariants import (
    check_endpoint,
    check_error,
    check_readers,
    check_request_reader,
    check_stream,
)

TARGETS = [*PROTOCOLS, "error", "endpoint", "value", "request"]
HEAD = 6  # bytes that choose the target, the mode, the options and the cuts


def run(data):
    if len(data) < HEAD:
        return
    (target, flags, limit, *sizes), body = data[:HEAD], data[HEAD:]
    target = TARGETS[target % len(TARGETS)]
    if target in PROTOCOLS:
        check_stream(
            target,
            body,
            sizes,
            "strict" if flags & 1 else "lenient",
            think="split" if flags & 2 else "leading",
            max_tokens=4 if flags & 4 else None,
            limits=Limits(64 * limit + 1, 4 * limit + 1, 2) if flags & 8 else Limits(),
        )
    elif target == "error":
        hint = body[:limit].decode("latin-1")
        check_error(100 + 2 * flags, {"retry-after": hint, "content-type": hint}, body[limit:])
    elif target == "endpoint":
        url, key, name, value, *_ = [*body.decode(errors="replace").split("|"), None, "a", "b"]
        check_endpoint(url, key, {name or "": value or ""})
    else:
        try:
            value = json.loads(body)
        except (ValueError, RecursionError):
            return
        if target == "value":
            check_readers(value)
        else:
            check_request_reader([*PROTOCOLS][flags % len(PROTOCOLS)], value)


def seed(corpus):
    def save(name, target, body, flags=0):
        (corpus / name).write_bytes(bytes([TARGETS.index(target), flags, 0, 3, 40, 250]) + body)

    corpus.mkdir(parents=True, exist_ok=True)
    for case in OWN:
        if case.is_for_a_decoder:
            events = case.body.split(b"\n\n")  # the middle of a long stream teaches nothing
            save(case.name, case.protocol, b"\n\n".join(events[:8] + events[8:][-6:])[:4000])
        else:
            save(case.name, "error", case.body, (case.status - 100) // 2)
    for protocol, answer in WHOLE_ANSWERS.items():
        save(f"whole-{protocol}", protocol, json.dumps(answer).encode())
    for sample in (Path(__file__).parents[1] / "core" / "stored").iterdir():
        save(sample.name, "value", sample.read_bytes())
    request = json.loads(
        (Path(__file__).parents[1] / "cases/local/llama-chat-tools.json").read_bytes()
    )
    save("request", "value", json.dumps(request["request"]).encode())
    for name, body in BODIES.items():
        save(f"request-{name}", "request", json.dumps(body).encode(), [*PROTOCOLS].index(name))
    save("url", "endpoint", b"https://example.com:8/v1?a=b|key|x-name|value")


def main():
    corpus = Path(".fuzz/corpus")
    seed(corpus)
    given = sys.argv[1:]
    where = [] if any(not argument.startswith("-") for argument in given) else [str(corpus)]
    defaults = ["-max_total_time=60", "-max_len=4096", "-timeout=20", "-artifact_prefix=.fuzz/"]
    words = Path(__file__).with_name("words.dict")
    atheris.Setup([sys.argv[0], *defaults, f"-dict={words}", "-verbosity=0", *given, *where], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
