"""Reasoning in tags and in summaries, and what a model wrote before another took over."""

import json

import pytest

from svir_core import Request, ToolResult, anthropic_messages

from ..wire import block, chat, chunk, item, item_delta, messages, read, responses, text


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("sent", "reasoning", "answer"),
    [
        ("<thinking>a</thinking>b", "a", "b"),
        (" <reasoning>a</reasoning>\n\nb", "a", "\n\nb"),
        ("<think></think>\n<thought>a</thought> <thinking>c</thinking>b", "ac", "b"),
        ("<thought>a</think>c</thought>b", "a</think>c", "b"),
        ("<think>a</think>b<thought>c</thought>", "a", "b<thought>c</thought>"),
        ("<think>a</think> <answer>b</answer>", "a", " <answer>b</answer>"),
        ("<think>a</think> <thou", "a", " <thou"),
        ("<thoughts>a</thoughts>", "", "<thoughts>a</thoughts>"),
        ("Use <reasoning>a</reasoning>", "", "Use <reasoning>a</reasoning>"),
        ("<think>a</think><reasoning> is a tag", "a is a tag", "<reasoning> is a tag"),
    ],
)
def test_a_run_of_leading_tags_is_reasoning(sent, reasoning, answer, size):
    outcome = read(chat(*(text(sent[at : at + size]) for at in range(0, len(sent), size))))
    assert (outcome.reasoning, outcome.text) == (reasoning, answer)
    assert (outcome.completion.reasoning, outcome.completion.text) == (reasoning, answer)


def test_after_the_first_text_only_think_tags_are_split():
    sent = "<thought>a</thought>b<reasoning>c</reasoning><think>d</think>"
    outcome = read(chat(text(sent)), think="split")
    assert (outcome.reasoning, outcome.text) == ("ad", "b<reasoning>c</reasoning>")


@pytest.mark.parametrize("streamed", [0, 1, 2])
@pytest.mark.parametrize("summaries", [("a", "b"), ("a\n\n", "b"), ("a\n", "\nb"), ("a", "\nb")])
def test_summaries_are_set_apart_by_one_blank_line(summaries, streamed):
    first = {"type": "reasoning", "id": "r1"}
    parts = [{"type": "summary_text", "text": summary} for summary in summaries]
    body = responses(
        item("added", 0, **first),
        *(
            item_delta("reasoning_summary_text", 0, summary, summary_index=index)
            for index, summary in enumerate(summaries[:streamed])
        ),
        item("done", 0, **first, summary=parts),
        output=[first | {"summary": parts}, {"type": "reasoning", "summary": [{"text": "c"}]}],
    )
    outcome = read(body, protocol="responses")
    assert outcome.reasoning == outcome.completion.reasoning == "a\n\nb\n\nc"


def test_only_the_text_from_before_the_last_fallback_block_goes_back():
    def thinking(index, signature):
        return block(index, {"type": "thinking", "thinking": "Hm.", "signature": signature})

    def call(index, id):
        return block(index, {"type": "tool_use", "id": id, "name": "f", "input": {}})

    hop = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}
    body = messages(
        *(thinking(0, "old"), block(1, {"type": "text", "text": "Well."}), call(2, "old")),
        *(block(3, hop), thinking(4, "older"), block(5, {"type": "server_tool_use", "id": "s"})),
        *(block(6, hop), thinking(7, "new"), call(8, "new")),
        stop="tool_use",
    )
    answer = read(body, protocol="messages").completion
    assert [call.id for call in answer.calls] == ["new"]
    request = Request("m", max_tokens=9).user("Hi").assistant(answer)
    request = request.tool_results([ToolResult("new", "ok")])
    sent = json.loads(bytes(anthropic_messages.Encoder().encode(request)))["messages"][1]["content"]
    names = [each.get("signature") or each.get("id") or each["type"] for each in sent]
    assert names == ["text", "fallback", "fallback", "new", "new"]


@pytest.mark.parametrize("reason", ["length", "max_tokens", "MAX_TOKENS"])
def test_a_cut_that_only_an_extra_stop_reason_reports_is_length(reason):
    extra = {"stop_reason": reason}
    in_choice = chunk("stop")
    in_choice["choices"][0] |= extra
    for last in (in_choice, chunk("stop") | extra, chunk("stop", **extra)):
        assert read(chat(text("a"), last)).result == "length"
