"""Seeded properties of what a backend gets of a caller's request."""

import copy
import json
import random
import re
from dataclasses import replace

import pytest

from svir_adapters import Client
from svir_adapters.layers import Cache
from svir_adapters.testing import ScriptedTransport
from svir_core import Message, Reasoning, Text, ToolResult

from ..server.forwarding import HISTORY, PAIRS, read, send, sent, without_transport
from .conversations import Conversation

SEEDS = range(25)


def body_of(protocol, seed):
    return copy.deepcopy(Conversation(protocol, seed).grow().grow().body(with_mark=True))


def markers_in(value):
    return set(re.findall(r"<<\d+>>", value if isinstance(value, str) else json.dumps(value)))


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in [*(value.values() if isinstance(value, dict) else value)]:
            yield from objects_in(inner)


def with_unknown_things(protocol, body, chooser):
    body = json.loads(json.dumps(body))
    for holder in chooser.sample([*objects_in(body)], 6):
        holder[f"unknown_{chooser.randrange(99)}"] = chooser.choice(
            ["a", 0, None, [], {"b": [1.5]}]
        )
    lists = [item.get("content") or item.get("parts") for item in body[HISTORY[protocol]]]
    lists = [each for each in lists if isinstance(each, list)]
    lists += [body["tools"], *([body["input"]] if protocol == "responses" else [])]
    for blocks in chooser.sample(lists, min(2, len(lists))):
        block = {"hologram": {"a": 1}} | ({} if protocol == "gemini" else {"type": "hologram"})
        blocks.insert(chooser.randint(0, len(blocks)), block)
    return body


@pytest.mark.parametrize("protocol", HISTORY)
def test_unknown_fields_and_blocks_arrive_wherever_they_stand(protocol):
    for seed in range(120):
        body = with_unknown_things(protocol, body_of(protocol, seed), random.Random(seed))
        got = sent(protocol, protocol, body)
        assert without_transport(protocol, got) == without_transport(protocol, body), seed


def changes_to(request, chooser):
    """Yield what a layer could make of a request, and the markers that it takes out by that."""
    position = chooser.randrange(len(request.messages))
    message = request.messages[position]

    def with_parts(parts):
        kept = [Message(message.role, parts)] if parts else []
        others = request.messages
        return request.replace(messages=[*others[:position], *kept, *others[position + 1 :]])

    if message.role == "user":
        yield with_parts([]), markers_in(repr(message))
    for n, part in enumerate(message.parts):
        before, after = message.parts[:n], message.parts[n + 1 :]
        if isinstance(part, Text | Reasoning):
            yield with_parts([*before, replace(part, text="new"), *after]), markers_in(part.text)
            yield with_parts([*before, *after]), markers_in(part.text)
        elif isinstance(part, ToolResult):
            new = replace(part, content="new")
            yield with_parts([*before, new, *after]), markers_in(part.content)

    tool, other = chooser.sample(request.tools, 2)
    yield request.replace(tools=[other]), markers_in(repr(tool))
    yield request.replace(tools=[replace(tool, description="new"), other]), {tool.description}
    yield request.replace(tools=[]), markers_in(repr(request.tools))
    yield request.replace(system=chooser.choice([None, "new"])), markers_in(request.system or "")
    yield request.replace(stop=()), set(request.stop)
    yield request.replace(response_format=None), markers_in(repr(request.response_format))
    yield request.replace(extra_for={}), markers_in(request.extra_for)


@pytest.mark.parametrize(("front", "back"), PAIRS)
def test_a_text_that_a_layer_took_out_is_never_sent_and_all_others_are(front, back):
    for seed in SEEDS if front == back else SEEDS[:5]:
        request = read(front, body_of(front, seed))
        usual = markers_in(send(request, back)[0])
        for changed, removed in changes_to(request, random.Random(seed)):
            got = markers_in(send(changed, back)[0])
            assert not got & removed, seed
            # Reasoning goes back only together with the answer that follows it.
            reasoning = markers_in(
                repr([m.parts[0] for m in request.messages if m.role == "assistant"])
            )
            assert got >= usual - removed - reasoning, seed


