"""A coding agent's requests, a scripted backend that answers them, and the check of each answer.

The text is taken from a module of the standard library, so it has the quotes and newlines of real
code. Every part of a request carries a mark. The backend reports the number of marks that it found
as the input tokens, so the check also fails if a gateway loses a part of the request.
"""

import argparse
import asyncio
import itertools
import json
import random
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages"}
PAUSE = 0.02  # between the events of a paced answer

_LINES = Path(argparse.__file__).read_text().splitlines()
_WORDS = [" " + word for word in re.findall(r"[A-Za-z]{2,9}", "\n".join(_LINES))]
_ARGUMENTS = json.dumps({"path": "src/app.py", "text": "\n".join(_LINES[100:108])})
_CUTS = [len(_ARGUMENTS) * n // 50 for n in range(51)]
_MARK = re.compile(rb"mark\d+x")

# For each kind of work, the pieces of the answer's text, and those of its tool call's arguments.
ANSWERS = {
    "turn": (_WORDS[:245], [_ARGUMENTS[start:end] for start, end in itertools.pairwise(_CUTS)]),
    "short": (_WORDS[:1], []),
    "paced": (_WORDS[:100], []),
    "burst": (_WORDS[:1000], []),
}


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


# The requests.


class _Author:
    """Makes up text. Each piece begins with a mark of its own."""

    def __init__(self, seed):
        self._random, self._marks = random.Random(seed), itertools.count()

    def _some(self, items, count):
        start = self._random.randrange(len(items) - count)
        return items[start : start + count]

    def prose(self, words):
        return f"mark{next(self._marks)}x" + "".join(self._some(_WORDS, words))

    def code(self, fewest, most):
        lines = self._some(_LINES, self._random.randint(fewest, most))
        return self.prose(0) + "\n".join(f"{n:5}→{line}" for n, line in enumerate(lines))


def question(protocol, model, work):
    body = {"model": model, "stream": True, "max_tokens": 4096}
    if protocol == "chat":
        body["stream_options"] = {"include_usage": True}
    return body | {"messages": [{"role": "user", "content": f"mark9999x work-{work}"}]}


def session(protocol, model, seed, turns):
    """Return the last `turns` requests of a session. Each adds a tool call and its result.

    Ten turns average 300 KB, in 151 messages and 20 tools. No two seeds share a message.
    """
    author, body = _Author(seed), question(protocol, model, "turn")
    system, messages = author.prose(2000), body["messages"]
    messages[0]["content"] += author.prose(60)
    body["tools"] = [_tool(protocol, f"tool_{n}", author) for n in range(20)]
    if protocol == "chat":
        messages.insert(0, {"role": "system", "content": system})
    else:
        body["system"] = system
    bodies = []
    for n in range(79):
        messages += _step(protocol, f"call_{seed:010}{n:010}", f"tool_{n % 20}", author)
        bodies.append(body | {"messages": [*messages]})
    return bodies[-turns:]


def _tool(protocol, name, author):
    names = "path", "text", "mode", "glob"
    fields = {name: {"type": "string", "description": author.prose(18)} for name in names}
    schema = {"type": "object", "properties": fields, "required": ["path"]}
    tool = {"name": name, "description": author.prose(200)}
    if protocol == "chat":
        return {"type": "function", "function": tool | {"parameters": schema}}
    return tool | {"input_schema": schema}


def _step(protocol, id, name, author):
    text, result = author.prose(30), author.code(10, 106)
    arguments = {"path": f"src/{author.prose(0)}.py", "text": author.code(4, 4)}
    if protocol == "chat":
        function = {"name": name, "arguments": compact(arguments)}
        calls = [{"id": id, "type": "function", "function": function}]
        return [
            {"role": "assistant", "content": text, "tool_calls": calls},
            {"role": "tool", "tool_call_id": id, "content": result},
        ]
    call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    block = {"type": "tool_result", "tool_use_id": id, "content": result}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": text}, call]},
        {"role": "user", "content": [block]},
    ]


# The answers. The backend fills in SERIAL and MARKS.


def _chat_events(words, arguments):
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words)]
    if arguments:
        function = {"name": "tool_1", "arguments": ""}
        calls = [{"id": "call_SERIAL", "type": "function", "function": function}]
        calls += [{"function": {"arguments": piece}} for piece in arguments]
        deltas += [{"tool_calls": [{"index": 0, **call}]} for call in calls]
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls" if arguments else "stop"})
    chunks = [{"choices": [{"index": 0, **choice}]} for choice in choices]
    usage = {"prompt_tokens": "MARKS", "completion_tokens": 0, "total_tokens": "MARKS"}
    chunks.append({"choices": [], "usage": usage})
    head = {"id": "chatcmpl-SERIAL", "object": "chat.completion.chunk", "created": 1790000000}
    head |= {"model": "m", "system_fingerprint": "fp_1"}
    return [f"data: {compact(head | chunk)}\n\n" for chunk in chunks] + ["data: [DONE]\n\n"]


