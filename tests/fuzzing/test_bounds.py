"""Hostile input ends in `response_limit`, in a process whose memory is capped."""

import subprocess
import sys

import pytest

from svir_core import error_for

SCRIPT = r"""
import itertools, resource
from svir_core import Decoder, Error, Limits

resource.setrlimit(resource.RLIMIT_AS, (200 * 2**20, 200 * 2**20))
delta = b'data: {"choices":[{"delta":%%s}]}\n\n'
try:
    for _ in Decoder(limits=Limits(wire_bytes=32 * 2**20)).decode(map(%s, itertools.count())):
        pass
except Error as error:
    print(error.kind)
"""

ENDLESS = {
    "line": r"lambda n: b'x' * 65536",
    "comment": r"lambda n: b':' * 65536",
    "event": r"lambda n: b'data: x\n' * 8192",
    "answer": r"""lambda n: delta % b'{"content":"word "}' * 1000""",
    "white space": r"""lambda n: delta % b'{"content":"  "}' * 1000""",
    "calls": r"""lambda n: delta % (b'{"tool_calls":[{"index":%d,"id":"x"}]}' % n)""",
    "nesting": r"""lambda n: delta % (b'[' * 10**7)""",
    "number": r"""lambda n: delta % (b'9' * 10**7)""",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_endless_input_hits_the_response_limit(name):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT % ENDLESS[name]], text=True)
    assert output == "response_limit\n"


GEMINI_SCRIPT = SCRIPT.replace("import Decoder, Error, Limits", "import Error, Limits, gemini")
GEMINI_SCRIPT = GEMINI_SCRIPT.replace("in Decoder(", "in gemini.Decoder(").replace(
    '{"choices":[{"delta":%%s}]}', '{"candidates":[{"content":{"parts":[%%s]}}]}'
)
OPEN_CALL = b'{"functionCall":{"id":"c","name":"f","willContinue":true,"partialArgs":[%s]}}'
PIECE = OPEN_CALL % b'{"jsonPath":"$.a","stringValue":"%s"}' % (b"x" * 1000)
ENDLESS_ON_GEMINI = {
    "answer": r"""lambda n: delta % b'{"text":"word "}' * 1000""",
    "calls": r"""lambda n: delta % b'{"functionCall":{"name":"f"}}'""",
    "arguments": f"lambda n: delta % {PIECE!r}",
    "signatures": r"""lambda n: delta % (b'{"thoughtSignature":"%s"}' % (b's' * 1000))""",
    "image": r"""lambda n: b'A' * 65536 if n else delta[:-7] % b'{"inlineData":{"data":"'""",
    "array": r"""lambda n: b'[{}' if n == 0 else b',{}\n\n' * 9 + b' ' * 65536""",
}


@pytest.mark.parametrize("name", ENDLESS_ON_GEMINI)
def test_endless_input_on_gemini_hits_the_response_limit(name):
    script = GEMINI_SCRIPT % ENDLESS_ON_GEMINI[name]
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "response_limit\n"


OLLAMA_SCRIPT = SCRIPT.replace("import Decoder, Error, Limits", "import Error, Limits, ollama")
OLLAMA_SCRIPT = OLLAMA_SCRIPT.replace("in Decoder(", "in ollama.Decoder(").replace(
    r'data: {"choices":[{"delta":%%s}]}\n', '{"message":%%s}'
)
ENDLESS_ON_OLLAMA = {
    **{name: ENDLESS[name] for name in ("line", "answer", "nesting", "number")},
    "calls": r"""lambda n: delta % b'{"tool_calls":[{"function":{"name":"f"}}]}'""",
    "indented object": r"""lambda n: b' \n' * 32768 if n else b'{\n'""",
}


@pytest.mark.parametrize("name", ENDLESS_ON_OLLAMA)
def test_endless_input_on_ollama_hits_the_response_limit(name):
    script = OLLAMA_SCRIPT % ENDLESS_ON_OLLAMA[name]
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "response_limit\n"


@pytest.mark.parametrize(
    "unit", [b"context ", b"prompt exceeds ", b"input ", b"[", b'{"a":', b"9", b" ", b"messages.1"]
)
@pytest.mark.parametrize("start", [b"", b'{"error": {"message": "'])
def test_a_large_repetitive_error_body_is_still_classified(unit, start):
    body = start + unit * (65_000 // len(unit)) + b'"}}'
    assert error_for(400, {}, body).kind == "invalid_request"
