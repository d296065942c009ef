"""Callers with different keys share a gateway, and must not notice each other."""

import hashlib
import json
import random

import anyio
import httpx
import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Cache
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Request, Tool

from ..recordings import PROTOCOLS
from .hosting import HTTP, body_of, url_for

HI = Request("m", max_tokens=9).user("Hi")
TOO_MANY_TOKENS = 90_000
QUOTED = "Unsupported parameter: 'max_tokens'"  # a prompt that the backend's error repeats


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("context", "hits"),
    [({}, [None, "hit", None]), ({"cache_scope": "all"}, [None, "hit", "hit"])],
)
def test_each_key_has_its_own_cache_unless_a_scope_is_set(gateway, context, hits, stream):
    options = {"layers": [Cache({})]}
    served = gateway("chat", client_options=options, authenticate=lambda key: context)
    url, body = url_for(served.url, "chat", HI), body_of("chat", HI) | {"stream": stream}
    responses = [HTTP.post(url, json=body, headers={"x-api-key": key}) for key in "aab"]
    assert [response.headers.get("x-svir-cache") for response in responses] == hits
    assert len(served.backend.requests) == hits.count(None)


def random_request(rng):
    """Return a protocol, a URL and a body, which may be invalid."""
    front = rng.choice(sorted(PROTOCOLS))
    request = Request(
        "m",
        max_tokens=rng.choice([16, 2000, 2000, TOO_MANY_TOKENS]),
        temperature=rng.choice([None, None, 0.5, 1.0]),
        reasoning_effort=rng.choice([None, None, "low", "high"]),
        tools=rng.choice([(), (), [Tool("f", "A tool.", {"type": "object"})]]),
    ).user(rng.choice(["Hi", "Hi", "Hi", "forbidden", "Hi", QUOTED]))
    body = body_of(front, request)
    body |= rng.choice([{}] * 8 + [{"unknown": 1}, {"messages": 1, "input": 1, "contents": 1}])
    if front == "chat" and rng.random() < 0.3:
        body["stream_options"] = {"continuous_usage_stats": True}
    return front, url_for("http://gateway.test", front, request), body


def refusal_of(body):
    """Return what a fussy backend objects to. That depends on the body alone."""
    text = json.dumps(body)
    if str(TOO_MANY_TOKENS) in text:
        name = next((key for key in body if key.startswith("max_")), "maxOutputTokens")
        return f"{name} is too large: {TOO_MANY_TOKENS}. This model supports at most 8192"
    if '"temperature": 0.5' in text:
        return "Unsupported value: 'temperature' does not support 0.5 with this model"
    if '"high"' in text.lower() and '"tools"' in text:
        return "reasoning_effort is not supported with tools"
    if "unknown" in body:
        return "Unrecognized request argument supplied: unknown"
    for key in body.get("stream_options", {}).keys() - {"include_usage"}:
        return f"Unknown parameter: 'stream_options.{key}'."
    if "reasoning_effort" in body and body.get("max_tokens", 9999) < 1024:
        return "max_tokens must be greater than the budget of this reasoning_effort."
    if QUOTED in text:
        return f"This prompt is not allowed: {QUOTED}"
    return "Bad request" if "forbidden" in text else None


async def what_b_sees(back, requests):
    """Return each of tenant B's answers, with the bodies that the backend accepted for it."""

    def reply(received):
        if refusal := refusal_of(received.json()):
            return Reply(refusal, status=400)
        accepted.append(received.json())
        return Reply(f"{tenant}:{hashlib.sha256(received.body).hexdigest()}")

    seen = []
    transport, layers = ScriptedTransport(reply), [Cache({})]
    client = Client("http://models.test", protocol=back, transport=transport, layers=layers)
    app = Gateway(client, authenticate=lambda key: {})
    async with client, httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
        for tenant, (front, url, body) in requests:
            accepted = []
            response = await http.post(url, json=body, headers={"x-api-key": tenant})
            if response.is_success:
                *_, last = PROTOCOLS[front].Decoder().decode([response.content])
                answer = last.completion.text
            else:
                answer = response.text
            if tenant == "b":
                seen.append((response.status_code, answer, accepted))
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_what_one_tenant_gets_never_depends_on_what_another_sent(back, seed):
    rng = random.Random(seed)
    pool = [random_request(rng) for _ in range(25)]
    mixed = [(rng.choice("aab"), rng.choice(pool)) for _ in range(75)]
    alone = anyio.run(what_b_sees, back, [each for each in mixed if each[0] == "b"])
    assert {status for status, _, _ in alone} == {200, 400}
    assert anyio.run(what_b_sees, back, mixed) == alone
