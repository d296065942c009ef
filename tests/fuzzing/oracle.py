"""Answers, written out in each protocol and dialect by code that shares nothing with svir's."""

import json
import re
from dataclasses import dataclass

from hypothesis import strategies as st

texts = st.text(
    st.characters(codec="utf-8") | st.sampled_from('<>/think"\\\n\r é😀\u2028'), max_size=12
)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@dataclass
class Answer:
    text: str
    reasoning: str
    calls: list  # of (id, name, arguments)
    usage: tuple


@st.composite
def answers(draw):
    arguments = draw(st.lists(st.dictionaries(texts, json_values, max_size=2), max_size=3))
    names = st.sampled_from(["find", "send_mail"])
    return Answer(
        text=draw(texts.filter(lambda text: not re.search("<(think|thought|reasoning)", text))),
        reasoning=draw(texts.filter(lambda text: "</think>" not in text)),
        calls=[(f"call_{n}", draw(names), value) for n, value in enumerate(arguments)],
        usage=(draw(st.integers(0, 999)), draw(st.integers(1, 999))),
    )


def split(text, random):
    """Cut text into pieces, also between the halves of a surrogate pair."""
    units = text.encode("utf-16-le")
    ends = [n for n in range(2, len(units), 2) if random.random() < 0.5] + [len(units)]
    pieces = [units[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return [piece.decode("utf-16-le", "surrogatepass") for piece in pieces if piece]


FRAMINGS = ["plain", "crlf", "cr", "bom", "comments", "no space", "many lines", "raw", "padded"]
LENIENT_FRAMINGS = ["heartbeats", "one event", "unterminated", "unknown field"]


def frame(events, framing, random):
    def data(event):
        if isinstance(event, str):
            return event
        indent = 0 if framing == "many lines" else None
        text = json.dumps(event, ensure_ascii=framing != "raw", indent=indent)
        padding = " " * random.randrange(4) if framing == "padded" else ""
        return text[:-1].replace("\n", "\ndata: ") + padding + "}"

    prefix = {"no space": "data:", "unknown field": "x: 1\ndata: "}.get(framing, "data: ")
    end = {"comments": "\n\n: hi\n", "heartbeats": "\n\ndata:\n\n", "one event": "\n"}
    body = "".join(prefix + data(event) + end.get(framing, "\n\n") for event in events)
    body = body.replace("\n", {"crlf": "\r\n", "cr": "\r"}.get(framing, "\n"))
    body = {"bom": "\ufeff" + body, "unterminated": body[:-2]}.get(framing, body)
    return body.encode(errors="backslashreplace")


def chat(answer, dialect, random):
    deltas = [{"role": "assistant"}]
    if dialect == "think" and answer.reasoning:
        deltas += [{"content": p} for p in split(f"\n<think>{answer.reasoning}</think>", random)]
    else:
        for p in split(answer.reasoning, random):
            detail = [{"type": "reasoning.text", "index": 0, "text": p}]
            deltas.append(
                {
                    "reasoning": {"reasoning": p},
                    "details": {"reasoning_details": detail},
                    "mirrored": {
                        "reasoning_content": p,
                        "reasoning": p,
                        "reasoning_details": detail,
                    },
                    "parts": {"content": [{"type": "thinking", "thinking": [{"text": p}]}]},
                }.get(dialect, {"reasoning_content": p})
            )
    for p in split(answer.text, random):
        deltas.append({"content": [{"type": "text", "text": p}] if dialect == "parts" else p})
    queues = [_call_pieces(n, *call, dialect, random) for n, call in enumerate(answer.calls)]
    deltas += [{"tool_calls": [queue.pop(0)]} for queue in queues if dialect == "interleaved"]
    while queues := [queue for queue in queues if queue]:
        queue = random.choice(queues) if dialect == "interleaved" else queues[0]
        deltas.append({"tool_calls": [queue.pop(0)]})

    choices = [{"index": 0, "delta": delta} for delta in deltas]
    if dialect == "unknown key":
        choices = [{"index": 0, "delta": {**delta, "channel": "x"}} for delta in deltas]
    elif dialect == "message":
        calls = [
            {"id": i, "function": {"name": n, "arguments": json.dumps(a)}}
            for i, n, a in answer.calls
        ]
        whole = {"content": answer.text, "reasoning": answer.reasoning, "tool_calls": calls}
        choices = [{"index": 0, "message": whole}]
    finish = "tool_calls" if answer.calls and dialect != "stop" else "stop"
    if dialect == "synonym":
        finish = {"stop": "END_TURN", "tool_calls": "tool_use"}[finish]
    if dialect != "no finish":
        ending = {"index": 0, "delta": {}, "finish_reason": finish}
        choices.insert(1 if dialect == "early finish" else len(choices), ending)

    usage = dict(zip(("prompt_tokens", "completion_tokens"), answer.usage, strict=True))
    chunks = [
        {"id": "a", "created": 7 + n, "choices": [choice]} for n, choice in enumerate(choices)
    ]
    for n, chunk in enumerate(chunks):
        if dialect == "changing id":
            chunk["id"] = f"a{n}"
        elif dialect == "running usage":
            chunk["usage"] = {"prompt_tokens": 0, "completion_tokens": n}
        elif dialect == "other choice":
            chunk["choices"].append({"index": 1, "delta": {"content": "other"}})
    if dialect == "x_groq":
        chunks[-1]["x_groq"] = {"usage": usage}
    else:
        chunks.append({"choices": [], "usage": usage})
    if dialect == "no choices":
        chunks.insert(1, {"choices": None})
    return chunks if dialect == "no done" else [*chunks, "[DONE]"]


def _call_pieces(position, id, name, value, dialect, random):
    whole = json.dumps(value, ensure_ascii=False)
    arguments = {
        "cumulative": [whole[:n] for n in range(1, len(whole) + 1)],
        "sent again": [*split(whole, random), json.dumps(value)],
        "empty first": ["{}", whole],
        "object": [value],
        "null": [whole if value else "null"],
    }.get(dialect) or split(whole, random)
    if dialect not in ("cumulative", "object") and all(
        map(str.startswith, arguments[1:], arguments)
    ):
        arguments = [whole]  # it would read as cumulative too
    head = {"id": None if dialect == "no ids" else id, "function": {"name": name}}
    pieces = [head, *({"function": {"arguments": piece}} for piece in arguments)]
    if dialect == "name in pieces":
        head["function"]["name"], pieces[1]["function"]["name"] = name[:2], name[2:]
    index = {"no index": None, "index 0": 0, "index from 1": position + 1}.get(dialect, position)
    for piece in pieces:
        piece["index"] = index
        if dialect == "repeated head":
            piece["id"], piece["function"]["name"] = id, name
    if dialect == "call twice":
        pieces.append(
            {"index": index + 50, "id": id, "function": {"name": name, "arguments": whole}}
        )
    return pieces


def messages(answer, dialect, random):
    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in split(text, random)]

    blocks = [
        ({"type": "thinking"}, deltas("thinking_delta", "thinking", answer.reasoning)),
        ({"type": "text"}, deltas("text_delta", "text", answer.text)),
    ]
    for id, name, value in answer.calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, deltas("input_json_delta", "partial_json", json.dumps(value))))
    if dialect == "whole blocks":
        fields = [{"thinking": answer.reasoning}, {"text": answer.text}]
        fields += [{"input": value} for _, _, value in answer.calls]
        blocks = [(start | more, []) for (start, _), more in zip(blocks, fields, strict=True)]

    events, stops = [{"type": "message_start", "message": {"usage": {"input_tokens": 1}}}], []
    for position, (start, changes) in enumerate(blocks):
        index = {"index": {"no index": None, "index 0": 0}.get(dialect, position)}
        events.append({"type": "content_block_start", **index, "content_block": start})
        events += [{"type": "content_block_delta", **index, "delta": delta} for delta in changes]
        (stops if dialect == "overlap" else events).append({"type": "content_block_stop", **index})
    stop = {"stop_reason": "tool_use" if answer.calls else "end_turn"}
    usage = dict(zip(("input_tokens", "output_tokens"), answer.usage, strict=True))
    events += [*stops, {"type": "message_delta", "delta": stop, "usage": usage}]
    return [*events[dialect == "no opening" :], {"type": "message_stop"}]


