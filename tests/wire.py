"""Writing streams by hand, and reading them to an outcome."""

import json
from dataclasses import dataclass

from svir_core import Completed, Completion, Error, ReasoningDelta, TextDelta

from .recordings import PROTOCOLS

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 9, "completion_tokens": 4}


def sse(*events):
    """Objects become data events; bytes are taken as they are."""
    return b"".join(
        event if isinstance(event, bytes) else b"data: %s\n\n" % json.dumps(event).encode()
        for event in events
    )


def chunk(finish=None, **delta):
    return {"id": "c1", "model": "m", "choices": [choice(finish, **delta)]}


def choice(finish=None, **delta):
    return {"index": 0, "delta": delta, "finish_reason": finish}


def text(content):
    return chunk(content=content)


def piece(index=0, id=None, name=None, arguments=None, **more):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function, **more}])


def chat(*events, finish="stop"):
    return sse(*events, chunk(finish), DONE)


def block(index, start, *deltas, stop=True):
    """The events of one block of Messages."""
    return sse(
        {"type": "content_block_start", "index": index, "content_block": start},
        *(block_delta(index, **delta) for delta in deltas),
        *([{"type": "content_block_stop", "index": index}] if stop else []),
    )


def block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def messages(*events, stop="end_turn", output=4):
    start = {"id": "m1", "model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}
    return sse(
        {"type": "message_start", "message": start},
        *events,
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": output},
        },
        {"type": "message_stop"},
    )


def candidate(*parts, usage=None, **fields):
    """An event of Gemini. A string is a part of text."""
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    event = {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}
    return event | {"responseId": "a1"} | ({"usageMetadata": usage} if usage else {})


def gemini(*events, finish="STOP", **fields):
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 4}
    return sse(*events, candidate(finishReason=finish, usage=usage, **fields))


def lines(*events):
    """Objects become lines of JSON; bytes are taken as they are."""
    return b"".join(e if isinstance(e, bytes) else json.dumps(e).encode() + b"\n" for e in events)


def said(content="", **fields):
    """An event of Ollama."""
    message = {"role": "assistant", "content": content, **fields}
    return {"model": "m", "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}


OLLAMA_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4}


def ollama(*events, **end):
    return lines(*events, said() | OLLAMA_END | end)


def item(stage, index, **fields):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": fields}


def item_delta(channel, index, delta, **more):
    return {"type": f"response.{channel}.delta", "output_index": index, "delta": delta, **more}


def responses(*events, end="completed", **response):
    usage = {"input_tokens": 9, "output_tokens": 4}
    return sse(
        {"type": "response.created", "response": {"id": "r1", "model": "m"}},
        *events,
        {"type": f"response.{end}", "response": {"usage": usage, **response}},
    )


# One answer as each protocol's JSON: reasoning "Hm.", the text "Hi.", and a call f({"x": 1}).
_FUNCTION = {"name": "f", "arguments": '{"x":1}'}
WHOLE_ANSWERS = {
    "chat": {
        "id": "a1",
        "object": "chat.completion",
        "choices": [
            {
                "index": 0,
                "message": {
                    "role": "assistant",
                    "reasoning_content": "Hm.",
                    "content": "Hi.",
                    "tool_calls": [{"id": "c1", "type": "function", "function": _FUNCTION}],
                },
                "finish_reason": "tool_calls",
            }
        ],
        "usage": USAGE,
    },
    "messages": {
        "id": "a1",
        "type": "message",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "s"},
            {"type": "text", "text": "Hi."},
            {"type": "tool_use", "id": "c1", "name": "f", "input": {"x": 1}},
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 9, "output_tokens": 4},
    },
    "responses": {
        "id": "a1",
        "object": "response",
        "status": "completed",
        "error": None,
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]},
            {"type": "function_call", "call_id": "c1", **_FUNCTION},
        ],
        "usage": {"input_tokens": 9, "output_tokens": 4},
    },
    "gemini": candidate(
        {"text": "Hm.", "thought": True},
        {"text": "Hi."},
        {"functionCall": {"id": "c1", "name": "f", "args": {"x": 1}}, "thoughtSignature": "c2ln"},
        finishReason="STOP",
        usage={"promptTokenCount": 9, "candidatesTokenCount": 4},
    ),
    "ollama": OLLAMA_END
    | {
        "model": "m",
        "message": {
            "role": "assistant",
            "thinking": "Hm.",
            "content": "Hi.",
            "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": {"x": 1}}}],
        },
    },
}


@dataclass
class Outcome:
    deltas: list
    completion: Completion | None
    error: Error | None
    failed_at_end: bool = False

    @property
    def text(self):
        return "".join(event.text for event in self.deltas if isinstance(event, TextDelta))

    @property
    def reasoning(self):
        return "".join(event.text for event in self.deltas if isinstance(event, ReasoningDelta))

    @property
    def result(self):
        """The kind of the error, or the finish."""
        return self.error.kind if self.error else self.completion.finish

    def comparable(self):
        usage = self.error and self.error.partial and self.error.partial.usage  # `==` skips it
        error = self.error and (self.error.args, vars(self.error), usage)
        return self.deltas, self.completion, error


def drive(decoder, pieces):
    """Push and finish, and hold the decoder to its contract: one ending, and that last."""
    items = [item for piece in pieces for item in decoder.push(piece)]
    failed_at_end = False
    try:
        items += decoder.finish()
    except Error as error:
        items.append(error)
        failed_at_end = True
    *deltas, last = items
    assert not any(isinstance(item, Error | Completed) for item in deltas)
    assert decoder.is_done
    assert decoder.push(DONE) == decoder.finish() == []
    if isinstance(last, Error):
        return Outcome(deltas, None, last, failed_at_end)
    return Outcome(deltas, last.completion, None)


def without_fast_path(decoder):
    """Make the decoder parse every event."""
    assert decoder._fast_path.learn  # fails after a rename, where an assignment would do nothing
    decoder._fast_path.learn = lambda *template: None
    return decoder


def bytewise(body):
    return [body[n : n + 1] for n in range(len(body))]


def read(body, mode="lenient", protocol="chat", **options):
    """Read a stream whole and a byte at a time, which must give the same."""
    decoder = PROTOCOLS[protocol].Decoder
    outcome = drive(decoder(mode, **options), [body])
    if len(body) < 50_000:
        assert drive(decoder(mode, **options), bytewise(body)).comparable() == outcome.comparable()
    return outcome
