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
from .._http.wording import any_of

_KEY_OF_A_TURN = r"\b(reasoning(?![_. ]effort)\w{0,20}|thinking_\w{1,20}|refusal)\b"


def _required_keys(message: str, echoes: list[Mapping[str, Any]]) -> list[str]:
    """Return the missing key. In "reasoning mode needs reasoning_content" it is the longest."""
    keys = re.findall(_KEY_OF_A_TURN, message, re.ASCII)
    return [max(keys, key=len)] if keys else []


_WANTS_A_KEY = any_of(near(_KEY_OF_A_TURN, REQUIRED), rf"\b(expected|without) \W?{_KEY_OF_A_TURN}")
_REASONING = r"(reasoning_content|reasoning_details|\breasoning\b(?![. ]effort))"
# This wins over a "required" nearby, which is then about another field.
_REJECTS_REASONING = any_of(
    rf"(?<!missing )(?<!without ){_REASONING}\W{{1,3}}(is )?({UNKNOWN}|not required)",
    rf"{UNKNOWN} (field|key|property)\W{{1,3}}{_REASONING}",
)
_SIGNATURE = "signature|encrypt"  # a fault in one is no reason to leave the reasoning out
_ABOUT_THE_VALUE = any_of(
    r"\b(at most|above|over|than|up to|exceeds?|maximum( is| of)?) \W?\d",
    r"\b\d+\W? is (not supported|unsupported|not allowed)|unsupported value|too (large|high|big)",
)

RULES = (
    Rule("stream_options", r"stream_options|include_usage"),
    Rule(
        REASONING_EFFORT,
        any_of(
            r"reasoning[_. ]?effort|not support reasoning\b(?! content)|reasoning is mandatory",
            # From memory: "does not support thinking", "invalid reasoning value" (Ollama),
            # "Thinking level is not supported for this model" (Gemini)
            r"not support thinking|(think|reasoning) value|thinking[_. ]?(level|budget)",
        ),
    ),
    Rule("stand_in_signature", near(r"thought[_ ]?signature", REQUIRED)),
    Rule("required_key", _WANTS_A_KEY, _required_keys, unless=_REJECTS_REASONING),
    CALL_IDS_RULE,
    *ECHOED_FIELD_RULES,
    Rule("returned_reasoning", _REJECTS_REASONING, unless=_SIGNATURE),
    Rule("returned_reasoning", _REASONING, unless=f"{_WANTS_A_KEY}|{_SIGNATURE}"),
    Rule("returned_images", near(r"['\"`.]images\b", UNKNOWN, 60)),
    Rule(
        "empty_content",
        r"\b(content|text)\b.{0,80}(empty|blank|at least 1|too short)"
        r"|(empty|blank).{0,40}\b(content|text)\b|assistant.{0,60}(empty|either content)",
    ),
    # Only if the name is at fault: a limit that is too large would be so under either name.
    Rule("max_tokens_name", near("max_tokens", UNKNOWN, 60), unless=_ABOUT_THE_VALUE),
    Rule("max_tokens_name", r"use .{0,3}max_completion_tokens"),
)