def responses(answer, dialect, random):
    items = [
        ("reasoning_summary_text", answer.reasoning, {"type": "reasoning"}, "summary"),
        ("output_text", answer.text, {"type": "message"}, "content"),
    ]
    for id, name, value in answer.calls:
        start = {"type": "function_call", "call_id": id, "name": name}
        items.append(("function_call_arguments", json.dumps(value), start, "arguments"))

    events, dones, output = [{"type": "response.created", "response": {}}], [], []
    for position, (channel, text, start, key) in enumerate(items):

        def id(position=position):
            return f"item_{random.random() if dialect == 'changing ids' else position}"

        place = {"output_index": {"no index": None, "index 0": 0}.get(dialect, position)}
        whole = {**start, key: text if key == "arguments" else [{"text": text}]}
        output.append({**whole, "id": id()})
        events.append(
            {"type": "response.output_item.added", **place, "item": {**start, "id": id()}}
        )
        for piece in [] if dialect == "no deltas" else split(text, random):
            delta = {"delta": piece, "item_id": id(), "sequence_number": len(events)}
            events.append({"type": f"response.{channel}.delta", **place, **delta})
        done = {"type": "response.output_item.done", **place, "item": {**whole, "id": id()}}
        (dones if dialect == "overlap" else events).append(done)
    usage = dict(zip(("input_tokens", "output_tokens"), answer.usage, strict=True))
    response = {"output": [] if dialect == "empty output" else output, "usage": usage}
    events = events[:1] if dialect == "only the end" else events[dialect == "no opening" :]
    return [*events, *dones, {"type": "response.completed", "response": response}]


