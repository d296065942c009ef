"""Citations from every protocol, and a search's sources in every caller's form."""

import pytest

from svir_core import Citation, Completion, FinishReason, Opaque, Text

from ..recordings import PROTOCOLS
from ..wire import (
    block,
    candidate,
    chat,
    chunk,
    drive,
    gemini,
    item,
    item_delta,
    messages,
    read,
    responses,
    text,
)
from .relaying import built_by_sdk, events_in, relay

URL, LEAD, CLAIM = "https://ferries.test/times", "Tromsø 🚢: ", "at nine"
START, END = len(LEAD), len(LEAD + CLAIM)
PAGE = {"url": URL, "title": "Times"}
SPAN = {"start_index": START, "end_index": END}
SEARCH = {"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": "ferry"}}
CONTENT = {"type": "output_text", "annotations": [{"type": "url_citation", **PAGE, **SPAN}]}
SEGMENT = {"startIndex": len(LEAD.encode()), "endIndex": len((LEAD + CLAIM).encode())}
GROUNDING = {
    "webSearchQueries": ["ferry"],
    "groundingChunks": [{"web": {"uri": URL, "title": "Times"}}],
    "groundingSupports": [{"segment": SEGMENT, "groundingChunkIndices": [0]}],
}
ANSWERS = {
    "chat": chat(
        text(LEAD + CLAIM),
        chunk(annotations=[{"type": "url_citation", "url_citation": PAGE | SPAN}]),
    ),
    "messages": messages(
        block(
            0,
            {
                "type": "server_tool_use",
                "id": "s",
                "name": "web_search",
                "input": {"query": "ferry"},
            },
        ),
        block(1, {"type": "text", "text": LEAD}),
        block(
            2,
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": {"type": "web_search_result_location", **PAGE}},
            {"type": "text_delta", "text": CLAIM},
        ),
    ),
    "responses": responses(
        item("added", 0, **SEARCH),
        item("done", 0, **SEARCH),
        item("added", 1, type="message", id="m"),
        item_delta("output_text", 1, LEAD + CLAIM),
        item("done", 1, type="message", id="m", content=[CONTENT | {"text": LEAD + CLAIM}]),
    ),
    "gemini": gemini(candidate(LEAD), candidate(CLAIM), groundingMetadata=GROUNDING),
}
ASKING = {
    "chat": {"web_search_options": {}},
    "messages": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "responses": {"tools": [{"type": "web_search"}]},
    "gemini": {"tools": [{"googleSearch": {}}]},
}


@pytest.mark.parametrize("protocol", ANSWERS)
def test_a_citation_indexes_the_characters_of_the_text(protocol):
    answer = read(ANSWERS[protocol], protocol=protocol).completion
    assert answer.citations == (Citation(URL, "Times", START, END),)
    assert Completion.from_dict(answer.to_dict()).citations == answer.citations


@pytest.mark.parametrize("back", ["messages", "responses", "gemini"])
@pytest.mark.parametrize("front", ASKING)
def test_a_searchs_sources_reach_the_caller_in_its_own_form(front, back):
    streamed, whole = relay(front, back, ANSWERS[back], streams=(True, False), **ASKING[front])
    assert URL in str(built_by_sdk(front, streamed.content))
    for response in streamed, whole:
        answer = drive(PROTOCOLS[front].Decoder(), [response.content]).completion
        (citation,) = answer.citations
        assert (answer.text, citation.url, citation.title) == (LEAD + CLAIM, URL, "Times")
        # On Messages a citation supports a whole block.
        is_whole_block = front == "messages" != back
        assert (citation.start, citation.end) == (0 if is_whole_block else START, END)
        if front == "messages" != back:
            search, results = (p.data for p in answer.parts if isinstance(p, Opaque))
            assert (search["input"], results["content"][0]["url"]) == ({"query": "ferry"}, URL)


def test_what_is_not_known_is_none():
    extra = {
        "annotations": [
            {"url_citation": {"url": "a", "title": "", "start_index": 0, "end_index": 0}},
            {"url": "b", "start_index": 1, "end_index": 99, "content": "Quoted."},
            5,
        ],
        "citations": ["c", None],
        "groundingMetadata": {"groundingChunks": [{"web": {"uri": "d"}}], "groundingSupports": 1},
    }
    answer = Completion(FinishReason.STOP, [Text("Hello")], extra=extra)
    expected = Citation("a"), Citation("b", quote="Quoted."), Citation("c"), Citation("d")
    assert answer.citations == expected


def test_a_citation_still_fits_when_a_think_span_is_taken_out():
    thought = "<think>Hm.</think>"
    span = {key: index + len(thought) for key, index in SPAN.items()}
    content = {"text": thought + LEAD + CLAIM, "annotations": [PAGE | span]}
    body = responses(output=[{"type": "message", "content": [content]}])
    answer = read(body, protocol="responses").completion
    assert answer.citations == (Citation(URL, "Times", START, END),)


def test_relayed_reasoning_summaries_stay_separate_parts():
    reasoning = {"type": "reasoning", "id": "rs"}
    events = [item("added", 0, **reasoning)]
    for index, summary in enumerate("ab"):
        added = {"type": "response.reasoning_summary_part.added", "output_index": 0}
        delta = item_delta("reasoning_summary_text", 0, summary, summary_index=index)
        events += [added | {"summary_index": index}, *[delta] * 3]
    parts = [{"type": "summary_text", "text": summary * 3} for summary in "ab"]
    (response,) = relay(
        "responses", "responses", responses(*events, item("done", 0, **reasoning, summary=parts))
    )
    written = events_in(response.content)
    deltas = [(e["summary_index"], e["delta"]) for e in written if "delta" in e]
    assert deltas == [(0, "a")] * 3 + [(1, "b")] * 3
    assert [e["part"] for e in written if e["type"].endswith("summary_part.done")] == parts
    assert written[-1]["response"]["output"][0]["summary"] == parts
