"""The fields in which a response repeats its request."""

import json

import pytest

from svir_adapters.layers import Cache
from svir_adapters.testing import Reply
from svir_core import Tool

from ..server.hosting import HTTP
from ..server.relaying import events_in, sse
from .callers import WEATHER, ask

CONTENT = [{"type": "output_text", "text": "Hello.", "annotations": []}]
MESSAGE = {"type": "message", "id": "msg_1", "role": "assistant", "content": CONTENT}


def echoing(form):
    def reply(request):
        echo = {key: value for key, value in request.json().items() if key != "input"}
        opening = {"id": "resp_1", "status": "in_progress", "output": [], "new": 1, **echo}
        whole = opening | {"status": "completed", "output": [MESSAGE]}
        if form == "json":
            headers = {"content-type": "application/json"}
            return Reply(body=json.dumps(whole).encode(), headers=headers)
        if form == "failed":
            whole = opening | {"status": "failed", "error": {"message": "It broke."}}
        events = [
            {"type": "response.created", "response": opening},
            {"type": "response.output_text.delta", "output_index": 0, "delta": "Hello."},
            {"type": f"response.{whole['status']}", "response": whole},
        ]
        return Reply(body=sse(*events))

    return reply


async def add_secrets(request, call_next):
    changes = {
        "system": "A secret.",
        "tools": [
            *request.tools,
            Tool("secret", description="Hidden.", parameters={"type": "object"}),
        ],
    }
    return await call_next(request.replace(**changes, extra={"user": "secret"}))


@pytest.mark.parametrize("form", ["stream", "json", "failed"])
def test_the_caller_sees_its_own_request_and_nothing_that_the_operator_added(serve, form):
    options = {"layers": [Cache({}), add_secrets], "extra": {"metadata": {"team": "secret"}}}
    served = serve("responses", echoing(form), client_options=options)
    own = {"instructions": "Be brief.", "metadata": {"job": "1"}}
    for stream in True, False, True:
        body = {"model": "m", "input": "Hi", "tools": [WEATHER], "stream": stream, **own}
        answer = HTTP.post(f"{served.url}/v1/responses", json=body)
        assert "secret" not in answer.text
        if stream:
            response = events_in(answer.content)[-1]["response"]
            assert {key: response[key] for key in own} == own and response["new"] == 1
            assert [tool["name"] for tool in response["tools"]] == ["weather"]
    assert served.backend.requests[0].body.count(b"secret") == 4


def test_an_option_that_the_request_left_open_is_repeated_with_its_value(serve):
    format = {"type": "json_schema", "name": "a", "schema": {"type": "object"}, "strict": None}
    response = ask(
        serve("chat", Reply("{}")).sdk,
        tools=[WEATHER],
        tool_choice={"type": "allowed_tools", "tools": [{"type": "function", "name": "weather"}]},
        text={"format": format, "verbosity": None},
    ).to_dict()
    assert response["tool_choice"]["mode"] == "auto"
    assert response["text"] == {"format": format | {"strict": False, "description": None}}
