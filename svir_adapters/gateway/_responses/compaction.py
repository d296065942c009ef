"""Compaction: the backend sums a conversation up, and the caller goes on from the summary."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from svir_core import Completion, Error, FinishReason, Opaque
from svir_core.openai_responses import compaction_item

_PROMPT = (
    "This conversation is about to be replaced by a summary, from which you will have to carry on "
    "with nothing else to go by. Write that summary now, and nothing else. Do not call a tool, and "
    "do not go on with the task. Include what the user wants and each constraint or preference "
    "that they stated, the facts and decisions so far, what has been done and what came of it, and "
    "what remains to be done next. Keep names, paths, numbers and code exact. If the conversation "
    "has an earlier summary, keep all of it that still matters."
)
# These shape the caller's own answers, and would spoil a summary.
_NOT_FOR_A_SUMMARY = ("text", "tool_choice", "max_output_tokens", "top_logprobs", "stream")


def is_trigger(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "compaction_trigger"


def summary_body(body: Mapping[str, Any]) -> dict[str, Any]:
    """Put a request for a summary in the trigger's place. Tools stay, for the prompt's cache."""
    kept = {key: value for key, value in body.items() if key not in _NOT_FOR_A_SUMMARY}
    if body.get("tools"):
        kept["tool_choice"] = "none"
    items = [item for item in body["input"] if not is_trigger(item)]
    return {**kept, "input": [*items, {"role": "user", "content": _PROMPT}]}


def as_compaction(answer: Completion) -> Completion:
    """Turn a summary into a compaction. It must be whole, as the caller discards its history."""
    if answer.finish in (FinishReason.CONTENT_FILTER, FinishReason.REFUSAL):
        raise Error(
            "content_filter", "the backend refused to write a summary; nothing is compacted"
        )
    if answer.finish is not FinishReason.STOP or not answer.text.strip():
        detail = "the backend's summary was cut short or is missing; nothing is compacted"
        raise Error("invalid_output", detail)
    part = Opaque("responses", compaction_item(answer.text))
    return replace(answer, parts=[part], logprobs=(), extra={}, wire=None)


def is_compaction(answer: Completion) -> bool:
    kinds = [part.data.get("type") for part in answer.parts if isinstance(part, Opaque)]
    return answer.finish is FinishReason.STOP and "compaction" in kinds


def kept_messages(items: Sequence[Any], output: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the messages that outlive a compaction, as output items.

    A summary stands for the user's messages too. OpenAI keeps them beside its own compaction.
    """
    is_summary = any(str(item.get("id")).startswith("cmp_svir") for item in output)
    roles = ("system", "developer") if is_summary else ("system", "developer", "user")
    messages = []
    for item in items:
        if item.get("role") in roles and (content := item.get("content")):
            parts = [{"type": "input_text", "text": content}] if type(content) is str else content
            # The mark in the id says that it means nothing to a backend.
            fields = {"id": f"msg_svir_{os.urandom(8).hex()}", "status": "completed"}
            messages.append({"type": "message", **fields, "role": item["role"], "content": parts})
    return messages


def compacted_response(written: bytes, items: Sequence[Any]) -> dict[str, Any]:
    """Return the answer of `/responses/compact`, given the JSON of an ordinary response."""
    response = json.loads(written)
    return {
        "id": f"resp_{os.urandom(12).hex()}",
        "object": "response.compaction",
        "created_at": response["created_at"],
        "output": [*kept_messages(items, response["output"]), *response["output"]],
        "usage": response["usage"],
    }