@pytest.mark.parametrize("protocol", HISTORY)
def test_a_change_leaves_the_other_messages_tools_and_fields_as_the_caller_spelled_them(protocol):
    for seed in SEEDS:
        body = body_of(protocol, seed)
        request = read(protocol, body)
        copied = copy.deepcopy(request.messages)  # equal, but no longer the same objects
        tools = [tool for tool in request.tools if tool.name == "f"]
        changed = request.replace(messages=copied, tools=tools, model="other").user("new")
        got = send(changed, protocol)[0]

        history = [i for i in body[HISTORY[protocol]] if i.get("type") != "additional_tools"]
        assert got[HISTORY[protocol]][:-1] == history
        assert next(o for o in objects_in(body["tools"]) if "name" in o) in objects_in(got["tools"])
        for key in body.keys() - {HISTORY[protocol], "tools", "model"}:
            assert got[key] == body[key]


@pytest.mark.parametrize("protocol", HISTORY)
@pytest.mark.parametrize(
    ("change", "old"),
    [
        ({"max_tokens": 50}, "7001"),
        ({"temperature": None}, "7002"),
        ({"temperature": 0.1}, "7002"),
        ({"reasoning_effort": None}, "5003|high"),
        ({"reasoning_effort": "low"}, "5003|high"),
    ],
)
def test_the_old_value_of_an_option_is_not_sent_under_any_spelling(protocol, change, old):
    for seed in SEEDS[:8]:
        request = read(protocol, body_of(protocol, seed))
        assert re.search(old, json.dumps(send(request, protocol)[0]))
        assert not re.search(old, json.dumps(send(request.replace(**change), protocol)[0]))


@pytest.mark.anyio
@pytest.mark.parametrize("protocol", HISTORY)
async def test_a_cache_tells_apart_any_two_requests_that_are_sent_differently(protocol):
    body = body_of(protocol, 0)
    bodies = [with_unknown_things(protocol, body, random.Random(seed)) for seed in SEEDS]
    bodies += (body | {"note": "x" * 5000 + end} for end in "ab")
    transport = ScriptedTransport()
    async with Client(
        "http://models.test", protocol=protocol, transport=transport, layers=[Cache({})]
    ) as client:
        for each in bodies * 2:
            await client.complete(read(protocol, each))
    assert len({request.body for request in transport.requests}) == len(bodies)
    assert len(transport.requests) == len(bodies)


def prompt_of(protocol, body):
    """Return the prompt as a list of blocks, without the marks, which a cache ignores."""

    def blocks(content):
        content = [{"text": content}] if isinstance(content, str) else content or []
        for block in content:
            if "text" in block:
                yield from block["text"].split("\n\n")
            else:
                yield {key: value for key, value in block.items() if "cache" not in key}

    prompt = [body.get(key) for key in ("tools", "instructions", "systemInstruction")]
    prompt += blocks(body.get("system"))
    for item in body[HISTORY[protocol]]:
        prompt.append({key: value for key, value in item.items() if key != "content"})
        prompt += blocks(item.get("content"))
    return json.loads(re.sub(r', "cache_control": {[^}]*}', "", json.dumps(prompt)))


@pytest.mark.parametrize(("front", "back"), PAIRS)
def test_each_request_of_a_growing_conversation_begins_with_the_one_before(front, back):
    for seed in SEEDS[:10]:
        conversation, earlier = Conversation(front, seed), []
        for _ in range(5):
            prompt = prompt_of(back, sent(front, back, conversation.body(with_mark=True)))
            assert prompt[: len(earlier)] == earlier and len(prompt) > len(earlier), seed
            earlier = prompt
            conversation.grow()
