"""Reading Gemini's answers."""

import json
from base64 import b64encode, urlsafe_b64encode

import pytest

from svir_core import Image, Limits, Opaque, PartCompleted, Reasoning, Text
from svir_core.gemini import Decoder

from ..recordings import BY_NAME
from ..wire import DONE, candidate, gemini, sse
from ..wire import read as read_any

PNG = b"\x89PNG\xff\xfe\xfd"
OPEN = {"functionCall": {"name": "f", "willContinue": True}}
CLOSE = {"functionCall": {}}
CALL = {"functionCall": {"name": "f", "args": {"a": 1}}}


def read(body, mode="strict", **options):
    return read_any(body, mode, "gemini", **options)


def own(**data):
    return Opaque("gemini", data)


def pieces(*pairs):
    arguments = [{"jsonPath": path, **value} for path, value in pairs]
    return {"functionCall": {"partialArgs": arguments, "willContinue": True}}


def test_a_signed_part_is_never_joined_with_another():
    thought = {"text": "Hm", "thought": True}
    signed = {"text": "b", "thoughtSignature": "s1"}
    parts = thought, thought, "a", "a", signed, "c", "", {"thoughtSignature": "s2"}
    outcome = read(gemini(*map(candidate, parts)), parts=True)
    expected = (
        Reasoning("HmHm", "summary", opaque=own(thought=True)),
        Text("aa"),
        Text("b", opaque=own(thoughtSignature="s1")),
        Text("c"),
        Text("", opaque=own(thoughtSignature="s2")),
    )
    assert outcome.completion.parts == expected
    assert [e.part for e in outcome.deltas if isinstance(e, PartCompleted)] == list(expected)


def test_a_part_is_announced_as_soon_as_it_has_its_signature():
    items = Decoder(parts=True).push(sse(candidate({"text": "a", "thoughtSignature": "s"})))
    assert items[-1] == PartCompleted(Text("a", opaque=own(thoughtSignature="s")))


@pytest.mark.parametrize(
    ("reasons", "result"),
    [
        (["STOP", "MAX_TOKENS"], "length"),
        (["MAX_TOKENS", "STOP"], "stop"),
        (["STOP", None], "truncated_stream"),
        (["FINISH_REASON_UNSPECIFIED"], "truncated_stream"),
        (["MALFORMED_FUNCTION_CALL", "STOP"], "server"),
        (["CONTINUATION"], "length"),  # it has no token
        (["SOMETHING_NEW"], "unsupported"),
    ],
)
@pytest.mark.parametrize("mode", ["strict", "lenient"])
def test_the_last_finish_reason_wins(reasons, result, mode):
    assert read(sse(*(candidate("a", finishReason=r) for r in reasons)), mode).result == result


def test_every_reason_of_the_sdk_is_known():
    from google.genai.types import FinishReason

    results = {reason.value: read(gemini(finish=reason.value)).result for reason in FinishReason}
    assert [word for word, result in results.items() if result == "stop"] == ["STOP"]
    assert set(results.values()) == {
        *("stop", "length", "content_filter", "server", "truncated_stream")
    }


def test_nothing_is_complete_before_the_body_ends():
    decoder = Decoder()
    decoder.push(gemini(candidate("a")))
    assert not decoder.is_done
    assert decoder.finish()[-1].completion.text == "a"
    assert read(gemini(candidate("a")) + DONE).result == "stop"
    assert read(gemini() + sse(candidate("", usage={"totalTokenCount": 3}))).result == "stop"
    assert read(gemini() + b'data: {"candidates": [{"con', "lenient").result == "truncated_stream"


@pytest.mark.parametrize(
    ("finish", "result"), [("MAX_TOKENS", "length"), ("SPII", "content_filter")]
)
def test_no_call_of_a_cut_or_filtered_answer_is_handed_over(finish, result):
    answer = read(gemini(candidate(CALL), finish=finish)).completion
    assert (answer.finish, answer.calls, answer.cut_calls[0].name) == (result, (), "f")


def test_a_call_that_another_interrupts_is_cut():
    body = gemini(candidate(OPEN, pieces(("$.a", {"stringValue": "x"})), CALL))
    answer = read(body, "lenient").completion
    assert (answer.finish, answer.calls) == ("length", ())
    assert answer.cut_calls[0].arguments == '{"a":"x"'
    assert read(body).result == "protocol"


def test_a_failure_keeps_what_came_of_an_open_call():
    error = read(sse(candidate(OPEN, pieces(("$.a", {"numberValue": 1}))))).error
    assert (error.kind, error.partial.cut_calls[0].arguments) == ("truncated_stream", '{"a":1')


def test_argument_paths_are_read_in_any_order_and_spelling():
    given = pieces(
        ("$.a", {"stringValue": "x"}),
        ("$['it\\'s \"b\".c'][0][0]", {"boolValue": False}),
        ('$["a"]', {"stringValue": "y"}),
        ("$.n", {"nullValue": "NULL_VALUE"}),
    )
    signed_late = {**CLOSE, "thoughtSignature": "s"}
    (call,) = read(gemini(candidate(OPEN, given, signed_late))).completion.calls
    assert call.json() == {"a": "xy", 'it\'s "b".c': [[False]], "n": None}
    assert call.opaque.data["thoughtSignature"] == "s"


