"""Gemini's decoder beside the hand-written loop and Google's own package, and on a large image."""

import json
import os
from base64 import b64encode
from functools import partial

import httpx
import orjson
from google import genai

from svir_core import Limits, gemini
from tests.wire import candidate, sse

from .decoder import by_loop
from .growth import dripped, timed
from .measure import Table, cpu, take_turns
from .traffic import by_svir

PHRASES = ["The tide", " comes in twice a day,", " at about 06:40", ' (the "morning" one).\n\n']
MB = 10**6


def long_stream(length):
    """Return events as the Gemini API writes them, each with the usage so far, under a new id."""
    id, events = os.urandom(11).hex(), []
    for n in range(1, length + 1):
        content = {"parts": [{"text": PHRASES[n % len(PHRASES)]}], "role": "model"}
        finish = {"finishReason": "STOP"} if n == length else {}
        event = {
            "candidates": [{"content": content, **finish, "index": 0}],
            "usageMetadata": {
                "promptTokenCount": 34,
                "candidatesTokenCount": 5 * n,
                "totalTokenCount": 134 + 5 * n,
                "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 34}],
                "thoughtsTokenCount": 100,
            },
            "modelVersion": "gemini-2.5-flash",
            "responseId": id,
        }
        events.append(b"data: %s\r\n\r\n" % json.dumps(event, separators=(",", ": ")).encode())
    return events


class Sdk:
    """The package has no decoder of its own, so it reads from a transport in memory."""

    def __init__(self):
        transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter(self.events)))
        options = {"base_url": "http://models.test", "client_args": {"transport": transport}}
        self.client = genai.Client(vertexai=False, api_key="key", http_options=options)

    def __call__(self, events):
        self.events = events
        chunks = self.client.models.generate_content_stream(model="m", contents="Hi")
        return "".join(chunk.text for chunk in chunks)


def stream_table(tiny):
    works = {
        "baseline": partial(by_loop, "gemini", None),
        "svir": partial(by_svir, "gemini"),
        "orjson loop": partial(by_loop, "gemini", orjson.loads),
        "google-genai": Sdk(),
    }
    others = list(works)[1:]
    table = Table("Gemini: CPU, times the baseline", ["events", "baseline, µs an event", *others])
    for length in [5] if tiny else [100, 1000]:
        contenders = {who: partial(cpu, work) for who, work in works.items()}
        times = take_turns(contenders, 1 if tiny else 15, partial(long_stream, length))
        ratios = [times.ratio(who, "baseline") for who in others]
        table.rows.append([length, times.median("baseline") / length * 1e6, *ratios])
    return table


def read_image(pushes):
    *_, last = gemini.Decoder(limits=Limits(event_bytes=32 * MB)).decode(pushes)
    return last.completion.images[0]


def image_table(tiny):
    def pushes(size):
        blob = {"mimeType": "image/png", "data": b64encode(os.urandom(size)).decode()}
        event = sse(candidate({"inlineData": blob}, finishReason="STOP"))
        return dripped(event.replace(b"\n", b"\r\n"), 16_384)

    small = MB // 100 if tiny else 2 * MB
    sizes = {"small": small, "large": 10 * small}
    contenders = {name: partial(timed, read_image, pushes(size)) for name, size in sizes.items()}
    times = take_turns(contenders, 1 if tiny else 5)
    table = Table("Gemini: an image in pushes of 16 KiB", ["MB", "ms", "times a tenth of it"])
    table.rows.append([10 * small / MB, times.median("large") * 1e3, times.ratio("large", "small")])
    return table


def run(tiny):
    return [stream_table(tiny), image_table(tiny)]