def gemini(answer, dialect, random):
    parts = [{"text": piece, "thought": True} for piece in split(answer.reasoning, random)]
    parts += [{"text": piece} for piece in split(answer.text, random)]
    for id, name, value in answer.calls:
        head = {"name": name} if dialect == "without ids" else {"name": name, "id": id}
        calls = [{**head, "args": value}]
        if dialect == "partial arguments":
            calls = [{**head, "willContinue": True}]
            for key, inner in value.items():
                path = f"$[{json.dumps(key)}]"
                pieces = _partial_arguments(path, inner, random)
                # A path leads only to a string, a number, a boolean or null.
                more = [{"args": {key: inner}}] if None in pieces else pieces
                calls += [{**piece, "willContinue": True} for piece in more]
            calls.append({})
        parts += [{"functionCall": call} for call in calls]
    if dialect == "signed":
        parts.append({"text": "", "thoughtSignature": "c2ln"})
    if dialect == "code":
        parts.insert(0, {"executableCode": {"code": "1"}})

    candidates = [{"content": {"parts": [part]}} for part in parts]
    if dialect == "one event":
        candidates = [{"content": {"parts": parts}}]
    for candidate in candidates if dialect == "stop on all" else candidates[: dialect == "code"]:
        candidate["finishReason"] = "STOP"
    candidates.append({"finishReason": "end_turn" if dialect == "synonym" else "STOP"})
    events = []
    for n, candidate in enumerate(candidates):
        usage = {"promptTokenCount": 5, "candidatesTokenCount": n, "totalTokenCount": 5 + n}
        others = [{"index": 1, "content": {"parts": [{"text": "x"}]}}] * (dialect == "other choice")
        id = f"a{n}" if dialect == "changing id" else "a"
        events.append(
            {"candidates": [candidate, *others], "usageMetadata": usage, "responseId": id}
        )
    input, output = answer.usage
    thoughts = random.randrange(output + 1)
    counts = {"candidatesTokenCount": output - thoughts, "thoughtsTokenCount": thoughts}
    counts |= {"totalTokenCount": input + output}
    counts |= {} if dialect == "no prompt count" else {"promptTokenCount": input}
    return [*events, {"usageMetadata": counts}]


