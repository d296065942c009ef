"""The real Codex CLI, through `svir serve`, on a scripted back end: `nox -s codex`.

Codex calls home by default, so these tests refuse to run where any network but loopback exists.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import ToolCall, ToolResult

from ..server.hosting import read_request, svir_serve

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif("SVIR_CODEX" not in os.environ, reason="`nox -s codex` runs these"),
]

CONFIG = """
model = "{model}"
model_provider = "local"
check_for_update_on_startup = false
[analytics]
enabled = false
[model_providers.local]
name = "local"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "LOCAL_KEY"
"""
PATCH = '*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new "é"\n*** End Patch\n'


@pytest.fixture
def codex(tmp_path):
    """Run Codex on these replies. Return what it printed, and the back end's requests."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    assert [link["ifname"] for link in links if link] == ["lo"]

    def run(protocol, model, *replies):
        options = "--protocol", protocol, "--client-key-env", "LOCAL_KEY"
        with (
            MockServer(*replies) as server,
            svir_serve("--url", server.url, *options, env={"LOCAL_KEY": "key"}) as gateway,
            tempfile.TemporaryDirectory(dir=Path.home()) as home,  # it refuses one under /tmp
        ):
            Path(home, "config.toml").write_text(CONFIG.format(model=model, url=gateway.url))
            command = [os.environ["SVIR_CODEX"], "exec", "--skip-git-repo-check"]
            done = subprocess.run(
                [*command, "-s", "workspace-write", "Do it."],
                cwd=tmp_path,
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": home,
                    "CODEX_HOME": home,
                    "LOCAL_KEY": "key",
                },
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=100,
            )
        assert done.returncode == 0, done.stderr
        return done.stdout, [read_request(protocol, each.json()) for each in server.requests]

    return run


def calling(id, name, **arguments):
    return Reply(reasoning=f"Now {id}.", calls=[ToolCall(id, name, json.dumps(arguments))])


def results(request):
    parts = [part for message in request.messages for part in message.parts]
    return {part.call_id: part.content for part in parts if isinstance(part, ToolResult)}


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_codex_edits_a_file_with_its_freeform_tool_and_runs_a_command(codex, tmp_path, protocol):
    (tmp_path / "notes.txt").write_text("old\n")
    printed, requests = codex(
        protocol,
        "gpt-5.5",
        calling("edit", "apply_patch", input=PATCH),
        calling("run", "exec_command", cmd="cat notes.txt"),
        Reply("All done."),
    )
    assert (printed, len(requests)) == ("All done.\n", 3)
    assert (tmp_path / "notes.txt").read_text(encoding="utf-8") == 'new "é"\n'
    assert 'new "é"' in results(requests[2])["run"]
    thought, call = next(m for m in requests[2].messages if m.role == "assistant").parts
    assert (thought.text, call.json()) == ("Now edit.", {"input": PATCH})
    assert protocol == "chat" or thought.opaque.data["signature"] == "mock"
    assert all(message.role != "system" for message in requests[2].messages)


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_codex_calls_a_tool_in_a_namespace(codex, tmp_path, protocol):
    printed, requests = codex(
        protocol,
        "a-local-model",
        calling("goal", "goals__get_goal"),
        calling("run", "exec_command", cmd="echo made > made.txt"),
        Reply("All done."),
    )
    assert printed == "All done.\n"
    assert "goals__get_goal" in [tool.name for tool in requests[0].tools]
    assert "goal" in json.loads(results(requests[2])["goal"])
    assert (tmp_path / "made.txt").read_text() == "made\n"


def test_codex_retries_a_cut_answer_and_runs_none_of_it(codex, tmp_path):
    cut = Reply(calls=[ToolCall("c", "exec_command", '{"cmd": "touch a b"}')], cut_after=6)
    printed, requests = codex("chat", "gpt-5.5", cut, Reply("All done."))
    assert (printed, len(requests), [*tmp_path.iterdir()]) == ("All done.\n", 2, [])
