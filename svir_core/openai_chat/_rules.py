"""What to change in a Chat Completions request that a server rejects."""

import re
from collections.abc import Mapping
from typing import Any

from .._encoding.rules import (
    CALL_IDS_RULE,
    ECHOED_FIELD_RULES,
    REASONING_EFFORT,
    REQUIRED,
    UNKNOWN,
    Rule,
    near,
)

_KEY_OF_A_TURN = r"\b(reasoning(?![_. ]effort)\w{0,20}|thinking_\w{1,20}|refusal)\b"


def _required_keys(words: str, echoes: list[Mapping[str, Any]]) -> list[str]:
    """Of "reasoning mode needs reasoning_content", the longer is the key."""
    keys = re.findall(_KEY_OF_A_TURN, words, re.ASCII)
    return [max(keys, key=len)] if keys else []


_WANTS_A_KEY = near(_KEY_OF_A_TURN, REQUIRED)
# The other rules on reasoning must not answer a wish for more of it, or a fault in a signature.
_UNLESS_WANTED = rf"\A(?!.*({_WANTS_A_KEY}|signature|encrypt)).*?"

RULES = (
    Rule("stream_options", r"stream_options|include_usage"),
    Rule(REASONING_EFFORT, r"reasoning[_. ]effort"),
    Rule("stand_in_signature", near(r"thought[_ ]?signature", REQUIRED)),
    Rule("required_key", _WANTS_A_KEY, _required_keys),
    CALL_IDS_RULE,
    *ECHOED_FIELD_RULES,
    Rule(
        "returned_reasoning",
        _UNLESS_WANTED + r"(reasoning_content|reasoning_details|\breasoning\b(?![. ]effort))",
    ),
    Rule("returned_images", near(r"['\"`.]images\b", UNKNOWN, 60)),
    Rule(
        "empty_content",
        r"\b(content|text)\b.{0,80}(empty|blank|at least 1|too short)"
        r"|(empty|blank).{0,40}\b(content|text)\b|assistant.{0,60}(empty|either content)",
    ),
    # Only the name: a limit that is too large would be as wrong under the other.
    Rule("max_tokens_name", near("max_tokens", UNKNOWN, 60) + r"|use .{0,3}max_completion_tokens"),
)
