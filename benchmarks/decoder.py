"""The decoder alone, one event to a push."""

import random
import re
import string
from functools import partial

import anthropic
import httpx2
import openai
import orjson

from tests.recordings import BY_NAME, HOSTED, PROTOCOLS
from tests.wire import without_fast_path

from .baseline import Loop
from .measure import Table, cpu, take_turns

STREAMS = (
    ["llama-chat-long"]
    + (
        [
            "chat-deepseek-long-text",
            "chat-mistral-long-text",
            "chat-openai-long-text",
            "chat-xai-long-reasoning",
            "messages-anthropic-long-text",
            "responses-openai-long-text",
            "chat-groq-executed-tools",
            "responses-copilot-changing-ids",
        ]
        if HOSTED
        else []
    )
    + ["llama-chat-text", "llama-messages-text", "llama-responses-reasoning"]
)
BATCH = 10  # streams in one turn


def fresh_events(case):
    """Cut the recording into events, under new ids and times, so that no round has seen them."""
    letters = (string.ascii_letters + string.digits).encode()
    table = bytes.maketrans(letters, bytes(random.sample(letters, len(letters))))
    ids = rb'(?:(?<="id":")|(?<=_id":"))[\w-]+'
    body = re.sub(ids, lambda found: found[0].translate(table), case.body)
    later = random.randrange(10**6)
    body = re.sub(rb'(?<="created":)\d+', lambda found: b"%d" % (int(found[0]) + later), body)
    if "anthropic" in case.name:  # its recording lost the padding
        body = re.sub(rb"\}\n\n", lambda _: b" " * random.randrange(16) + b"}\n\n", body)
    return [event for event in re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body) if event]


def fresh_streams(case):
    return [fresh_events(case) for _ in range(BATCH)]


def read_all(work, streams):
    return cpu(lambda: [work(events) for events in streams])


def by_svir(protocol, has_fast_path, events):
    decoder = PROTOCOLS[protocol].Decoder()
    if not has_fast_path:
        without_fast_path(decoder)
    for event in events:
        items = decoder.push(event)
    answer = items[-1].completion
    return answer.reasoning + answer.text


def by_loop(protocol, loads, events):
    loop = Loop(protocol, loads)
    for event in events:
        loop.push(event)
    return loop.text


class Sdk:
    """The official SDK's plain stream of events, over a transport that opens no socket."""

    def __init__(self, protocol):
        self.read = getattr(self, protocol)
        http = httpx2.Client(transport=httpx2.MockTransport(self.respond))
        make = anthropic.Anthropic if protocol == "messages" else openai.OpenAI
        self.sdk = make(base_url="http://models.test", api_key="k", http_client=http)

    def respond(self, request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=iter(self.events))

    def __call__(self, events):
        self.events = events
        return "".join(filter(None, self.read()))

    def chat(self):
        for chunk in self.sdk.chat.completions.create(model="m", messages=[], stream=True):
            for choice in chunk.choices:
                more = choice.delta.model_extra
                yield choice.delta.content or more.get("reasoning_content") or more.get("reasoning")

    def messages(self):
        for event in self.sdk.messages.create(model="m", messages=[], max_tokens=9, stream=True):
            if event.type == "content_block_delta" and event.delta.type == "text_delta":
                yield event.delta.text

    def responses(self):
        for event in self.sdk.responses.create(model="m", input="", stream=True):
            if event.type.endswith("text.delta"):
                yield event.delta


def run(tiny):
    others = ["svir", "svir, no fast path", "orjson loop", "SDK"]
    table = Table("Decoder: CPU, times the baseline", ["stream", "events", "baseline, µs", *others])
    for name in STREAMS:
        case = BY_NAME[name]
        works = {
            "baseline": partial(by_loop, case.protocol, None),
            "svir": partial(by_svir, case.protocol, True),
            "svir, no fast path": partial(by_svir, case.protocol, False),
            "orjson loop": partial(by_loop, case.protocol, orjson.loads),
            "SDK": Sdk(case.protocol),
        }
        contenders = {who: partial(read_all, work) for who, work in works.items()}
        times = take_turns(contenders, 1 if tiny else 11, partial(fresh_streams, case))
        count, base = len(fresh_events(case)), times.median("baseline")
        ratios = [times.ratio(who, "baseline") for who in others]
        table.rows.append([name, count, base / count / BATCH * 1e6, *ratios])
    return [table]
