"""`PartCompleted`: which parts are announced, and when."""

import pytest

from svir_core import Opaque, PartCompleted, Reasoning, Text, ToolCall

from ..recordings import ANSWERS, PROTOCOLS
from ..wire import (
    block,
    block_delta,
    chat,
    chunk,
    drive,
    item,
    item_delta,
    messages,
    piece,
    read,
    responses,
    sse,
    text,
)

THINKING, TEXT = {"type": "thinking", "thinking": "r"}, {"type": "text", "text": "a"}
SIGNATURE = {"type": "signature_delta", "signature": "s"}


def story(body, protocol):
    """Tell the events in short: "Text+" is a delta, and "Text" the announcement."""
    events = read(body, protocol=protocol, parts=True).deltas
    names = [type(getattr(event, "part", event)).__name__ for event in events]
    return " ".join("call" if name == "ToolCallDelta" else name for name in names).replace(
        "Delta", "+"
    )


@pytest.mark.parametrize("case", ANSWERS, ids=repr)
def test_all_parts_but_calls_are_announced_in_order(case):
    outcome = drive(PROTOCOLS[case.protocol].Decoder(parts=True), [case.body])
    announced = [event.part for event in outcome.deltas if isinstance(event, PartCompleted)]
    assert announced == [p for p in outcome.completion.parts if not isinstance(p, ToolCall)]


@pytest.mark.parametrize(
    ("protocol", "body", "expected"),
    [
        (
            "chat",
            chat(chunk(reasoning="r"), text("a"), text("b"), piece(0, "c", "f", "{}")),
            "Reasoning+ Reasoning Text+ Text+ Text call",
        ),
        ("chat", chat(text("<think>r</think>"), text("a")), "Reasoning+ Reasoning Text+ Text"),
        (
            "messages",
            messages(block(0, THINKING, SIGNATURE), block(1, {"type": "search"}), block(2, TEXT)),
            "Reasoning+ Reasoning Opaque Text+ Text",
        ),
        (
            "messages",
            messages(block(0, THINKING), block(1, TEXT)),
            "Reasoning+ Reasoning Text+ Text",
        ),
        (
            "messages",
            messages(block(0, {"type": "text", "text": "<think>r</think>a"}), block(1, THINKING)),
            "Reasoning+ Reasoning Text+ Text Reasoning+ Reasoning",
        ),
        (
            "responses",
            responses(
                item("done", 0, type="web_search_call"),
                item("added", 1, type="message"),
                item_delta("output_text", 1, "a"),
                item("done", 1, type="message"),
                item("done", 2, type="function_call", call_id="c", name="f"),
            ),
            "Opaque Text+ Text call",
        ),
    ],
)
def test_a_part_is_announced_before_the_next_begins(protocol, body, expected):
    assert story(body, protocol) == expected


def test_a_signed_block_is_announced_at_its_stop():
    decoder = PROTOCOLS["messages"].Decoder(parts=True)
    *_, last = decoder.push(block(0, THINKING, SIGNATURE))
    signed = Opaque("messages", {"type": "thinking", "signature": "s"})
    assert last == PartCompleted(Reasoning("r", "thinking", opaque=signed))


def test_a_part_that_a_failure_cuts_is_not_announced():
    assert story(sse(chunk(reasoning="r"), text("a")), "chat") == "Reasoning+ Reasoning Text+"


def test_text_that_follows_its_parts_end_is_announced():
    body = messages(block(0, TEXT), block_delta(0, type="text_delta", text="b"))
    events = read(body, protocol="messages", parts=True).deltas
    assert [e.part for e in events if isinstance(e, PartCompleted)] == [Text("a"), Text("b")]


def test_a_signature_that_follows_its_blocks_end_is_announced():
    body = messages(block(0, THINKING), block_delta(0, **SIGNATURE), block(1, TEXT))
    events = read(body, protocol="messages", parts=True).deltas
    thinking, _ = (event.part for event in events if isinstance(event, PartCompleted))
    assert thinking.opaque.data["signature"] == "s"