def _partial_arguments(path, value, random):
    """Return the pieces of a value, with None for an empty list or object."""
    if isinstance(value, dict | list):
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        nested = [_partial_arguments(f"{path}[{json.dumps(k)}]", v, random) for k, v in steps]
        return [piece for pieces in nested for piece in pieces] or [None]
    kind = {str: "string", bool: "bool", type(None): "null"}.get(type(value), "number")
    values = [*split(value, random), ""] if kind == "string" else [value]
    return [{"partialArgs": [{"jsonPath": path, f"{kind}Value": each}]} for each in values]


def ollama(answer, dialect, random):
    messages = [{"content": "", "thinking": piece} for piece in split(answer.reasoning, random)]
    messages += [{"content": piece} for piece in split(answer.text, random)]
    calls = []
    for index, (id, name, value) in enumerate(answer.calls):
        arguments = json.dumps(value) if dialect == "string arguments" else value
        function = {"index": index, "name": name, "arguments": arguments}
        calls.append({"function": function} | ({} if dialect == "without ids" else {"id": id}))
    messages += [{"tool_calls": [call]} for call in calls]
    last = {"content": ""}
    if dialect == "one event":
        messages, last = (
            [],
            {"content": answer.text, "thinking": answer.reasoning, "tool_calls": calls},
        )
    elif dialect == "unknown key":
        messages = [message | {"channel": "x"} for message in messages]
    events = [
        {"model": "m", "created_at": f"t{n}", "message": message, "done": False}
        for n, message in enumerate([*messages, last])
    ]
    reason = {"no finish": None, "synonym": "end_turn"}.get(dialect, "stop")
    counts = zip(("prompt_eval_count", "eval_count"), answer.usage, strict=True)
    events[-1] |= {"done": True, "done_reason": reason} | {key: n for key, n in counts if n}
    return events


def frame_as_lines(events, framing):
    """Use those of the framings that lines of JSON can have."""
    end = {"crlf": "\r\n", "padded": " \n", "comments": "\n\n", "heartbeats": "\n: hi\n"}
    texts = (json.dumps(event, ensure_ascii=framing != "raw") for event in events)
    body = "".join(text + end.get(framing, "\n") for text in texts)
    body = {"bom": "\ufeff" + body, "unterminated": body[:-1]}.get(framing, body)
    return body.encode(errors="backslashreplace")


# For each protocol: its writer, the dialects that strict mode reads too, and the others.
WRITERS = {
    "chat": (
        chat,
        "plain, reasoning, details, mirrored, think, interleaved, name in pieces, stop",
        "parts, unknown key, message, synonym, no finish, early finish, changing id, "
        "running usage, other choice, x_groq, no choices, no done, cumulative, sent again, "
        "empty first, object, null, no ids, no index, index 0, index from 1, "
        "repeated head, call twice",
    ),
    "messages": (messages, "plain, whole blocks", "no opening, no index, index 0, overlap"),
    "responses": (
        responses,
        "plain, no deltas, changing ids, empty output, only the end, overlap",
        "no opening, no index, index 0",
    ),
    "gemini": (
        gemini,
        "plain, without ids, partial arguments, signed, code, one event, stop on all, "
        "no prompt count",
        "synonym, other choice, changing id",
    ),
    "ollama": (
        ollama,
        "plain, without ids, one event, string arguments",
        "unknown key, no finish, synonym",
    ),
}
DIALECTS = [
    (protocol, dialect, is_plain)
    for protocol, (_, plain, others) in WRITERS.items()
    for is_plain, names in ((True, plain), (False, others))
    for dialect in names.split(", ")
]


def write(protocol, answer, dialect, framing, random):
    events = WRITERS[protocol][0](answer, dialect, random)
    return (
        frame_as_lines(events, framing) if protocol == "ollama" else frame(events, framing, random)
    )
