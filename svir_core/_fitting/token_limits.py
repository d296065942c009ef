"""Reading from a refusal how many output tokens the server would have accepted.

Servers refuse `max_tokens` for two reasons, and word each in many ways. It may be above the model's
own limit, which the message then names:

    Invalid max_tokens value, the valid range of max_tokens is [1, 393216]            (DeepSeek)
    max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens  (Anthropic)

Or the prompt and the limit together may not fit the context:

    input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000       (Anthropic)
    This model's maximum context length is 8192 tokens. However, you requested 9000 tokens
    (1000 in the messages, 8000 in the completion)                                    (OpenAI)

So this goes by the numbers in the message, and by a few words around them.
"""

import re
from typing import NamedTuple

from .._http.wording import any_of

# With less room than this, an agent does better to compact its history than to go on.
MIN_ROOM = 4096

LIMIT_NAME = any_of(
    r"max(imum)?[ _]?((output|completion|new|gen\w*)[ _]?)?(tokens?|len)\b|num_predict|n_predict",
    r"(output|completion|generation) (tokens?|length|limit)",
    r"(in|for|of) the (output|completion)|(tokens?|limit) of output|输出",
)
_CONTEXT = r"context|model[ _]len|\bn_ctx|\binputs?\b|\bprompt\b|total|messages|上下文"
# A number that stands alone, and is no piece of a model's name, a date or an id.
_NUMBER = r"(?<![\w.\-/:])(\d{1,9})(?![\w\-/:]|\.\d)"
_INPUT = r"(?:input|prompt|messages?)"


class Limit(NamedTuple):
    tokens: int
    is_room: bool  # what this prompt leaves, as opposed to the model's own limit


def limit_named_in(message: str, asked: int, estimated_input: int) -> Limit | None:
    """Return the limit that a refusal names, if it is below what was asked."""
    text = _with_plain_numbers(message)
    numbers = [int(number) for number in re.findall(_NUMBER, text)]
    if not re.search(LIMIT_NAME, text) and not (asked in numbers and re.search("tokens", text)):
        return None
    others = [number for number in numbers if number != asked]
    if (
        re.search(_CONTEXT, text)
        and (room := _room(text, others, asked, estimated_input)) is not None
    ):
        return Limit(room, is_room=True) if room < asked else None
    # A status code or the lower end of a range is no limit.
    limits = [number for number in others if 16 < number < asked and not 400 <= number <= 429]
    if not limits or re.search(r"(greater|larger|more) than (\W?thinking|the budget)", text):
        return None
    limit = max(limits)
    is_exclusive = re.search(
        rf"{limit} \(exclusive|(less than|below|<) {limit}\b|{limit}\)(?<!\({limit}\))", text
    )
    return Limit(
        limit
        - bool(is_exclusive and not re.search(r"equal|max\w*\W+(is )?\W*" + str(limit), text)),
        is_room=False,
    )


def _with_plain_numbers(message: str) -> str:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|[`'\"]", "", message.lower())
    text = re.sub(
        r"(?<=[a-z])[:=](?=\d)|(?<=[^\x00-\x7f])(?=\d)|(?<=\d)(?=[^\x00-\x7f])|(?<=\d)\.\.=?",
        " ",
        text,
    )
    return re.sub(r"\b(\d{1,4})k\b", lambda found: f"{found[1]}000", text)


def _room(text: str, numbers: list[int], asked: int, estimated_input: int) -> int | None:
    """Return the context's size less the prompt's, or None if the message names no context."""
    total = next((n for n in numbers if n - asked in numbers), None) or _first(
        text,
        rf"requested (?:a total of |about )?{_NUMBER}",
        rf"total (?:of )?(?:at least )?{_NUMBER}",
    )
    used = total - asked if total and total > asked else None
    used = used or _first(
        text,
        rf"{_NUMBER} \+ {asked}\b",
        rf"{_NUMBER} (?:tokens )?(?:(?:in|from|of) (?:the |your )?)?{_INPUT}",
        rf"{_INPUT}(?: ?\w{{1,12}}){{0,2}}\W{{1,3}}{_NUMBER}",
    )
    sizes = [n for n in numbers if n not in (total if total != asked else None, used) and n >= 512]
    context = _first(text, rf"(?:context|model[ _]len)\D{{0,30}}{_NUMBER}")
    if context not in sizes:
        if not sizes or not (used or re.search(r"context|model[ _]len|n_ctx|total", text)):
            return None
        context = max(sizes)
    if not used or "at least" in text:  # the server stopped counting, or did not begin
        used = max(used or 0, estimated_input)
    return (context or 0) - used


def _first(text: str, *patterns: str) -> int | None:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return int(found[1]) if found else None
