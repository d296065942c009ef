"""What the callers of the Responses API do in these tests."""

import json

import openai
import pytest
from websockets.sync.client import connect

from svir_adapters.testing import Reply
from svir_core import ToolCall

from ..server.sdks import Conversation

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
CALLS_A_TOOL = Reply(
    reasoning="Look it up.", calls=[ToolCall("call_1", "weather", '{"at":"Oslo"}')]
)
LAST_EVENTS = "response.completed", "response.incomplete", "error"


def sdk_for(url, key="key"):
    return Conversation.connect(url, key)


def user(text):
    return {"role": "user", "content": text}


def tool_output(call_id="call_1"):
    return {"type": "function_call_output", "call_id": call_id, "output": "Rain."}


def ask(sdk, input="Hi", stream=False, **options):
    """Return the final response."""
    answer = sdk.responses.create(model="m", input=input, stream=stream, **options)
    return [*answer][-1].response if stream else answer


def items_of(response):
    return [item.to_dict(warnings=False) for item in response.output]


def assert_is_unknown(sdk, id):
    with pytest.raises(openai.BadRequestError) as raised:
        ask(sdk, previous_response_id=id)
    assert raised.value.code == "previous_response_not_found"
    assert raised.value.param == "previous_response_id"
    for action in sdk.responses.retrieve, sdk.responses.delete:
        with pytest.raises(openai.NotFoundError):
            action(id)


def use_every_route(next_sdk, backend):
    """Each step is taken with `next_sdk()`. The backend must always say "Noted."."""
    first = ask(next_sdk(), "My name is Ada.")
    second = ask(next_sdk(), "Who am I?", stream=True, previous_response_id=first.id)
    assert b"My name is Ada." in backend.requests[-1].body
    assert next_sdk().responses.retrieve(second.id).to_dict() == second.to_dict()
    ask(next_sdk(), [user("Hi"), {"type": "item_reference", "id": first.output[0].id}, user("So?")])
    assert b"Noted." in backend.requests[-1].body
    compacted = next_sdk().responses.compact(model="m", previous_response_id=second.id)
    assert b"Who am I?" in backend.requests[-1].body
    ask(next_sdk(), [*items_of(compacted), user("Go on.")])
    assert b"Noted." in backend.requests[-1].body and b"Ada" not in backend.requests[-1].body
    next_sdk().responses.delete(second.id)
    assert_is_unknown(next_sdk(), second.id)


def open_socket(url, key="key", path="/v1/responses", **headers):
    headers["authorization"] = f"Bearer {key}"
    return connect(url.replace("http", "ws", 1) + path, additional_headers=headers, proxy=None)


def send_turn(socket, input="Hi", **fields):
    socket.send(json.dumps({"type": "response.create", "model": "m", "input": input, **fields}))


def read_turn(socket):
    events = [json.loads(socket.recv(20))]
    while events[-1]["type"] not in LAST_EVENTS:
        events.append(json.loads(socket.recv(20)))
    return events


def last_event(socket, input="Hi", **fields):
    send_turn(socket, input, **fields)
    return read_turn(socket)[-1]
