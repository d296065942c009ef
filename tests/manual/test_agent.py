"""examples/agent.py, on mock servers."""

import base64
import json
import runpy
import sys
from pathlib import Path

import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import Completion, Request, ToolCall, Usage

AGENT = Path(__file__).parents[2] / "examples" / "agent.py"
PICTURE = base64.b64encode(b"a picture")
DOWN = Reply("Overloaded.", status=529, headers={"retry-after": "0"})


def call(name, path):
    return ToolCall(
        f"{name}_{path.strip('./').partition('.')[0]}", name, json.dumps({"path": path})
    )


@pytest.fixture
def agent(tmp_path, monkeypatch, capsys):
    """Run the program in a small project. Return why it failed, if it did, and its two outputs."""
    (project := tmp_path / "project").mkdir()
    (project / "main.py").write_text("print(1 / 0)")
    (project / "shot.png").write_bytes(b"a picture")
    (tmp_path / "secret.txt").write_text("the password")
    monkeypatch.chdir(project)
    monkeypatch.setenv("SVIR_MODEL", "claude")
    monkeypatch.setenv("FALLBACK_MODEL", "local")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)

    def run(server, *prompt, fallback=None):
        monkeypatch.setenv("SVIR_URL", server.url)
        monkeypatch.setenv("FALLBACK_URL", fallback.url if fallback else "")
        monkeypatch.setattr(sys, "argv", ["agent.py", str(tmp_path / "session.json"), *prompt])
        try:
            runpy.run_path(str(AGENT), run_name="__main__")
        except SystemExit as exit:
            return exit.code, *capsys.readouterr()
        return None, *capsys.readouterr()

    return run


def test_the_agent_reads_files_and_images_and_counts_usage(agent):
    calls = [
        call("list_folder", "."),
        call("read_file", "main.py"),
        call("view_image", "shot.png"),
        call("read_file", "../secret.txt"),
    ]
    with MockServer(
        Reply("Let me look.", calls=calls, usage=Usage(100, 20)),
        Reply("It divides by zero.", usage=Usage(150, 5, cached=100)),
    ) as server:
        failure, out, err = agent(server, "Why does it fail?")
    assert (failure, out) == (None, "Let me look.\nIt divides by zero.\n")
    assert err.endswith("250 tokens in (100 cached), 25 out]\n")
    body = server.requests[1].json()
    assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "medium"})
    assert all("root" not in tool["input_schema"]["properties"] for tool in body["tools"])
    listing, source, image, refused = body["messages"][-1]["content"]
    assert (listing["content"], source["content"]) == ('["main.py","shot.png"]', "print(1 / 0)")
    assert image["content"][0]["source"]["data"] == PICTURE.decode()
    assert refused["is_error"] and b"the password" not in server.requests[1].body


def test_the_agent_falls_back_to_a_chat_server_in_mid_conversation(agent):
    looking = Reply(reasoning="Hm.", calls=[call("view_image", "shot.png")])
    with MockServer(looking, DOWN) as server, MockServer(Reply("A picture.")) as fallback:
        failure, out, _ = agent(server, "What is this?", fallback=fallback)
    [request] = fallback.requests
    assert (failure, out.strip(), request.json()["model"]) == (None, "A picture.", "local")
    assert PICTURE in request.body and b"cache_control" not in request.body


def test_the_agent_falls_back_from_a_server_that_fails_after_its_headers(agent):
    error = b'{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}'
    overloaded = Reply(body=b"event: error\ndata: " + error + b"\n\n")
    with MockServer(overloaded) as server, MockServer(Reply("Hello.")) as fallback:
        failure, out, _ = agent(server, "Hi", fallback=fallback)
    assert (failure, out.strip(), len(server.requests)) == (None, "Hello.", 3)


def test_the_agent_names_a_variable_that_is_not_set(agent, monkeypatch):
    monkeypatch.delenv("SVIR_MODEL")
    with MockServer(Reply("Hello.")) as server:
        assert "Set SVIR_MODEL" in agent(server, "Hi")[0]


def test_cut_answers_are_counted_and_the_session_goes_on(agent):
    with MockServer(
        Reply(calls=[call("view_image", "shot.png")], usage=Usage(100, 10)),
        Reply("It shows a", cut_after=4, usage=Usage(200, 3)),
        Reply("It shows a cat and", finish="length", usage=Usage(200, 5)),
        Reply("A dog.", usage=Usage(300, 2)),
    ) as server:
        failure, _, err = agent(server, "What is this?")
        assert "truncated_stream" in failure and "300 tokens in" in err
        Path("shot.png").unlink()
        failure, _, err = agent(server)
        assert "length" in failure and "500 tokens in" in err
        assert server.requests[2].body == server.requests[1].body
        failure, _, err = agent(server, "And what?")
        assert failure is None and "800 tokens in (0 cached), 17 out" in err
        assert "give a prompt" in agent(server)[0]


@pytest.mark.parametrize("prompt", [[], ["Be brief."]])
def test_the_agent_resumes_between_a_tool_call_and_its_result(agent, tmp_path, prompt):
    calling = Completion("tool_calls", [call("read_file", "main.py")])
    request = Request("claude").user("Why does it fail?").assistant(calling)
    saved = {"request": request.to_dict(), "spent": {"input": 1, "output": 1}}
    (tmp_path / "session.json").write_text(json.dumps(saved))
    with MockServer() as server:
        assert agent(server, *prompt)[0] is None
    assert server.requests[0].json()["messages"][2]["content"][0]["content"] == "print(1 / 0)"
