"""`svir demo` replays two recorded answers through the real client."""

from argparse import Namespace
from importlib.resources import files

from svir_core import Request

from ... import SyncClient
from ...layers import Retry, Timeout, Trace
from ...testing import MockServer, Reply
from .._terminal import note, show, summary

# What llama.cpp was asked when it gave each recording.
_PROMPTS = {
    "reasoning.sse": "Is it wet?",
    "calls.sse": "What is the weather in Paris and Zürich?",
}


def run(arguments: Namespace) -> int:
    note("This is a replay: two answers recorded from llama.cpp, sent by a mock server on loopback")
    note("through the real client. For a real model, use `svir ask`.")
    folder = files("svir_adapters.cli") / "recordings"
    replies = [Reply(body=(folder / name).read_bytes(), pace=0.01) for name in _PROMPTS]
    layers = [Retry.transient(3), Timeout.first_token(60), Trace()]
    with MockServer(*replies) as server, SyncClient.openai(server.url, layers=layers) as client:
        for prompt in _PROMPTS.values():
            note(f"\n> {prompt}")
            with client.stream(Request("smollm2").user(prompt)) as stream:
                note(summary(show(stream), with_speed=False))
    return 0
