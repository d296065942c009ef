"""A refused signature costs that reasoning, and not the reasoning of later turns."""

import json

import pytest

from svir_core import Completion, Opaque, Reasoning, Text

from .refusals import SIGNATURES
from .servers import HI, Backend, dropped, short

pytestmark = pytest.mark.anyio

INVALID = "messages.{}.content.0: Invalid `signature` in `thinking` block"


def with_turn(request, protocol, signature):
    data = {
        "messages": {"type": "thinking", "signature": signature},
        "responses": {"type": "reasoning", "id": f"rs_{signature}", "encrypted_content": signature},
        "gemini": {"thoughtSignature": signature},
        "chat": {"reasoning_details": [{"type": "reasoning.text", "signature": signature}]},
    }
    opaque = Opaque(protocol, data[protocol])
    signed = opaque if protocol == "chat" else Reasoning("Hm.", "thinking", opaque=opaque)
    return request.assistant(Completion("stop", [signed, Text("An answer.")])).user("More.")


def anthropic(body):
    """Name the first thinking block whose signature is not good."""
    for n, message in enumerate(body["messages"]):
        first = message["content"][0]
        if isinstance(first, dict) and not first.get("signature", "GOOD").startswith("GOOD"):
            return INVALID.format(n)
    return None


@pytest.mark.parametrize(("server", "protocol", "message"), SIGNATURES, ids=short)
async def test_refused_reasoning_is_left_out_and_later_reasoning_goes_back(
    server, protocol, message
):
    def judge(body):
        return "BAD" in json.dumps(body) and message

    request = with_turn(HI, protocol, "BAD")
    await Backend(protocol, judge, adapt=False).fail(request)
    backend = Backend(protocol, judge)
    assert (await backend.ask(request)).adjustments == ("signature",)
    assert len(backend.sent) == 2
    assert (await backend.ask(with_turn(request, protocol, "GOOD"))).adjustments == ("signature",)
    [sent] = map(json.dumps, backend.sent)
    assert "GOOD" in sent and sent.count("An answer.") == 2
    assert (await backend.ask(with_turn(HI, protocol, "GOOD"))).adjustments == ()


@pytest.mark.parametrize("bad", ["BAD", ""])
async def test_only_the_block_that_the_server_names_is_left_out(bad):
    backend = Backend("messages", anthropic)
    await backend.ask(with_turn(with_turn(HI, "messages", "GOOD"), "messages", bad))
    assert json.dumps(backend.sent[-1]).count('"signature"') == 1


async def test_a_long_history_of_refused_signatures_is_accepted_and_remembered():
    request, backend = HI, Backend("messages", anthropic)
    for n in range(200):
        request = with_turn(request, "messages", f"BAD{n}")
    for attempts in 5, 1:
        await backend.ask(request)
        assert len(backend.sent) == attempts


async def test_a_callers_refused_thinking_is_left_out_of_its_own_json():
    answer = [
        {"type": "thinking", "thinking": "Hm.", "signature": "BAD"},
        {"type": "text", "text": "A."},
    ]
    roles, contents = ["user", "assistant", "user"], ["Hi", answer, "More."]
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]
    backend = Backend("messages", anthropic)
    assert dropped(await backend.serve("messages", messages=messages)) == {"signature"}
    assert backend.sent[0]["messages"] == messages and "BAD" not in json.dumps(backend.sent[1])


async def test_a_tools_own_signature_is_not_taken_for_reasoning():
    message = "Invalid schema for function 'sign': In context=('properties', 'signature'), ..."
    backend = Backend("responses", lambda body: message)
    await backend.fail(with_turn(HI, "responses", "GOOD"))
    assert len(backend.sent) == 1


@pytest.mark.parametrize(
    "message",
    [
        "reasoning `encrypted_content` was not issued to this caller",
        "Encrypted content is not supported with this model.",
        "The requested item was created under a different Azure OpenAI resource.",
    ],
    ids=short,
)
async def test_ciphertext_that_a_server_does_not_take_is_left_out(message):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    thought = Reasoning("", "summary", opaque=Opaque("responses", item))
    request = HI.assistant(Completion("stop", [thought, Text("Hello.")])).user("Go on.")
    backend = Backend("responses", lambda body: "sealed" in json.dumps(body) and message)
    assert "signature" in (await backend.ask(request)).adjustments
