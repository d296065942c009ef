"""What the gateway wrote for a caller is not named as dropped when the caller sends it back."""

import json

import pytest

from svir_adapters.testing import Reply

from .servers import CALL, CITY, USER, Backend, dropped

pytestmark = pytest.mark.anyio

GROUNDED = {
    "content": {"role": "model", "parts": [{"text": "It rains."}]},
    "finishReason": "STOP",
    "groundingMetadata": {
        "webSearchQueries": ["weather"],
        "groundingChunks": [{"web": {"uri": "https://yr.test/oslo", "title": "Oslo"}}],
        "groundingSupports": [{"segment": {"endIndex": 9}, "groundingChunkIndices": [0]}],
    },
}
SEARCHED = Reply(body=f"data: {json.dumps({'candidates': [GROUNDED]})}\n\n".encode())
SEARCH_TOOLS = {
    "messages": [{"type": "web_search_20250305", "name": "web_search"}],
    "responses": [{"type": "web_search"}],
}


@pytest.mark.parametrize(
    ("caller", "names"),
    [(None, set()), ({"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}, {"caller"})],
)
async def test_only_a_caller_that_is_not_direct_is_named_as_dropped(caller, names):
    backend = Backend("chat", lambda body: Reply(calls=[CALL]))
    tools = [{"name": "weather", "input_schema": CITY}]
    [use] = (await backend.serve("messages", tools=tools)).json()["content"]
    answer = {"role": "assistant", "content": [use | {"caller": caller or use["caller"]}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use["id"]}]}
    response = await backend.serve("messages", tools=tools, messages=[USER, answer, result])
    assert dropped(response) == names


@pytest.mark.parametrize("has_text", [True, False])
@pytest.mark.parametrize("falls_back", [False, True])
@pytest.mark.parametrize("front", SEARCH_TOOLS)
async def test_a_search_that_the_gateway_wrote_reaches_no_backend(front, falls_back, has_text):
    tools = SEARCH_TOOLS[front]
    first = (await Backend("gemini", lambda body: SEARCHED).serve(front, tools=tools)).json()
    assert "yr.test" in json.dumps(first) and "web_search" in json.dumps(first)
    items = first.get("content") or first["output"]
    items = [item for item in items if has_text or item["type"] not in ("text", "message")]
    history = {"input": [USER, *items, USER]}
    if front == "messages":
        history = {"messages": [USER, {"role": "assistant", "content": items}, USER]}

    backend = Backend(front if falls_back else "gemini")
    assert dropped(await backend.serve(front, tools=tools, **history)) == set()
    sent = json.dumps(backend.sent)
    assert ("It rains." in sent) == has_text
    assert not any(mark in sent for mark in ("svir", "encrypted_index", "web_search_call"))