@pytest.mark.parametrize(
    "path",
    [
        "",
        "$",
        "a",
        "$.a.b",
        "$.a[0]",
        "$.b[1]",
        "$.b[99999999999]",
        "$[0]",
        "$..b",
        "$.b[*]",
        "$.a",
        "$" + ".x" * 500,
    ],
)
def test_an_argument_delta_that_fits_nowhere_is_an_error(path):
    given = pieces(("$.a", {"stringValue": "x"}), (path, {"numberValue": 1}))
    assert read(gemini(candidate(OPEN, given, CLOSE)), "lenient").result == "protocol"


@pytest.mark.parametrize("data", [b64encode(PNG), urlsafe_b64encode(PNG).rstrip(b"=")])
def test_an_inline_image_becomes_an_image_part(data):
    blob = {"inlineData": {"mimeType": "image/png", "data": data.decode()}}
    draft, sound = {**blob, "thought": True}, {"inlineData": {"mimeType": "audio/wav", "data": ""}}
    answer = read(gemini(candidate(draft, {**blob, "thoughtSignature": "s"}, sound))).completion
    image = Image.from_bytes(PNG, media_type="image/png", opaque=own(thoughtSignature="s"))
    assert answer.parts == (own(**draft), image, own(**sound))
    assert answer.images == (image,)


def test_a_damaged_or_oversized_image_is_an_error():
    def body(data):
        return gemini(candidate({"inlineData": {"mimeType": "image/png", "data": data}}))

    assert read(body("no base64!")).result == "protocol"
    assert read(body("AAAA" * 300), limits=Limits(event_bytes=1000)).result == "response_limit"


def test_citations_and_grounding_add_up():
    answer = read(BY_NAME["google-cited-then-recitation"].body).completion
    uris = [source["uri"] for source in answer.extra["citationMetadata"]["citationSources"]]
    assert uris == ["https://a.example", "https://b.example"]
    again = [candidate("a", groundingMetadata={"groundingChunks": c}) for c in ([1], [1, 2], [3])]
    assert read(gemini(*again)).completion.extra == {
        "groundingMetadata": {"groundingChunks": [1, 2, 3]}
    }


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"trafficType": "ON_DEMAND"}, (5, 1)),
        ({"candidatesTokenCount": 2}, (5, 2)),
        ({"candidatesTokenCount": 2, "thoughtsTokenCount": 3, "totalTokenCount": 12}, (7, 5)),
        ({"promptTokenCount": 6, "toolUsePromptTokenCount": 4, "totalTokenCount": 10}, (10, 0)),
        ({"promptTokenCount": 6, "candidatesTokenCount": -1, "totalTokenCount": 9}, (6, 3)),
    ],
)
def test_any_count_can_be_absent(last, expected):
    first = {"promptTokenCount": 5, "candidatesTokenCount": 1, "totalTokenCount": 6}
    body = sse(candidate("a", usage=first), candidate(finishReason="STOP", usage=last))
    usage = read(body, "lenient").completion.usage
    assert (usage.input, usage.output) == expected


def test_the_partial_has_the_usage_so_far():
    decoder = Decoder()
    for n in range(1, 30):
        counts = {"promptTokenCount": 5, "candidatesTokenCount": n, "totalTokenCount": 5 + n}
        decoder.push(sse(candidate("a", usage=counts)))
        if n % 7 == 0:
            assert decoder.partial.usage.output == n
    (error,) = decoder.push(sse({"error": {"code": 503, "status": "UNAVAILABLE"}}))
    assert (error.retryable, error.partial.usage.output) == (True, 29)


def test_gemini_logprobs_are_read():
    result = {
        "chosenCandidates": [{"token": "a"}],
        "topCandidates": [{"candidates": [{"token": "b", "logProbability": -2.5}]}],
    }
    (token,) = read(gemini(candidate("a", logprobsResult=result))).completion.logprobs
    assert (token.token, token.logprob, token.top[0].logprob) == ("a", 0, -2.5)


def test_a_json_array_of_events_is_read():
    def result(*events):
        return read(json.dumps(events, indent=1).encode(), "lenient").result

    assert result(candidate("a"), candidate(finishReason="STOP")) == "stop"
    assert result(candidate("a")) == "truncated_stream"
    assert result(candidate("a", finishReason="STOP"), {"error": {"code": 429}}) == "rate_limited"
    assert result({"promptFeedback": {"blockReason": "OTHER"}}) == "content_filter"
    assert result({"id": 1}) == result(1) == "unsupported"


def test_prompt_feedback_without_a_block_reason_is_not_a_failure():
    feedback = {"promptFeedback": {"blockReason": "BLOCKED_REASON_UNSPECIFIED"}}
    assert read(gemini(candidate("a") | feedback)).result == "stop"
