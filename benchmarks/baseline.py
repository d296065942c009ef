"""The hand-written loop: split lines, parse the JSON, keep the delta, check nothing."""

import json


def chat_delta(event):
    if choices := event.get("choices"):
        delta = choices[0].get("delta") or {}
        return delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning")
    return None


def messages_delta(event):
    if event["type"] == "content_block_delta":
        return event["delta"].get("text") or event["delta"].get("thinking")
    return None


def responses_delta(event):
    return event["delta"] if event["type"].endswith("text.delta") else None


def gemini_delta(event):
    candidates = event.get("candidates")
    parts = candidates and candidates[0].get("content", {}).get("parts")
    return parts[0].get("text") if parts else None


DELTAS = {
    "chat": chat_delta,
    "messages": messages_delta,
    "responses": responses_delta,
    "gemini": gemini_delta,
}


class Loop:
    """With `loads=None` it uses `json.loads`, on text, which is faster than on bytes."""

    def __init__(self, protocol="chat", loads=None):
        self.delta_of, self.loads = DELTAS[protocol], loads
        self.rest, self.deltas = b"", []

    def push(self, data):
        *lines, self.rest = (self.rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                event = self.loads(line[6:]) if self.loads else json.loads(line[6:].decode())
                if delta := self.delta_of(event):
                    self.deltas.append(delta)

    @property
    def text(self):
        try:
            return "".join(self.deltas)
        except TypeError:  # a dialect in which a delta is no string
            return ""
