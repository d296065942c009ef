"""What only Codex does, through `svir serve`: namespaces, compaction and the WebSocket."""

import json

import pytest

from svir_adapters.testing import Reply
from svir_core import Usage

from .agents import DONE, JOB, MARKS, Codex, calling, results, run

pytestmark = MARKS


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_codex_calls_a_tool_in_a_namespace(tmp_path, protocol):
    done = run(
        Codex(model="a-local-model"),
        tmp_path,
        protocol,
        calling("goal", "goals__get_goal", {}),
        calling("run", "exec_command", {"cmd": "echo made > made.txt"}),
        Reply(DONE),
    )
    assert (done.status, DONE in done.output) == (0, True)
    assert "goals__get_goal" in [tool.name for tool in done.requests[0].tools]
    assert "goal" in json.loads(results(done.requests[2])["goal"].content)
    assert all(message["role"] != "system" for message in done.bodies[2]["messages"][1:])
    assert (tmp_path / "made.txt").read_text() == "made\n"


@pytest.mark.parametrize("provider", ["OpenAI", None], ids=["http", "websocket"])
def test_codex_compacts_a_full_context_and_goes_on_from_the_summary(tmp_path, provider):
    summary = "The number in the file was read."
    (tmp_path / "number.txt").write_text("8675309")
    done = run(
        Codex(provider=provider),
        tmp_path,
        "chat",
        calling("read", "exec_command", {"cmd": "cat number.txt"}, usage=Usage(260_000, 10)),
        Reply(summary),
        Reply(DONE),
    )
    assert (done.status, DONE in done.output) == (0, True)
    # The gateway asked for the summary. Codex would offer no tools if it did that itself.
    assert done.bodies[1]["tool_choice"] == "none"
    _, compacting, after = map(json.dumps, done.bodies)
    assert "8675309" in compacting
    assert "8675309" not in after
    assert summary in after
    assert JOB in after


def test_codex_with_only_a_base_url_stays_on_its_websocket(tmp_path):
    reading = calling("read", "exec_command", {"cmd": "true"})
    done = run(Codex(provider=None), tmp_path, "chat", reading, Reply(DONE))
    assert (done.status, DONE in done.output, len(done.bodies)) == (0, True, 2)
    assert "200 stop in=0 out=0" in done.log  # the warm-up, which only a WebSocket has
    assert "Falling back" not in done.output  # it warns when it falls back to HTTP
