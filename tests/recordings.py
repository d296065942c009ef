"""The recorded responses in tests/cases, and in $SVIR_HOSTED_CASES and $SVIR_GEMINI_CASES."""

import json
import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from svir_core import (
    anthropic_messages,
    gemini,
    is_event_stream,
    ollama,
    openai_chat,
    openai_responses,
)

# A protocol that is added here joins the cases, the properties and the fuzzer.
PROTOCOLS = {
    package.PROTOCOL.name: package.PROTOCOL
    for package in (openai_chat, anthropic_messages, openai_responses, gemini, ollama)
}

FOLDER = Path(__file__).parent / "cases"
HOSTED = os.environ.get("SVIR_HOSTED_CASES")
GEMINI = os.environ.get("SVIR_GEMINI_CASES")


@dataclass(frozen=True, repr=False)
class Case:
    name: str
    protocol: str
    status: int
    headers: dict
    body: bytes
    expect: dict

    def __repr__(self):
        return self.name

    @property
    def is_stream(self):
        return is_event_stream(self.status, self.headers)

    @property
    def is_for_a_decoder(self):
        """A lenient client goes by the first bytes of a success that has another content type."""
        looks_right = self.body.lstrip().startswith((b"data:", b"event:", b"{", b"["))
        return self.is_stream or (self.status == 200 and looks_right)


PACKAGES = {
    name: import_module(p.Encoder.__module__.rpartition(".")[0]) for name, p in PROTOCOLS.items()
}


def load(path):
    case = json.loads(path.read_bytes())
    in_file = "file" in case
    return Case(
        name=path.stem,
        protocol=case["protocol"],
        status=case.get("status", 200),
        headers=case.get("headers", {"content-type": "text/event-stream"}),
        body=(path.parent / case["file"]).read_bytes()
        if in_file
        else "".join(case["body"]).encode(),
        expect=case["expect"],
    )


def load_all(*folders):
    paths = (path for folder in folders if folder for path in sorted(Path(folder).glob("*.json")))
    return [*map(load, paths)]


OWN = load_all(FOLDER / "reports", FOLDER / "local", FOLDER / "written")
CASES = OWN + load_all(HOSTED, GEMINI)
BY_NAME = {case.name: case for case in CASES}
ANSWERS = [case for case in CASES if "error" not in case.expect]
