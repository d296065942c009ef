"""The recorded responses in tests/cases, and those in $SVIR_HOSTED_CASES if it is set."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from svir_core import anthropic_messages, is_event_stream, openai_chat, openai_responses

# A protocol that is added here joins the cases, the properties and the fuzzer.
PROTOCOLS = {
    package.PROTOCOL.name: package.PROTOCOL
    for package in (openai_chat, anthropic_messages, openai_responses)
}

FOLDER = Path(__file__).parent / "cases"
HOSTED = os.environ.get("SVIR_HOSTED_CASES")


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


OWN = [load(p) for name in ("reports", "local") for p in sorted((FOLDER / name).glob("*.json"))]
CASES = OWN + [load(path) for path in (sorted(Path(HOSTED).glob("*.json")) if HOSTED else [])]
BY_NAME = {case.name: case for case in CASES}
ANSWERS = [case for case in CASES if "error" not in case.expect]
