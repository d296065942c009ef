"""Placing the marks without which Anthropic caches nothing.

A mark caches the prompt up to its block. A later request hits if it has a mark at most 20 blocks
after a place that was cached. svir uses three of the four marks that a request may have:

1. After the system prompt and the tools, which other conversations may share.
2. Before the latest answer. That is where the previous request ended, so this request hits however
   many blocks have been added since.
3. At the end, for the next request.

The top-level `cache_control` would do much the same, but Bedrock and Vertex do not accept it.
"""

from collections.abc import Mapping
from typing import Any

from .._values.jsontext import Object

_MARK = {"cache_control": {"type": "ephemeral"}}
_HOLD_BLOCKS = ("system", "tools", "messages", "content")
_UNMARKABLE = ("thinking", "redacted_thinking")


def add_cache_marks(fields: Object, extra: Mapping[str, Any]) -> None:
    """Add marks to a body, unless it has marks of its caller's. No block is changed in place."""
    if _has_marks([fields, extra]):
        return
    if fields["system"]:
        fields["system"] = _marked(fields["system"])
    elif fields["tools"] and not fields["tools"][-1].get("defer_loading"):
        fields["tools"] = _marked(fields["tools"])
    messages = fields["messages"]
    answers = (n for n in reversed(range(len(messages))) if messages[n]["role"] == "assistant")
    for position in {next(answers, 0) - 1, len(messages) - 1} - {-1}:
        if content := messages[position].get("content"):
            messages[position] = {**messages[position], "content": _marked(content)}


def _marked(content: Any) -> list[Any]:
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*others, last if last.get("type") in _UNMARKABLE else {**last, **_MARK}]


def _has_marks(holders: list[Any]) -> bool:
    for holder in holders:
        if isinstance(holder, dict):
            if "cache_control" in holder:
                return True
            for key in _HOLD_BLOCKS:
                if key in holder and isinstance(holder[key], list) and _has_marks(holder[key]):
                    return True
    return False