def _messages_events(words, arguments):
    message = {"id": "msg_SERIAL", "type": "message", "role": "assistant", "model": "m"}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    message["usage"] = {"input_tokens": "MARKS", "output_tokens": 1}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", words)]
    if arguments:
        call = {"type": "tool_use", "id": "toolu_SERIAL", "name": "tool_1", "input": {}}
        blocks.append((call, "input_json_delta", "partial_json", arguments))
    events = [("message_start", {"message": message})]
    for index, (block, kind, key, pieces) in enumerate(blocks):
        deltas = [{"index": index, "delta": {"type": kind, key: piece}} for piece in pieces]
        events.append(("content_block_start", {"index": index, "content_block": block}))
        events += [("content_block_delta", delta) for delta in deltas]
        events.append(("content_block_stop", {"index": index}))
    end = {"stop_reason": "tool_use" if arguments else "end_turn", "stop_sequence": None}
    events += [("message_delta", {"delta": end, "usage": {"output_tokens": 3}})]
    events += [("message_stop", {})]
    return [f"event: {kind}\ndata: {compact({'type': kind, **rest})}\n\n" for kind, rest in events]


def check(protocol, work, request, response):
    """The response must have the text, the arguments, the number of marks and its last event."""
    lines = [line[5:].strip() for line in response.decode().split("\n") if line.startswith("data:")]
    events = [json.loads(line) for line in lines if line != "[DONE]"]
    if protocol == "chat":
        deltas = [choice["delta"] for event in events for choice in event.get("choices", ())]
        calls = [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]
        text = "".join(delta.get("content") or "" for delta in deltas)
        arguments = "".join(call.get("arguments") or "" for call in calls)
        has_ended = lines[-1:] == ["[DONE]"]
    else:
        deltas = [event.get("delta", {}) for event in events]
        text = "".join(delta.get("text", "") for delta in deltas)
        arguments = "".join(delta.get("partial_json", "") for delta in deltas)
        has_ended = events[-1:] == [{"type": "message_stop"}]
    counts = re.findall(rb'"(?:prompt|input)_tokens": ?(\d+)', response)
    marks = int(counts[-1]) if counts else 0  # an earlier count may be a gateway's estimate
    found = text, arguments, marks, has_ended
    if found != (*map("".join, ANSWERS[work]), _count_marks(request), True):
        raise AssertionError(f"a wrong answer to {work!r} in {protocol}: {response[-500:]}")


def _count_marks(request):
    return len(set(_MARK.findall(request)))


# The backend.

_MODELS = b'{"object":"list","data":[{"id":"m","object":"model","created":1,"owned_by":"x"}]}'
_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_WHOLE = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
_serials = itertools.count(10**9)


@cache
def _script(is_messages, work):
    events = (_messages_events if is_messages else _chat_events)(*ANSWERS[work])
    return [event.encode() for event in events]


async def _answer(writer, is_messages, work, request):
    serial, marks = b"%d" % next(_serials), b"%d" % _count_marks(request)
    script = _script(is_messages, work)
    events = [event.replace(b"SERIAL", serial).replace(b'"MARKS"', marks) for event in script]
    chunks = [b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""]]
    writer.write(_STREAM)
    if work == "paced":
        await asyncio.sleep(random.random() * PAUSE)  # real streams are not in step
        for _ in range(len(ANSWERS[work][0]) + 1):
            writer.write(chunks.pop(0))
            await asyncio.sleep(PAUSE * random.uniform(0.7, 1.3))
    writer.write(b"".join(chunks))


async def _read_body(reader, head):
    if length := re.search(rb"content-length: *(\d+)", head):
        return await reader.readexactly(int(length[1]))
    chunks = []
    while b"transfer-encoding: chunked" in head and chunks[-1:] != [b""]:
        size = int(await reader.readline(), 16)
        chunks.append((await reader.readexactly(size + 2))[:-2])
    return b"".join(chunks)


async def _serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            path, request = head.split()[1], await _read_body(reader, head)
            if work := re.search(rb"work-(turn|short|paced|burst)", request):
                await _answer(writer, b"/messages" in path, work[1].decode(), request)
            elif path.endswith((b"/models", b"/health")):  # which the peers ask for as they start
                writer.write(_WHOLE % (b"200 OK", len(_MODELS), _MODELS))
            else:
                writer.write(_WHOLE % (b"404 Not Found", 2, b"{}"))
    writer.close()


async def _main(host, port):
    await (await asyncio.start_server(_serve, host, port, limit=2**22)).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    asyncio.run(_main(**vars(parser.parse_args())))
