"""Ten times the input, in shapes that invite quadratic work, may cost 15 times as much."""

import gc
import tracemalloc
from functools import partial

from svir_core import Message, Request, error_for
from tests import wire
from tests.recordings import PROTOCOLS
from tests.wire import (
    block,
    block_delta,
    candidate,
    chat,
    chunk,
    gemini,
    item,
    item_delta,
    messages,
    piece,
    responses,
    sse,
    text,
)

from .measure import Table, cpu, take_turns

TOOL = {"type": "tool_use", "id": "a", "name": "f"}


def dripped(body, size=200):
    return [body[start : start + size] for start in range(0, len(body), size)]


def deltas(n):
    return chat(sse(text("word ")) * n)


def call(n, **repeated):
    middle = sse(piece(arguments="xy", **repeated)) * n
    return chat(piece(0, None, "f", '{"a": "'), middle, piece(arguments='"}'))


def detail(index):
    return chunk(reasoning_details=[{"type": "reasoning.text", "index": index, "text": "word "}])


def word(index):
    return block(index, {"type": "text"}, {"type": "text_delta", "text": "word "})


def said(index, words=1):
    events = sse(item_delta("output_text", index, "word ")) * words
    whole = item("done", index, type="message", content=[{"text": "word " * words}])
    return sse(item("added", index, type="message"), events, whole)


def cited(index):
    return candidate("word ", citationMetadata={"citationSources": [{"startIndex": index}]})


def function(**fields):
    return candidate({"functionCall": fields})


SIGNED = {"text": "word ", "thoughtSignature": "c2ln"}
MORE = function(partialArgs=[{"jsonPath": "$.a", "stringValue": "xy"}], willContinue=True)

# Each gives the pushes for a size.
STREAMS = {
    "chat": {
        "deltas, apart": lambda n: [sse(text("word "))] * n + [chat()],
        "deltas, in one push": lambda n: [deltas(n)],
        "one long line, a byte at a time": lambda n: dripped(chat(text("x" * n)), 1),
        "comments": lambda n: dripped(b": keep-alive\n" * n + deltas(1)),
        "CR line ends": lambda n: [deltas(n).replace(b"\n", b"\r")],
        "one event of many lines": lambda n: dripped(b"data:\n" * n + deltas(1)),
        "one event of many values": lambda n: dripped(deltas(n // 4).replace(b"\n\n", b"\n")),
        "half a tag, again and again": lambda n: [chat(text("<think>"), sse(text("</thi")) * n)],
        "leading white space": lambda n: [chat(sse(text(" \n")) * n, text("a"))],
        "a call in pieces": lambda n: [call(n)],
        "a call with its name in each piece": lambda n: [call(n, name="f")],
        "a name in pieces": lambda n: [chat(*(piece(0, "a", f"n{i:06}") for i in range(n // 4)))],
        "reasoning_details, one entry": lambda n: [chat(sse(detail(0)) * (n // 4))],
        "reasoning_details, many entries": lambda n: [chat(*map(detail, range(n // 4)))],
    },
    "messages": {
        "deltas": lambda n: [
            messages(word(0), sse(block_delta(0, type="text_delta", text="a")) * n)
        ],
        "blocks": lambda n: [messages(*map(word, range(n // 8)))],
        "a call in pieces": lambda n: [
            messages(block(0, TOOL, *[{"type": "input_json_delta", "partial_json": " "}] * n))
        ],
    },
    "responses": {
        "deltas": lambda n: [responses(said(0, n))],
        "items": lambda n: [responses(*map(said, range(n // 8)))],
    },
    "gemini": {
        "deltas": lambda n: [gemini(sse(candidate("word ")) * n)],
        "signed parts": lambda n: [gemini(sse(candidate(SIGNED)) * (n // 4))],
        "citations": lambda n: [gemini(*map(cited, range(n // 4)))],
        "arguments in pieces": lambda n: [
            gemini(function(name="f", willContinue=True), sse(MORE) * (n // 4), function())
        ],
    },
    "ollama": {"deltas": lambda n: [wire.ollama(wire.lines(wire.said("word ")) * n)]},
}
ERROR_BODIES = [b"prompt exceeds ", b"input ", b"context ", b"[", b"9"]


def shapes():
    """Yield each shape's name, a function from a size to its input, and the work on that."""
    for name, protocol in PROTOCOLS.items():

        def decode(pushes, protocol=protocol):
            *_, last = protocol.Decoder().decode(pushes)
            return last.completion

        def history(n):
            turn = [Message("user", ["a", "b"]), Message("assistant", ["word "] * 10)]
            return Request("m", [*turn * (n // 20), Message("assistant", ["a"] * n)], max_tokens=1)

        for shape, make in STREAMS[name].items():
            yield f"{name}: {shape}", make, decode
        yield f"{name}: encoding", history, protocol.Encoder().encode
    for unit in ERROR_BODIES:

        def body(n, unit=unit):
            return (unit * n)[: n * 65 // 100]

        yield f"an error body of `{unit.decode()}`", body, lambda body: error_for(400, {}, body)


def timed(work, given, _):
    return cpu(work, given)[0], True  # the two sizes have no output in common to compare


def peak(work, given):
    gc.collect()
    tracemalloc.start()
    work(given)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def run(tiny):
    size, rounds = (40, 1) if tiny else (10_000, 7)
    header = ["input", "ms at the larger size", "times the time", "times the memory"]
    table = Table(f"Growth: from a size of {size:,} to ten times that", header)
    gc.freeze()  # the collector's passes over the benchmark's own imports are not svir's cost
    for name, make, work in shapes():
        small, large = make(size), make(10 * size)
        sizes = {"small": partial(timed, work, small), "large": partial(timed, work, large)}
        times = take_turns(sizes, rounds)
        ratios = times.ratio("large", "small"), peak(work, large) / peak(work, small)
        table.rows.append([name, round(times.median("large") * 1000), *ratios])
    return [table]
