"""A gateway without sockets, and the object that each official SDK builds from a response."""

import asyncio
import json

import anthropic
import httpx
import httpx2
import openai
from google import genai
from google.genai import types

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import Reply, ScriptedTransport

from .. import wire
from .sdks import TLS

URL = "http://127.0.0.1:9"  # nothing connects to it
HI = [{"role": "user", "content": "Hi"}]
BODIES = {
    "chat": {"model": "m", "messages": HI, "stream_options": {"include_usage": True}},
    "messages": {"model": "m", "max_tokens": 9001, "messages": HI},
    "responses": {"model": "m", "input": "Hi"},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
    "ollama": {"model": "m", "messages": HI},
}
_PATHS = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}


def relay(front, back, reply, *, streams=(True,), layers=(), **fields):
    """Return the gateway's response to one request for each of `streams`."""
    reply = Reply(body=reply) if isinstance(reply, bytes) else reply

    async def post(http, stream):
        if front == "gemini":
            method = "streamGenerateContent?alt=sse" if stream else "generateContent"
            return await http.post(f"/v1beta/models/m:{method}", json=BODIES[front] | fields)
        body = BODIES[front] | fields | {"stream": stream}
        return await http.post(
            "/api/chat" if front == "ollama" else "/v1" + _PATHS[front], json=body
        )

    async def run():
        transport = ScriptedTransport(reply)
        async with Client(URL, protocol=back, transport=transport, layers=layers) as client:
            app = httpx.ASGITransport(Gateway(client, store=False))  # or ids would be its own
            async with httpx.AsyncClient(transport=app, base_url="http://127.0.0.1") as http:
                return [await post(http, stream) for stream in streams]

    return asyncio.run(run())


def sse(*events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    lines = (f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(named, events, strict=True))
    return "".join(lines).encode()


def stream_of(protocol, events):
    return wire.lines(*events) if protocol == "ollama" else sse(*events)


def events_in(stream):
    lines = stream.decode().splitlines()
    return [
        json.loads(line.removeprefix("data: "))
        for line in lines
        if line.startswith(("data: {", "{"))
    ]


def built_by_sdk(protocol, stream):
    """Return, as JSON, the final object that the protocol's SDK builds from a stream."""

    def http(module):
        def respond(request):
            headers = {"content-type": "text/event-stream"}
            return module.Response(200, headers=headers, content=stream)

        return module.Client(transport=module.MockTransport(respond), trust_env=False)

    options = {"base_url": URL, "api_key": "k", "max_retries": 0}
    if protocol == "gemini":
        arguments = {"verify": TLS, "ssl": TLS, "trust_env": False}
        options = types.HttpOptions(
            base_url=URL, httpx_client=http(httpx), async_client_args=arguments
        )
        with genai.Client(api_key="k", http_options=options) as sdk:
            chunks = list(sdk.models.generate_content_stream(model="m", contents="Hi"))
        skipped = {"sdk_http_response"}
        dumps = [c.model_dump(mode="json", exclude_none=True, exclude=skipped) for c in chunks]
        return merged_gemini(dumps)
    if protocol == "messages":
        sdk = anthropic.Anthropic(http_client=http(httpx2), **options)
        with sdk.beta.messages.stream(**BODIES[protocol]) as events:
            built = events.get_final_message()
    elif protocol == "chat":
        sdk = openai.OpenAI(http_client=http(httpx2), **options)
        with sdk.chat.completions.stream(**BODIES[protocol]) as events:
            built = events.until_done().current_completion_snapshot
    else:
        sdk = openai.OpenAI(http_client=http(httpx2), **options)
        with sdk.responses.stream(**BODIES[protocol]) as events:
            built = list(events)[-1].response
    return built.model_dump(mode="json", exclude_unset=True, warnings=False)


def merged_gemini(chunks):
    """Google's SDK builds no final object, so join the text and keep the last of each field."""
    whole, candidate, parts = {}, {}, []
    for chunk in chunks:
        whole |= chunk
        for each in chunk.get("candidates", [])[:1]:
            candidate |= each
            for part in each.get("content", {}).get("parts", []):
                is_plain = part.keys() <= {"text", "thought"}
                if is_plain and not part.get("text"):
                    continue
                if is_plain and parts and parts[-1] | {"text": ""} == part | {"text": ""}:
                    part = part | {"text": parts.pop()["text"] + part["text"]}
                parts.append(part)
    content = candidate.get("content", {}) | {"parts": parts}
    return whole | {"candidates": [candidate | {"content": content}]}


def lost(before, after, path=""):
    """Yield the path of each value in `before` that `after` lacks. Null is no value."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from lost(value, after.get(key), f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for old, new in zip(before, after, strict=True):
            yield from lost(old, new, path)
    elif before is not None and before != after:
        yield path
