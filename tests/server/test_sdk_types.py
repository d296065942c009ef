"""Every member of the official SDKs' request types, on every pair of protocols."""

import json
import re

import pytest

from svir_core import Error

from ..recordings import FOLDER
from .forwarding import FOUR, PAIRS, read, send, sent, without_transport
from .sdk_types import samples_of

# The only fields for which a valid body may be refused on its own protocol.
REFERENCE = re.compile(
    r"file_?ids?|container(_id)?|skill_id|vector_store_ids|tunnel_id|previous_(response|message)_id"
    r"|conversation|prompt|background|audio|voice|id|cachedContent|retrieval|fileSearch"
    r"|outputUriPrefix|ragCorpus|datastore"
)
# Members that leave no trace on another protocol, because they say nothing more.
SAYS_NOTHING = re.compile(
    "|".join(
        [
            r"^(stream|stream_options.include_usage|store|n|candidate_count)$",
            r"^(modalities|parallel_tool_calls)$|format<text>$|caller<direct>$",  # the default
            r"\.(id|status|type|role|download_id)$",  # which only say what an object is
            r"^messages<(assistant|system)>$|function_calling_config$|<summary_text>$",  # empty
            r"\.(media_type|format|title|detail)$",  # which the data overrules, or "auto"
            r"\.strict$|\.property_ordering$",  # that protocol always enforces a schema, in order
            r"^thinking<\w+>(\.display)?$|^reasoning.summary$",  # said by the effort, or by none
            r"breakpoint\.ttl$",  # Anthropic has other lifetimes
            r"<search_result>\.content<text>\.\w+",  # inside a block that becomes plain text
        ]
    )
)
DEMANDS = (
    *("messages", "input", "contents", "system", "instructions", "functions", "tools"),
    *("tool_choice", "response_format", "text.format", "output_config.format", "logprobs"),
    *("stop_sequences", "modalities", "audio", "web_search_options", "function_call_output"),
    *(
        f"generationConfig.{key}"
        for key in ("responseSchema", "responseJsonSchema", "speechConfig")
    ),
    *(f"generationConfig.{key}" for key in ("responseModalities", "responseLogprobs")),
)
FITTED = {"tools": '"name": "(f__)?f"', "response_format": "(?i)json"}


def outcome(front, back, body):
    try:
        return send(read(front, body), back)
    except Error as error:
        return error


@pytest.mark.parametrize("protocol", FOUR)
def test_on_one_protocol_every_member_arrives_as_it_was_sent(protocol):
    arrived = 0
    for trail, body, _ in samples_of(protocol):
        result = outcome(protocol, protocol, body)
        if isinstance(result, Error):
            assert "refers to what a backend stores" in result.detail, trail
            assert REFERENCE.fullmatch(result.param.rpartition(".")[2]), trail
        elif trail.startswith("input<reasoning>") and not _can_stand_alone(body["input"][-1]):
            assert "id" not in result[0]["input"][-1]  # with `store: false`, nobody could find it
        else:
            assert without_transport(protocol, result[0]) == without_transport(protocol, body), (
                trail
            )
            assert result[1] == ()
            arrived += 1
    assert arrived > 0.8 * len(samples_of(protocol)) > 150


def _can_stand_alone(reasoning):
    return reasoning.get("encrypted_content") or reasoning.get("content")


def test_on_one_protocol_every_recorded_request_arrives_as_it_was_sent():
    cases = [json.loads(path.read_bytes()) for path in (FOLDER / "local").glob("*.json")]
    cases = [c for c in cases if c.get("status", 200) == 200]
    assert len(cases) > 20
    for case in cases:
        protocol, body = case["protocol"], case["request"]
        got = sent(protocol, protocol, body)
        assert without_transport(protocol, got) == without_transport(protocol, body)


@pytest.mark.parametrize(("front", "back"), [(a, b) for a, b in PAIRS if a in FOUR and a != b])
def test_every_member_is_carried_or_refused_by_name_or_named_as_dropped(front, back):
    unnoticed = set()
    for trail, body, without in samples_of(front):
        result = outcome(front, back, body)
        if isinstance(result, Error):
            assert result.kind in ("unsupported", "invalid_request"), trail
            assert result.param or re.search("a Document|an Image|tool call", result.detail), trail
            continue
        # These two are also named where a schema was fitted, or JSON is asked for in the prompt.
        sent_text = json.dumps(result[0])
        fitted = [name for name, sign in FITTED.items() if re.search(sign, sent_text)]
        fitted += ["tool_choice"] * (back == "ollama")  # asked for in the prompt, and checked
        lost = set(result[1]).intersection(DEMANDS).difference(fitted)
        assert not lost or _is_empty(body, without), trail
        is_candidate = not result[1] and not SAYS_NOTHING.search(trail)
        if back == "ollama" and trail.startswith(("tool_choice", "tool_config")):
            is_candidate &= '"auto"' not in json.dumps(body).lower()  # what it does anyway
        if (
            is_candidate
            and not _is_empty(body, without)
            and result == outcome(front, back, without)
        ):
            unnoticed.add(trail)
    assert not unnoticed


def _is_empty(body, without):
    """Say whether the member's value is null, false or empty."""
    texts = json.dumps(body), json.dumps(without)
    return body == without or any(
        texts[0].count(empty) > texts[1].count(empty) for empty in ("null", "false", "{}", "[]")
    )
