"""The decoder on all recordings of a protocol that succeed. Most real answers are short."""

from functools import partial

import orjson

from tests.recordings import ANSWERS, OWN, PROTOCOLS
from tests.wire import drive

from .baseline import DELTAS
from .decoder import by_loop, fresh_events
from .measure import Table, cpu, take_turns


def recordings(protocol):
    """Return the hosted recordings, or without those the ones of llama.cpp."""
    cases = [case for case in ANSWERS if case.protocol == protocol and case.is_stream]
    hosted = [case for case in cases if case not in OWN]
    return hosted or [case for case in cases if case.name.startswith("llama")]


def by_svir(protocol, events):
    decoder = PROTOCOLS[protocol].Decoder()
    for event in events:
        if items := decoder.push(event):
            last = items
    answer = (decoder.finish() or last)[-1].completion
    return answer.reasoning + answer.text


def read_all(work, is_comparable, streams):
    seconds, texts = cpu(lambda: [work(events) for events in streams])
    return seconds, [text for text, counts in zip(texts, is_comparable, strict=True) if counts]


def is_read_right_by_the_loop(case):
    """The loop misreads some dialects, such as `<think>` tags. Of those only the time counts."""
    outcome = drive(PROTOCOLS[case.protocol].Decoder(), [case.body])
    return by_loop(case.protocol, None, [case.body]) == outcome.reasoning + outcome.text


def run(tiny):
    header = ["protocol", "recordings", "compared", "events", "baseline, ms", "svir", "orjson loop"]
    table = Table("Decoder on all recordings: CPU, times the baseline", header)
    for protocol in DELTAS:
        if not (cases := recordings(protocol)):
            continue
        works = {
            "baseline": partial(by_loop, protocol, None),
            "svir": partial(by_svir, protocol),
            "orjson loop": partial(by_loop, protocol, orjson.loads),
        }
        is_comparable = [is_read_right_by_the_loop(case) for case in cases]
        contenders = {who: partial(read_all, work, is_comparable) for who, work in works.items()}
        make_streams = partial(lambda cases: [fresh_events(case) for case in cases], cases)
        times = take_turns(contenders, 1 if tiny else 61, make_streams)
        counts = [len(cases), sum(is_comparable), sum(map(len, make_streams()))]
        ratios = [times.ratio(who, "baseline") for who in ("svir", "orjson loop")]
        table.rows.append([protocol, *counts, times.median("baseline") * 1e3, *ratios])
    return [table]
