"""The gateway reads and writes most bodies with orjson, which must never show."""

import json
import random

import anyio
import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import ScriptedTransport

pytestmark = pytest.mark.anyio

HI = '"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]'
SCALARS = [
    *(
        str(sign * 2**bits + step)
        for bits in (53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ),
    *("9" * 100, "0", "-0", "-0.0", "1.0", "1e2", "1e-7", "5e-324", "1.7976931348623157e308"),
    *("0.1234567890123456789012", "12345678901234567890.5", "true", "null"),
    *(
        r'"\ud800"',
        r'"\udc00\ud83d\ude00"',
        r'"\u0000\u2028\/"',
        '"é😀"',
        '" 12345678901234567890"',
    ),
]


def any_json(rng, depth=0):
    space = rng.choice(["", " ", "\n", "\t", "\r"])
    if depth == 3 or rng.random() < 0.5:
        return space + rng.choice(SCALARS)
    values = [any_json(rng, depth + 1) for _ in range(rng.randrange(3))]
    if rng.random() < 0.5:
        return f"{space}[{','.join(values)}]"
    return "{" + ",".join(f'"{rng.choice("zyé")}":{value}' for value in values) + "}"


async def relay(body, protocol="chat"):
    """Return the status that a chat caller gets, and the bodies that the backend got."""

    async def receive():
        return pending.pop() if pending else await anyio.sleep_forever()

    async def send(message):
        sent.append(message)

    pending, sent = [{"type": "http.request", "body": body.encode()}], []
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    transport = ScriptedTransport()
    async with Client("http://127.0.0.1", protocol=protocol, transport=transport) as client:
        await Gateway(client)(scope, receive, send)
    return sent[0]["status"], [request.json() for request in transport.requests]


def with_arguments(text):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": text}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Done"},
    ]
    return json.dumps({"model": "m", "messages": messages})


async def test_any_json_of_a_callers_reaches_the_backend_unchanged():
    rng = random.Random(0)
    for text in [*SCALARS, *(any_json(rng) for _ in range(100))]:
        status, [body] = await relay(f'{{{HI},"custom":[{text}]}}')
        # Unlike `==`, `repr` tells 1 from 1.0 and from true, and shows the order of keys.
        assert (status, repr(body["custom"])) == (200, repr([json.loads(text)]))


@pytest.mark.parametrize("text", SCALARS)
async def test_translated_arguments_reach_the_backend_unchanged(text):
    arguments = f'{{"a":{text}}}'
    _, [body] = await relay(with_arguments(arguments), "messages")
    assert repr(body["messages"][1]["content"][0]["input"]) == repr(json.loads(arguments))


@pytest.mark.parametrize("number", ["1e999", "-1e999", "NaN", "Infinity", "9" * 101])
async def test_a_number_that_cannot_be_passed_on_is_refused(number):
    unread = f'{{"role":"assistant","content":"Hi","parsed":{number}}}'
    assert await relay(f'{{"model":"m","messages":[{unread}]}}') == (400, [])
    assert await relay(f'{{{HI},"custom":{number}}}') == (400, [])


async def test_infinity_in_translated_arguments_is_refused_and_not_sent_as_null():
    assert await relay(with_arguments('{"a":1e999}'), "messages") == (400, [])
