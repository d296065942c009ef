"""llm-comply, a public conformance checker, against `svir serve`: `nox -s comply`."""

import json
import os
import subprocess
import sys

import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import ToolCall

from ..server.hosting import read_request, svir_serve

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif("SVIR_COMPLY" not in os.environ, reason="`nox -s comply` runs these"),
]

# The specification that the checker bundles has these events, but its table of names lacks `_text`.
MISNAMED = "unknown SSE event type: response.reasoning_summary_text."
OPTIONS = {
    "open-responses": "-u {url}/v1",
    "openai-chat": "-u {url}/v1",
    "anthropic": "-u {url}/v1 --auth-header x-api-key --no-bearer -H anthropic-version:2023-06-01",
    "google-genai": "-u {url} --auth-header x-goog-api-key --no-bearer",
}


@pytest.mark.parametrize("format", OPTIONS)
@pytest.mark.parametrize("backend", ["chat", "messages"])
def test_the_gateway_passes_every_check(backend, format):
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    assert [link["ifname"] for link in links if link] == ["lo"]

    def reply(received):
        request = read_request(backend, received.json())
        if request.tools and request.messages[-1].role == "user":
            return Reply(calls=[ToolCall("call_1", request.tools[0].name, '{"location": "Oslo"}')])
        return Reply("Hello there.", reasoning="A greeting.")

    with (
        MockServer(reply) as server,
        svir_serve("--url", server.url, "--protocol", backend) as gateway,
    ):
        options = OPTIONS[format].format(url=gateway.url).split()
        command = [sys.executable, "-m", "llm_comply.cli", "--format", format, "-k", "k", "--json"]
        checker = subprocess.run([*command, *options], capture_output=True, text=True, timeout=120)
    results = json.loads(checker.stdout)["results"]
    errors = [(r["id"], error) for r in results if r["status"] == "failed" for error in r["errors"]]
    assert [(id, error) for id, error in errors if MISNAMED not in error] == []
    assert sum(result["status"] == "passed" for result in results) >= 8
