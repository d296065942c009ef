"""Real agents do one job through `svir serve`, on a healthy backend and on a failing one."""

import base64
import json
import re

import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import Reasoning, Request

from ..server.hosting import HTTP, body_of, read_request, url_for
from .agents import (
    DONE,
    MARKS,
    ClaudeCode,
    Codex,
    GeminiCli,
    Vercel,
    call,
    calling,
    parts,
    results,
    run,
)

pytestmark = MARKS

AGENTS = [Codex(), ClaudeCode(), GeminiCli(), Vercel("openai")]
MORE_PROVIDERS = [Codex(provider=None), Vercel("anthropic"), Vercel("google")]
OLD, NEW = "The door is grün.", 'The door is "blå".'
PICTURE = (  # a blue square, as PNG
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEE"
    "lEQVR42mNgYPiPAw0pCQCpcD/B/MtF/AAAAABJRU5ErkJggg=="
)

SUMMARY = "The notes and the picture were read."
RATE_LIMIT_EVENTS = {
    "chat": b'data: {"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}\n\n',
    "messages": b"event: error\n"
    b'data: {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}\n\n',
}
OVERFLOWS = {
    "chat": "This model's maximum context length is 128000 tokens. "
    "However, your messages resulted in 130000 tokens.",
    "messages": "prompt is too long: 210000 tokens > 200000 maximum",
}
TOO_MANY_TOKENS = {
    "chat": "max_tokens is too large: {}. This model supports at most 8192 completion tokens.",
    "messages": "max_tokens: {} > 8192, which is the maximum allowed number of output tokens",
}


def on(agents, protocols=("chat", "messages")):
    """Run a test for each of the agents, on a backend of each of the protocols."""
    cases = [pytest.param(a, p, id=f"{a.name}-{p}") for a in agents for p in protocols]
    return pytest.mark.parametrize(("agent", "protocol"), cases)


class Job:
    """The files of the job, and a model that reads the notes, views the picture and edits.

    The model takes its next step when it has seen the result of the last one, so an agent may send
    a request again, or compact its history.
    """

    def __init__(self, agent, protocol, folder):
        self.agent, self.protocol, self.folder = agent, protocol, folder
        self.notes, picture = folder / "notes.txt", folder / "picture.png"
        self.notes.write_text(f"{OLD}\n", encoding="utf-8")
        picture.write_bytes(base64.b64decode(PICTURE))
        self.steps = [
            calling("read", *agent.read(self.notes)),
            calling("view", *agent.view(picture)),
            calling("edit", *agent.edit(self.notes, OLD, NEW)),
        ]
        self.interruptions = []  # replies that are given first, once the edit is due

    def answer(self, received):
        request = read_request(self.protocol, received.json())
        if not request.tools:  # Gemini CLI first asks a small model how hard the job is
            return Reply('{"complexity_reasoning": "x", "complexity_score": 1}')
        if self.steps and self.steps[0].calls[0].id in results(request):
            del self.steps[0]
        if self.interruptions and len(self.steps) == 1:
            return self.interruptions.pop(0)
        return self.steps[0] if self.steps else Reply(DONE)

    def run(self, answer=None):
        return run(self.agent, self.folder, self.protocol, answer or self.answer)

    def outcome(self, done):
        """Say "finished" or "failed", if the agent's status, its output and the file agree."""
        found = done.status == 0, DONE in done.output, self.notes.read_text(encoding="utf-8")
        outcomes = {(True, True, f"{NEW}\n"): "finished", (False, False, f"{OLD}\n"): "failed"}
        return outcomes.get(found, found)

    def unfinished_stream(self):
        """The events of an answer with text and two complete but wrong edits, without its ending.

        The first edit is so long that the gateway passes it on while it arrives.
        """
        edits = {"long": "Wrong. " * 100, "short": "Wrong."}
        calls = [call(id, *self.agent.edit(self.notes, OLD, new)) for id, new in edits.items()]
        reply = Reply("This answer never ends.", reasoning="Hm.", calls=calls)
        with MockServer(reply) as server:
            request = Request("m", max_tokens=9).user("Hi")
            url = url_for(server.url.removesuffix("/v1"), self.protocol, request)
            body = HTTP.post(url, json=body_of(self.protocol, request)).content
        ending = re.search(rb'"finish_reason": ?"|"stop_reason": ?"', body).start()
        return body[: body.rindex(b"\n\n", 0, ending) + 2]


