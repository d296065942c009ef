"""Running real agents through `svir serve`, on a backend that plays the model's part.

Agents call home by default, so nothing here runs where any network but loopback exists. Each run
has a fresh home folder, an environment with only what is listed here, and a dummy key.
`nox -s agents` installs the agents in the folder SVIR_AGENTS and makes the network namespace.
"""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import ToolCall, ToolResult

from ..server.hosting import read_request, svir_serve

MARKS = [
    pytest.mark.live,
    pytest.mark.skipif("SVIR_AGENTS" not in os.environ, reason="`nox -s agents` runs these"),
]
INSTALLED = Path(os.environ.get("SVIR_AGENTS", ""))
PACKAGES = INSTALLED / "node_modules"
KEY = "dummy"
JOB = "Read notes.txt and picture.png, and bring the notes up to date."
DONE = "Tadaa!"  # one word, so that it is one event in an agent's output


class Agent:
    """How to start one agent, and what it calls its tools."""

    name: str

    def prepare(self, home, url):
        """Write the agent's settings in `home`. Return its command and its environment."""
        raise NotImplementedError

    def read(self, path):
        """Return the name and the arguments of the tool call that reads a text file."""
        raise NotImplementedError

    def view(self, path):
        return self.read(path)

    def edit(self, path, old, new):
        raise NotImplementedError


class Codex(Agent):
    """`provider` names one of the user's own. None is the built-in one, which uses a WebSocket."""

    def __init__(self, model="gpt-5.5", provider="local"):
        self.model, self.provider = model, provider
        self.name = "codex" if provider else "codex-websocket"

    def prepare(self, home, url):
        own_provider = f"""
            model_provider = "local"
            [model_providers.local]
            name = "{self.provider}"
            base_url = "{url}/v1"
            wire_api = "responses"
            env_key = "CODEX_API_KEY"
        """
        (home / "config.toml").write_text(f"""
            model = "{self.model}"
            check_for_update_on_startup = false
            {own_provider if self.provider else f'openai_base_url = "{url}/v1"'}
            [analytics]
            enabled = false
        """)
        options = "--skip-git-repo-check", "-s", "workspace-write"
        command = [PACKAGES / ".bin/codex", "exec", *options, JOB]
        return command, {"CODEX_HOME": str(home), "CODEX_API_KEY": KEY}

    def read(self, path):
        return "exec_command", {"cmd": f"cat {path.name}"}

    def view(self, path):
        return "view_image", {"path": str(path)}

    def edit(self, path, old, new):
        patch = (
            f"*** Begin Patch\n*** Update File: {path.name}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        )
        return "apply_patch", {"input": patch}


class ClaudeCode(Agent):
    name = "claude-code"

    def prepare(self, home, url):
        program = PACKAGES / "@anthropic-ai/claude-code-linux-x64/claude"
        options = "--output-format", "stream-json", "--verbose", "--allowedTools", "Read,Edit,Write"
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "DISABLE_AUTOUPDATER": "1"}
        return [program, "-p", JOB, *options], env

    def read(self, path):
        return "Read", {"file_path": str(path)}

    def edit(self, path, old, new):
        return "Edit", {"file_path": str(path), "old_string": old, "new_string": new}


class GeminiCli(Agent):
    name = "gemini-cli"

    def prepare(self, home, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        (home / ".gemini").mkdir()
        (home / ".gemini/settings.json").write_text(json.dumps(settings))
        program = PACKAGES / "@google/gemini-cli/bundle/gemini.js"
        command = ["node", program, "-p", JOB, "--approval-mode", "auto_edit", "-o", "stream-json"]
        return command, {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def read(self, path):
        return "read_file", {"file_path": str(path)}

    def edit(self, path, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Update the notes."}
        return "replace", {"file_path": str(path), **change}


class Vercel(Agent):
    def __init__(self, provider):
        self.provider = provider
        self.name = f"vercel-{provider}"

    def prepare(self, home, url):
        # Node looks for a module's imports beside the module.
        program = shutil.copy(Path(__file__).with_name("vercel-agent.mjs"), home)
        (home / "node_modules").symlink_to(PACKAGES)
        return ["node", program, self.provider, JOB], {"URL": url, "KEY": KEY}

    def read(self, path):
        return "read", {"path": str(path)}

    def view(self, path):
        return "view", {"path": str(path)}

    def edit(self, path, old, new):
        return "write", {"path": str(path), "text": f"{new}\n"}


def call(id, name, arguments):
    return ToolCall(id, name, json.dumps(arguments))


def calling(id, name, arguments, **options):
    """A reply that thinks and then calls one tool."""
    return Reply(reasoning=f"Now {id}.", calls=[call(id, name, arguments)], **options)


def parts(request, kind):
    return [part for each in request.messages for part in each.parts if isinstance(part, kind)]


def results(request):
    return {part.call_id: part for part in parts(request, ToolResult)}


@dataclass
class Run:
    status: int
    output: str  # what the agent printed
    log: str  # what the gateway printed
    bodies: list  # the JSON that the backend received
    requests: list  # the same, as values


def run(agent, folder, protocol, *replies):
    """Run the agent in `folder`, through a gateway whose backend gives these replies."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    assert [link["ifname"] for link in links if link] == ["lo"]
    options = "--protocol", protocol, "--client-key-env", "KEY"
    with (
        MockServer(*replies) as backend,
        svir_serve("--url", backend.url, *options, env={"KEY": KEY}) as gateway,
        tempfile.TemporaryDirectory(dir=Path.home()) as home,  # Codex refuses one under /tmp
    ):
        command, env = agent.prepare(Path(home), gateway.url)
        done = subprocess.run(
            ["timeout", "--signal=KILL", "90", *command],  # which ends the agent's children too
            cwd=folder,
            env={"PATH": f"{INSTALLED}/node/bin:/usr/bin:/bin", "HOME": home, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        gateway.terminate()
        log = gateway.stderr.read()
    print(done.stdout, log, sep="\n")  # pytest shows these if the test fails
    assert done.returncode >= 0, "the agent did not end by itself"
    bodies = [each.json() for each in backend.requests]
    requests = [read_request(protocol, body) for body in bodies]
    return Run(done.returncode, done.stdout, log, bodies, requests)
