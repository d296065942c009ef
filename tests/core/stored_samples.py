"""The requests and completions whose stored forms are in the folder `stored`."""

import dataclasses
import json

from svir_core import (
    Completion,
    CutCall,
    Document,
    Encoder,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Schema,
    Text,
    Timing,
    TokenLogprob,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from svir_core._values.wire import Wire

SIGNED = Opaque("messages", {"type": "thinking", "signature": "c2ln"})
TOOL = Tool("weather", "The weather.", {"type": "object"}, strict=True)
ANSWER = Completion(
    "tool_calls",
    [
        Reasoning("Hm.", "thinking", opaque=SIGNED),
        Text("Zürich"),
        Opaque("messages", {"type": "server_tool_use"}),
        ToolCall("c1", "weather", '{"city": "Zürich"}'),
    ],
    cut_calls=[CutCall(None, "weather", "{")],
    usage=Usage(9, 4, total=13, reasoning=1, cached=2, raw={"type": "free"}),
    timing=Timing(0.5, 1.5),
    logprobs=[TokenLogprob("Z", -0.25, b"Z", [TokenLogprob("z", float("-inf"), None, [])])],
    id="a1",
    model="m",
    request_id="r1",
    raw_finish="tool_use",
    repairs=["call_id"],
    extra={"citations": ["u"]},
)

REQUEST = Request(
    "m",
    [Message("user", ["Hi"]), Message("assistant", ANSWER.parts)],
    system="Be brief.",
    tools=[TOOL],
    tool_choice=TOOL,
    parallel_tool_calls=False,
    response_format=Schema("s", {"type": "object"}),
    max_tokens=9,
    temperature=0.5,
    top_p=1,
    stop=["x"],
    seed=7,
    reasoning_effort="low",
    logprobs=0,
    include_usage=True,
    extra={"top_k": 3},
).tool_results([ToolResult("c1", "no", is_error=True)])

CACHED = Opaque("messages", {"cache_control": {"type": "ephemeral"}})
SHOT = Image.from_bytes(b"\x89PNG", media_type="image/png")
PAPER = Document.from_bytes(b"%PDF", name="a.pdf", opaque=CACHED)

NEW_REQUEST = REQUEST.replace(
    tools=[dataclasses.replace(TOOL, opaque=CACHED)],
    response_format=Schema("s", {"type": "object"}, description="A city."),
    extra_for={"messages": {"top_k": 3}},
).tool_results([ToolResult("c2", "See.", attachments=[SHOT, PAPER], opaque=CACHED)])
NEW_ANSWER = dataclasses.replace(
    ANSWER,
    parts=[*ANSWER.parts, SHOT],
    usage=Usage(9, 4, cached=2, cache_write=3),
    repairs=["whole_answer"],
)

V3_REQUEST = NEW_REQUEST.replace(prompt_cache=True, web_search=True).user(
    Document.from_url("https://example.com/a.pdf")
)
V3_ANSWER = dataclasses.replace(
    NEW_ANSWER, adjustments=["temperature"], wire=Wire("messages", {"stop": {"cost": 1}})
)


def body_of(request):
    return json.loads(bytes(Encoder().encode(request)))
