"""An answer as the events of each protocol."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from svir_core import Usage
from svir_core._internal import Object, parse

from ._reply import Reply


@dataclass(frozen=True)
class Answer:
    reply: Reply
    request: Object

    @property
    def model(self) -> object:
        return self.request.get("model")

    @property
    def usage(self) -> Usage:
        """Unless the reply gives it, a piece counts as a token."""
        reply = self.reply
        texts = [reply.reasoning, reply.text, *(call.arguments for call in reply.calls)]
        return reply.usage or Usage(1, sum(len(pieces(text)) for text in texts))

    def finish(self, **words: str) -> str:
        """Return the protocol's word for the finish."""
        finish = self.reply.finish or ("tool_calls" if self.reply.calls else "stop")
        if finish not in words:
            raise ValueError(f"this protocol has no finish {finish}")
        return words[finish]


def pieces(text: str) -> list[str]:
    return re.findall(r"\s+\S*|\S+", text)


def _event(data: Object) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def chat(answer: Answer) -> Iterator[bytes]:
    reply, usage = answer.reply, answer.usage
    head = {"id": "mock", "object": "chat.completion.chunk", "created": 1, "model": answer.model}

    def chunk(finish: str | None = None, **delta: object) -> bytes:
        return _event({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk(role="assistant")
    for piece in pieces(reply.reasoning):
        yield chunk(reasoning_content=piece)
    for piece in pieces(reply.text):
        yield chunk(refusal=piece) if reply.finish == "refusal" else chunk(content=piece)
    for index, call in enumerate(reply.calls):
        opening = {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        yield chunk(tool_calls=[{"index": index, **opening}])
        for piece in pieces(call.arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    same = {word: word for word in ("stop", "tool_calls", "length", "content_filter")}
    yield chunk(answer.finish(**same, refusal="stop"))
    if reply.usage or answer.request.get("stream_options"):
        counts = {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
        yield _event({**head, "choices": [], "usage": counts})
    yield b"data: [DONE]\n\n"


def messages(answer: Answer) -> Iterator[bytes]:
    reply, usage = answer.reply, answer.usage

    def deltas(kind: str, key: str, text: str) -> list[Object]:
        return [{"type": f"{kind}_delta", key: piece} for piece in pieces(text)]

    blocks: list[tuple[Object, list[Object]]] = []
    if reply.reasoning:
        thoughts = deltas("thinking", "thinking", reply.reasoning)
        signature = deltas("signature", "signature", "mock")
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, thoughts + signature))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text", "text", reply.text)))
    for call in reply.calls:
        start: Object = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((start, deltas("input_json", "partial_json", call.arguments)))

    counts = {
        "input_tokens": usage.input - (usage.cached or 0),
        "cache_read_input_tokens": usage.cached,
        "output_tokens": 0,
    }
    message = {"id": "mock", "type": "message", "role": "assistant", "model": answer.model}
    yield _event({"type": "message_start", "message": {**message, "content": [], "usage": counts}})
    for index, (start, changes) in enumerate(blocks):
        yield _event({"type": "content_block_start", "index": index, "content_block": start})
        for delta in changes:
            yield _event({"type": "content_block_delta", "index": index, "delta": delta})
        yield _event({"type": "content_block_stop", "index": index})
    stop = answer.finish(
        stop="end_turn",
        tool_calls="tool_use",
        length="max_tokens",
        refusal="refusal",
        paused="pause_turn",
    )
    output = {
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
    yield _event({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": output})
    yield _event({"type": "message_stop"})


def responses(answer: Answer) -> Iterator[bytes]:
    for number, (kind, fields) in enumerate(_response_events(answer)):
        yield _event({"type": f"response.{kind}", "sequence_number": number, **fields})


def _response_events(answer: Answer) -> Iterator[tuple[str, Object]]:
    response = {"id": "mock", "object": "response", "created_at": 1, "model": answer.model}
    yield "created", {"response": {**response, "status": "in_progress", "output": []}}
    output = []
    for index, (empty, whole, events) in enumerate(_items(answer.reply)):
        id = f"item_{index}"
        output.append({"id": id, "status": "completed", **empty, **whole})
        added = {"id": id, "status": "in_progress", **empty}
        yield "output_item.added", {"output_index": index, "item": added}
        for kind, fields in events:
            yield kind, {"output_index": index, "item_id": id, **fields}
        yield "output_item.done", {"output_index": index, "item": output[-1]}

    reason = answer.finish(
        stop="",
        tool_calls="",
        refusal="",
        length="max_output_tokens",
        content_filter="content_filter",
    )
    status, usage = "incomplete" if reason else "completed", answer.usage
    ending = {
        "status": status,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "usage": {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "input_tokens_details": {"cached_tokens": usage.cached},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        },
    }
    yield status, {"response": {**response, **ending}}


def _items(reply: Reply) -> Iterator[tuple[Object, Object, list[tuple[str, Object]]]]:
    """Yield each item as it is added, what it has more when it is done, and its events."""

    def deltas(channel: str, text: str, **place: object) -> list[tuple[str, Object]]:
        return [(f"{channel}.delta", {"delta": piece, **place}) for piece in pieces(text)]

    if text := reply.reasoning:
        summary = {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": "mock"}
        events = deltas("reasoning_summary_text", text, summary_index=0)
        yield {"type": "reasoning", "summary": []}, summary, events
    if text := reply.text:
        kind, key = ("refusal", "refusal") if reply.finish == "refusal" else ("output_text", "text")
        part: Object = {"type": kind, key: "", "annotations": []}
        events = [("content_part.added", {"content_index": 0, "part": part})]
        events += deltas(kind, text, content_index=0, logprobs=[])
        message: Object = {"type": "message", "role": "assistant", "content": []}
        yield message, {"content": [{**part, key: text}]}, events
    for call in reply.calls:
        empty = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": ""}
        yield (
            empty,
            {"arguments": call.arguments},
            deltas("function_call_arguments", call.arguments),
        )


_WRITERS = {"chat": chat, "messages": messages, "responses": responses}


def write_answer(protocol: str, reply: Reply, body: bytes) -> list[bytes]:
    request = parse(body.decode(errors="replace"))
    return list(_WRITERS[protocol](Answer(reply, request if isinstance(request, dict) else {})))


def write_error(message: str) -> bytes:
    """In a shape that the clients of every protocol read."""
    return json.dumps({"type": "error", "error": {"message": message}}).encode()


def write_models(models: Sequence[str]) -> bytes:
    return json.dumps({"object": "list", "data": [{"id": id} for id in models]}).encode()