@pytest.fixture
def job(agent, protocol, tmp_path):
    return Job(agent, protocol, tmp_path)


@on(AGENTS + MORE_PROVIDERS)
def test_an_agent_reads_a_file_and_an_image_and_edits_the_file(job, agent, protocol):
    done = job.run()
    assert job.outcome(done) == "finished"
    body, request = done.bodies[-1], done.requests[-1]
    assert OLD in results(request)["read"].content
    assert json.dumps(body).count(PICTURE) == 1
    thoughts = parts(request, Reasoning)
    assert [each.text for each in thoughts] == ["Now read.", "Now view.", "Now edit."]
    if protocol == "chat":
        assert body["reasoning_effort"] in ("medium", "high")
        return
    assert body["thinking"]["type"] in ("adaptive", "enabled")
    assert [each.opaque.data["signature"] for each in thoughts] == ["mock"] * 3
    # On one protocol the marks are the caller's own, and Vercel's SDK sets none.
    is_marked = "cache_control" in body["messages"][-1]["content"][-1]
    assert is_marked == (agent.name != "vercel-anthropic")


@on(AGENTS + MORE_PROVIDERS)
def test_an_agent_does_not_take_a_cut_stream_for_an_answer(job, agent):
    job.interruptions = [Reply(body=job.unfinished_stream(), cut_after=1000)]
    done = job.run()
    # Vercel's SDK never sends a request again once its stream has begun.
    assert job.outcome(done) == ("failed" if isinstance(agent, Vercel) else "finished")
    assert re.search("200 (truncated_stream|transport)", done.log)


@on(AGENTS + MORE_PROVIDERS)
def test_an_agent_does_not_take_a_stream_that_ends_in_a_429_for_an_answer(job, agent, protocol):
    job.interruptions = [Reply(body=job.unfinished_stream() + RATE_LIMIT_EVENTS[protocol])]
    done = job.run()
    assert "200 rate_limited" in done.log
    if agent.name in ("codex", "gemini-cli"):
        assert job.outcome(done) == "finished"
    else:
        assert job.outcome(done) == "failed"
        assert re.search("Slow down|429 Too Many Requests", done.output)


@on(AGENTS, ["chat"])
def test_an_agent_retries_a_429_that_comes_after_the_gateway_has_sent_its_status(job):
    # The gateway sends 200 with its first keep-alive, after 15 seconds. It would wait out a
    # shorter Retry-After itself.
    job.interruptions = [Reply("Slow down.", status=429, headers={"retry-after": "6"}, delay=16)]
    done = job.run()
    assert "200 rate_limited" in done.log
    assert job.outcome(done) == "finished"


@on(AGENTS)
def test_an_agent_compacts_or_fails_when_the_context_overflows(job, agent, protocol):
    job.interruptions = [Reply(OVERFLOWS[protocol], status=400), Reply(SUMMARY)]
    done = job.run()
    assert "400 context_overflow" in done.log
    if agent.name == "claude-code":
        assert job.outcome(done) == "finished"
        assert SUMMARY in json.dumps(done.bodies[-1])
    else:
        assert job.outcome(done) == "failed"


@on(AGENTS)
def test_an_agent_finishes_on_a_backend_that_refuses_its_max_tokens(job, agent, protocol):
    def answer(received):
        asked = received.json().get("max_tokens", 0)
        if asked > 8192:
            return Reply(TOO_MANY_TOKENS[protocol].format(asked), status=400)
        return job.answer(received)

    done = job.run(answer)
    assert job.outcome(done) == "finished"
    # Only Claude Code sets a limit. For the others the gateway does, where the backend needs one.
    has_limit = agent.name == "claude-code" or protocol == "messages"
    assert done.requests[-1].max_tokens == (8192 if has_limit else None)
