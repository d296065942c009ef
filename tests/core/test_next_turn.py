"""Every recorded answer goes back whole on its own protocol, and moves to the others."""

import json
import pickle

import pytest

from svir_core import Completion, Image, Request

from ..recordings import ANSWERS, PROTOCOLS
from .turns import answer_of, events_of, next_turn

SECRETS = {"signature", "encrypted_content", "encrypted_index", "thought_signature", "data"}


def body_of(request, protocol):
    return bytes(PROTOCOLS[protocol].Encoder().encode(request))


def secrets_in(value):
    if isinstance(value, list):
        return [secret for item in value for secret in secrets_in(item)]
    if not isinstance(value, dict):
        return []
    own = [item for key, item in value.items() if key in SECRETS and isinstance(item, str) and item]
    return own + secrets_in([item for key, item in value.items() if key != "audio"])


# What goes back of these is not simply their blocks or items, which are mixed up or empty.
IRREGULAR = {
    "agentgateway-done-events-empty",
    "copilot-item-id-differs-in-every-event",
    "litellm-text-of-an-item-never-added",
    "lm-studio-item-done-with-empty-object",
    "ollama-two-blocks-at-one-index",
    "sglang-text-delta-in-tool-block",
}


def recorded(protocol):
    cases = [case for case in ANSWERS if case.protocol == protocol and case.name not in IRREGULAR]
    return pytest.mark.parametrize("case", cases, ids=repr)


@recorded("chat")
def test_chat_sends_back_signatures_and_ids(case):
    answer = answer_of(case)
    sent = json.loads(body_of(next_turn(answer), "chat"))["messages"][1]
    if case.name != "one-event-on-several-data-lines":
        assert secrets_in(sent) == secrets_in(events_of(case))
    assert [call["id"] for call in sent.get("tool_calls", [])] == [c.id for c in answer.calls]


@recorded("messages")
def test_messages_sends_back_every_block(case):
    answer, blocks = answer_of(case), []
    for event in events_of(case):
        blocks += event.get("message", {}).get("content", [])
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            block, delta = blocks[event["index"]], event["delta"]
            for key in delta.keys() & {"text", "thinking", "signature", "content", "partial_json"}:
                block[key] = (block.get(key) or "") + delta[key]
            if "citation" in delta:
                block["citations"] = [*(block.get("citations") or []), delta["citation"]]
    run = {call.id for call in answer.calls}
    blocks = [block for block in blocks if block["type"] != "tool_use" or block["id"] in run]
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = json.loads(arguments)

    def essence(block):
        return {key: value for key, value in block.items() if value or key == "input"}

    body = json.loads(body_of(next_turn(answer), "messages"))
    sent = next((m["content"] for m in body["messages"] if m["role"] == "assistant"), [])
    sent = [{"type": "text", "text": sent}] if isinstance(sent, str) else sent
    assert list(map(essence, sent)) == list(map(essence, blocks))
    assert body.get("container") == answer.extra.get("container", {}).get("id")


@recorded("responses")
def test_responses_sends_back_every_item(case):
    answer = answer_of(case)
    done = [event for event in events_of(case) if event["type"] == "response.output_item.done"]
    items = [event["item"] for event in sorted(done, key=lambda e: e.get("output_index", 0))]
    items = [item for item in items if item["type"] != "function_call" or not answer.cut_calls]
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    sent = json.loads(body_of(next_turn(answer), "responses"))["input"]
    assert sent[1 : -max(1, len(answer.calls))] == items


@pytest.mark.parametrize("case", ANSWERS, ids=repr)
def test_an_answer_moves_to_other_protocols(case):
    answer = answer_of(case)
    images = [part for part in answer.parts if isinstance(part, Image)]  # their `data` is no secret
    for protocol in PROTOCOLS.keys() - {case.protocol}:
        body = json.loads(body_of(next_turn(answer), protocol))
        body.pop("include", None)  # which asks for encrypted reasoning
        assert len(secrets_in(body)) == (len(images) if protocol == "gemini" else 0)
        assert "thoughtSignature" not in json.dumps(body) or protocol == "gemini"
        assert json.dumps(body).count('"done"') == len(answer.calls)
        assert "reasoning" not in json.dumps(body) or "reasoning" in answer.text


@pytest.mark.parametrize("case", ANSWERS, ids=repr)
def test_an_answer_is_stored_without_loss(case):
    answer = answer_of(case)
    stored = Completion.from_dict(json.loads(json.dumps(answer.to_dict(), allow_nan=False)))
    assert (stored, stored.timing) == (answer, answer.timing)
    assert pickle.loads(pickle.dumps(answer)) == answer
    request = next_turn(answer)
    again = Request.from_dict(json.loads(json.dumps(request.to_dict())))
    assert body_of(again, case.protocol) == body_of(request, case.protocol)
