"""Properties of the decoders, on generated, recorded and damaged streams."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from svir_core import Limits

from ..recordings import OWN, PROTOCOLS
from ..wire import (
    WHOLE_ANSWERS,
    block,
    candidate,
    chat,
    chunk,
    drive,
    gemini,
    item,
    item_delta,
    messages,
    ollama,
    responses,
    said,
    sse,
    text,
    without_fast_path,
)
from . import oracle
from .damage import damage_value, randoms
from .effort import examples
from .invariants import check_stream

cuts = st.lists(st.integers(0, 7) | st.integers(0, 400), max_size=5)
modes = st.sampled_from(["lenient", "strict"])
limits = st.builds(Limits, st.integers(1, 9000), st.integers(1, 600), st.integers(0, 3))
options = st.fixed_dictionaries(
    {}, optional={"limits": limits, "think": st.sampled_from(["split", "keep"])}
)
framings = st.sampled_from(oracle.FRAMINGS + oracle.LENIENT_FRAMINGS)


def streams(protocol):
    dialects = st.sampled_from([name for p, name, _ in oracle.DIALECTS if p == protocol])
    generated = st.builds(
        oracle.write, st.just(protocol), oracle.answers(), dialects, framings, randoms
    )
    cases = [case for case in OWN if case.protocol == protocol and case.is_for_a_decoder]
    return generated | st.sampled_from([case.body for case in cases if len(case.body) < 20_000])


ODD_BYTES = [b"\n", b"\r", b"\n\n", b'"', b"\\", b"}", b":", b"\xff", b"\xf0\x9f", b"\\ud83d", b" "]


def damage(body, random):
    """Change, drop or repeat a few bytes, a line, an event or a JSON value."""
    level = random.choice([b"", b"\n", b"\n\n", None, None, None])
    if level == b"":
        at, size = random.randrange(len(body) + 1), random.randrange(3)
        return body[:at] + random.choice([b"", body[at - 3 : at], *ODD_BYTES]) + body[at + size :]
    units = body.split(level or b"\n")
    if level:
        at = random.randrange(len(units))
        units[at : at + 1] = random.choice([[], [units[at]] * 2, [random.choice(units)]])
    elif found := [n for n, unit in enumerate(units) if re.fullmatch(rb"(data: )?\{.*\}", unit)]:
        at = random.choice(found)
        try:
            start = units[at].index(b"{")
            value = damage_value(json.loads(units[at][start:]), random)
            units[at] = units[at][:start] + json.dumps(value).encode()
        except ValueError:
            return body
    return (level or b"\n").join(units)


@pytest.mark.parametrize(("protocol", "dialect", "is_plain"), oracle.DIALECTS)
@examples(25)
@given(answer=oracle.answers(), framing=framings, random=randoms, sizes=cuts)
def test_a_generated_answer_decodes_to_what_was_written(
    protocol, dialect, is_plain, answer, framing, random, sizes
):
    body = oracle.write(protocol, answer, dialect, framing, random)
    is_plain = is_plain and framing in oracle.FRAMINGS
    for mode in ["lenient", "strict"] if is_plain else ["lenient"]:
        found = check_stream(protocol, body, sizes, mode).completion
        assert (found.text, found.reasoning) == (answer.text, answer.reasoning)
        assert (found.usage.input, found.usage.output) == answer.usage
        assert [(c.name, c.json()) for c in found.calls] == [call[1:] for call in answer.calls]
        has_ids = dialect not in ("no ids", "without ids")
        assert not has_ids or [c.id for c in found.calls] == [c[0] for c in answer.calls]
        assert found.finish == ("tool_calls" if answer.calls else "stop")
        assert not (is_plain and found.repairs)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@examples(400)
@given(
    data=st.data(), random=randoms, hits=st.integers(0, 3), sizes=cuts, mode=modes, options=options
)
def test_any_stream_keeps_the_invariants_however_it_is_split(
    protocol, data, random, hits, sizes, mode, options
):
    body = data.draw(streams(protocol))
    for _ in range(hits):
        body = damage(body, random)
    check_stream(protocol, body, sizes, mode, **options)


@pytest.mark.parametrize("protocol", WHOLE_ANSWERS)
@examples(200)
@given(random=randoms, hits=st.integers(0, 2), sizes=cuts, mode=modes, options=options)
def test_any_whole_answer_keeps_the_invariants_however_it_is_split(
    protocol, random, hits, sizes, mode, options
):
    value = json.loads(json.dumps(WHOLE_ANSWERS[protocol]))
    for _ in range(hits):
        value = damage_value(value, random)
    body = json.dumps(value, indent=random.choice([None, 1])).encode()
    if random.random() < 0.3:
        body = damage(body, random)
    check_stream(protocol, body, sizes, mode, **options)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@given(data=st.data(), mode=modes)
def test_a_stream_cut_before_its_finish_is_no_success(protocol, data, mode):
    body = data.draw(streams(protocol))
    finish = re.search(
        rb'"(finish|stop)_?[rR]eason": ?"\w|response\.(completed|incomplete|done)|\[DONE', body
    )
    end = data.draw(st.integers(0, finish.end() if finish else len(body)))
    assert drive(PROTOCOLS[protocol].Decoder(mode), [body[:end]]).error


# Bytes for the places that the fast path reads, or skips, without the JSON parser.
RAW = st.lists(
    st.sampled_from(
        [*ODD_BYTES, b"a", b"1", b"0", b"-", b"\\n", b"\\u00e9", b"\\ude00", b"\\x", b'","p":"']
    ),
    max_size=3,
).map(b"".join)


@examples(400)
@given(holes=st.lists(st.tuples(st.integers(0, 3), RAW), max_size=3), sizes=cuts, mode=modes)
def test_the_fast_path_changes_nothing(holes, sizes, mode):
    event = b'data: {"created":%s,"choices":[{"delta":{"content":"%s"}}],"p":"%s"%s}\n\n'
    usual = [b"17", b"word", b"pad", b""]
    events = [event % tuple(usual), event % (b"18", b"word", b"other", b" ")]
    for position, raw in holes:
        events += [event % (*usual[:position], raw, *usual[position + 1 :]), *events[:2]]
    check_stream("chat", chat(*events), sizes, mode)


@examples(400)
@given(holes=st.lists(st.tuples(st.integers(0, 2), RAW), max_size=3), sizes=cuts, mode=modes)
def test_the_fast_path_keeps_a_running_usage(holes, sizes, mode):
    event = (
        b'data: {"candidates":[{"content":{"parts":[{"text":"%s"}]},"finishReason":"STOP"}],'
        b'"usageMetadata":{"candidatesTokenCount":%s,"totalTokenCount":%s}}\r\n\r\n'
    )
    usual = [b"word", b"7", b"20"]
    events = [event % tuple(usual), event % (b"more", b"10", b"123")] * 3
    for position, raw in holes:
        events += [event % (*usual[:position], raw, *usual[position + 1 :]), *events[:2]]
    outcome = check_stream("gemini", sse(*events), sizes, mode)
    assert outcome.error or outcome.completion.usage.input == 113


@pytest.mark.parametrize(
    "event",
    [
        b'{"x":{"content":"%s"},"choices":[{"delta":{"content":"a"}}]}',
        b'{"choices":[{"delta":{"content":"%s","content":"a"}}]}',
        b'{"x":{"p":"%s"},"p":"%s","choices":[{"delta":{"content":"a"}}]}',
        b'{"x\\"content":"%s","choices":[{"delta":{"content":"a"}}]}',
        b'{"choices":[{"delta":{"reasoning_content":"%s","reasoning":"a"}}]}',
        b'{"choices":[{"delta":{"thinking":"%s","content":[{"type":"thinking","thinking":"a"}]}}]}',
    ],
)
def test_the_fast_path_is_not_taken_in_by_a_look_alike(event):
    body = chat(
        *(
            b"data: %s\n\n" % event.replace(b"%s", word)
            for word in (b"z", b"a", b"a", b"a", b"b", b"c")
        )
    )
    assert check_stream("chat", body, [], "lenient").completion


WORDS = [f"word {n}" for n in range(100)]
LONG_ANSWERS = {
    "chat": chat(*map(text, WORDS)),
    "messages": messages(
        block(0, {"type": "text"}, *({"type": "text_delta", "text": word} for word in WORDS))
    ),
    "responses": responses(
        item("added", 0, type="message"), *(item_delta("output_text", 0, word) for word in WORDS)
    ),
    "gemini": gemini(
        *(
            candidate(word, usage={"promptTokenCount": 9, "candidatesTokenCount": n})
            for n, word in enumerate(WORDS)
        )
    ),
    "ollama": ollama(*(said(word) | {"created_at": f"t{n}"} for n, word in enumerate(WORDS))),
}


def count_parsed_events(decoder, body, monkeypatch):
    read, parsed = decoder._reader.read, []
    monkeypatch.setattr(
        decoder._reader, "read", lambda *event: parsed.append(event) or read(*event)
    )
    assert drive(decoder, [body]).text == "".join(WORDS)
    return len(parsed)


@pytest.mark.parametrize("protocol", LONG_ANSWERS)
def test_the_fast_path_is_taken_unless_it_is_switched_off(protocol, monkeypatch):
    make, body = PROTOCOLS[protocol].Decoder, LONG_ANSWERS[protocol]
    assert count_parsed_events(make(), body, monkeypatch) < 10
    assert count_parsed_events(without_fast_path(make()), body, monkeypatch) > 100


def mirrored(word, again):
    entry = {"type": "reasoning.text", "text": again}
    return chunk(reasoning=word, reasoning_details=[entry])


def counted(word, count):
    usage = {"prompt_tokens": 9, "completion_tokens": count, "total_tokens": 9 + count}
    return text(word) | {"usage": usage, "stats": {"total_tokens": count}}


def test_the_fast_path_takes_mirrored_reasoning_and_running_usage(monkeypatch):
    thoughts = [mirrored(word, word) for word in WORDS]
    body = chat(*thoughts, *(counted(word, n) for n, word in enumerate(WORDS, 1)))
    assert count_parsed_events(PROTOCOLS["chat"].Decoder(), body, monkeypatch) < 10
    assert check_stream("chat", body, [], "lenient").completion.usage.output == 100


@examples(200)
@given(
    steps=st.lists(st.tuples(st.booleans(), *[st.sampled_from(["a", "a", "a", "é", ""])] * 2)),
    ends=st.booleans(),
    sizes=cuts,
)
def test_mirrored_reasoning_and_usage_may_change_at_any_event(steps, ends, sizes):
    events = [
        mirrored(word, other) if is_thought else counted(word, n * len(other))
        for n, (is_thought, word, other) in enumerate(sorted(steps, key=lambda s: not s[0]))
    ]
    check_stream("chat", chat(*events) if ends else sse(*events), sizes, "lenient")


def test_the_fast_path_tells_items_apart_that_share_an_index():
    def deltas(id, words):
        return [item_delta("function_call_arguments", 0, word, item_id=id) for word in words]

    body = responses(
        item("added", 0, type="function_call", id="a", call_id="1", name="f"),
        item("added", 0, type="function_call", id="b", call_id="2", name="g"),
        *deltas("a", "{  "),
        *deltas("b", "{  "),
        *deltas("a", "   }"),
        *deltas("b", "}"),
    )
    calls = check_stream("responses", body, [], "lenient").completion.calls
    assert [call.arguments for call in calls] == ["{     }", "{  }"]
