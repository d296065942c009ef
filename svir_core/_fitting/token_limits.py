"""Reading from a refusal how many output tokens the server would have accepted.

Servers refuse `max_tokens` for two reasons, and phrase each in many ways. It may be above the
model's own limit, which the message then names:

    Invalid max_tokens value, the valid range of max_tokens is [1, 393216]            (DeepSeek)

Or the prompt and the limit together may not fit the context:

    This model's maximum context length is 8192 tokens. However, you requested 9000 tokens
    (1000 in the messages, 8000 in the completion)                                    (OpenAI)

No sentence is matched whole. Each number is identified by the few words around it: as the size of
the context, of the prompt or of the whole request, or as an upper bound. The messages that are
quoted here are from memory, and `tests/meaning/refusals.py` has them in full.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .._http.wording import any_of
from .._values.errors import Error, ErrorKind
from .._values.request import Request
from .._values.tokens import estimate_tokens

# With less room than this, an agent does better to compact its history than to go on.
MIN_ROOM = 4096

_LIMIT_NAME = any_of(
    r"max(imum)?[ _]?((output|completion|new|gen)[ _]?)?tokens?\b|max_gen_len|\bn(um)?_predict",
    r"(output|completion|generation) (tokens?|length|limit)",
    r"(in|for|of) the (output|completion)|(tokens?|limit) of output|输出",
)
# A number that stands alone, and is no piece of a model's name, a date or an id.
_NUMBER = r"(?<![\w.\-/:])(\d{1,9})(?![\w\-/]|[.:]\d)"
_SIZE = rf"(?=\d{{3}}){_NUMBER}"  # no context has fewer than three digits

_CONTEXT_SIZE = (
    rf"\+ \d+ > {_SIZE}",  # "188240 + 21333 > 200000" (Anthropic)
    rf"\+ [a-z_ ]{{1,40}}<=? {_SIZE}",  # "inputs tokens + max_new_tokens must be <= 8192" (TGI)
    # "maximum context length is 8192" (OpenAI), "max_model_len=8192" (vLLM), "max_seq_len (8192)"
    # (TensorRT-LLM), "model token limit: 8192" (Moonshot)
    rf"(?:\bcontext(?![a-z])|(?:model|seq)[ _]len|n_ctx|model token limit|上下文)\D{{0,30}}{_SIZE}",
    rf"{_SIZE} (?:[a-z]{{1,8}} ){{0,2}}context",  # "32768 maximum context length" (Mistral)
)
_PROMPT = r"(?:input|prompt|message)s?"
_MEASURE = r"(?:tokens?|length|len|count|size|is|has|of|contains?|uses|resulted in|at least)"
_PROMPT_SIZE = (
    rf"{_NUMBER} \+ \d",
    # "1000 in the messages" (OpenAI), "15000 input tokens" (vLLM), "900 of text input" (OpenRouter)
    rf"{_NUMBER} (?:tokens )?(?:(?:in|from|of|for) (?:the |your |text )?)?{_PROMPT}\b",
    # "prompt length (15000)" (TensorRT-LLM), "Prompt contains 40000 tokens" (Mistral)
    rf"(?<!maximum ){_PROMPT}(?:(?:[ _]{_MEASURE}){{1,4}}\W{{1,3}}| \(){_NUMBER}",
)
_TOTAL_SIZE = (
    # "a total of 143000 tokens" (SGLang), "max_total_tokens (41000) must be"
    rf"\btotal (?:of )?(?:at least )?{_NUMBER}",
    rf"total[ _]tokens \({_NUMBER}",
    rf"requested:? (?:about )?{_NUMBER}",  # OpenAI, OpenRouter, Moonshot
    rf"input and [a-z ]{{1,30}}\({_NUMBER}",  # "input and maximum output tokens (9)" (Cloudflare)
)
# vLLM stops counting the prompt as soon as it is too long.
_STOPPED_COUNTING = r"at least|characters|maximum input length"

_UPPER_BOUND = any_of(
    r"[<>≤]|\b(at most|up to|than|or equal|exceed|above|below|between|range|limit|cap|only)",
    r"\bmax(imum)?\b(?! ?tokens)|\bsupports?\b|[\[(][01],|范围|超过|最大|大于|小于",
)
_AFTER_AN_UPPER_BOUND = r"[a-z ]*\b(max|limit)\w*\b(?<!s)"
# "Expected a value >= 16" (OpenAI), "Input should be greater than or equal to 1024" (Anthropic)
_LOWER_BOUND = (
    r"(>=|at least|minimum\D{0,12}|(must|should) be (greater|larger|more) than\D{0,30})\W*\Z"
)


class Limit(NamedTuple):
    tokens: int
    is_room: bool  # what this prompt leaves, as opposed to the model's own limit

    @property
    def is_overflow(self) -> bool:
        return self.is_room and self.tokens < MIN_ROOM


def limit_named_in(message: str, request: Request) -> Limit | None:
    """Return the limit that a refusal names, if it is below the request's."""
    if not (asked := request.max_tokens):
        return None
    text = _with_plain_numbers(message)
    context, prompt = _first(text, _CONTEXT_SIZE), _first(text, _PROMPT_SIZE)
    total = _first(text, _TOTAL_SIZE)
    if total is not None and (total <= asked or total == prompt):
        total = None  # that number was the limit or the prompt alone
    others = [int(number) for number in re.findall(_NUMBER, text)]
    for known in context, prompt, total:
        if known in others:
            others.remove(known)
    if not (total or re.search(_LIMIT_NAME, text) or (asked in others and "tokens" in text)):
        return None
    if asked in others:
        others.remove(asked)

    if total:  # which, unlike the prompt's size, includes the tools
        prompt = total - asked
    if prompt is None and not (context and re.search(_PROMPT, text)):
        bounds = [n for n in _upper_bounds(text) if n not in (asked, context)]
        if bounds and max(bounds) < asked:
            return Limit(max(bounds), is_room=False)
    if not (context := context or (prompt and max(others, default=None))):
        return None
    if prompt is None or re.search(_STOPPED_COUNTING, text):
        return Limit(_guess_room(request, asked, context, prompt or 0), is_room=True)
    # If the sum is exactly the context, then this server wants it to be less.
    room = context - prompt
    return Limit(min(room, asked - 1), is_room=True) if room <= asked else None


def mark_overflow(error: Error, request: Request) -> None:
    """If the prompt leaves too little room, give the error the kind on which agents compact."""
    if error.kind != "context_overflow" and may_name_a_limit(error):
        limit = limit_named_in(error.server_message or "", request)
        if limit and limit.is_overflow:
            where = f"HTTP {error.status}" if error.status else "inside the stream"
            error.kind, error.retryable = ErrorKind.CONTEXT_OVERFLOW, False
            error.detail = f"the request does not fit the model's context ({where})"


def may_name_a_limit(error: Error) -> bool:
    """Say whether a change to the request could cure the error. None cures a rate or a quota."""
    return error.kind in ("invalid_request", "context_overflow", "server") or (
        error.kind == "unavailable" and error.status == 500
    )


def _with_plain_numbers(message: str) -> str:
    """Write each number as bare digits between spaces, and take out those that are error codes."""
    text = re.sub(r"(?<=\d)(?<!\[\d),(?=\d{3}\b)|[`'\"\\]", "", message.lower())
    text = re.sub(r"\b(code|status|http)\W{1,3}\d+|<\d{3}>", "", text)
    if "invalid params" in text:  # MiniMax ends with its code: "invalid params, ... (2013)"
        text = re.sub(r"\(\d{4}\)", "", text)
    text = re.sub(r"\b([01])(?:-|\.\.=?)(?=\d{3})", r"[\1, ", text)  # a range: "1-8192"
    text = re.sub(r"(?<=[a-z])[:=](?=\d)", " ", text)
    # Chinese has no spaces around a number.
    text = re.sub(r"(?a)(?<=[^\x00-\x7f])(?=\w)|(?<=\w)(?=[^\x00-\x7f])", " ", text)
    return re.sub(r"\b(\d{1,4})k\b", r"\g<1>000", text)


def _first(text: str, patterns: tuple[str, ...]) -> int | None:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return int(found[1]) if found else None


def _upper_bounds(text: str) -> Iterator[int]:
    """Yield the most that each number allows, if the text beside it makes it an upper bound."""
    for found in re.finditer(rf"(?=\d\d){_NUMBER}", text):
        before, after = text[max(found.start() - 60, 0) : found.start()], text[found.end() :][:20]
        is_bound = re.search(_UPPER_BOUND, before) or re.match(_AFTER_AN_UPPER_BOUND, after)
        if is_bound and not re.search(_LOWER_BOUND, before):
            # "from 1 (inclusive) to 65537 (exclusive)" (Vertex), "lower than 8192" (Bedrock)
            is_exclusive = (
                after.startswith(" (exclusive")
                or re.search(r"(less than|lower than|below|<) \Z", before)
                or (after.startswith(")") and re.search(r"\[\d+, ?\Z", before))
            )
            yield int(found[1]) - bool(is_exclusive)


def _guess_room(request: Request, asked: int, context: int, counted: int) -> int:
    """Choose a limit when the server names its context, but not the whole size of the prompt.

    The prompt is estimated generously, so that the next attempt is likely to be the last. If the
    refusal proves even that estimate too low, the limit is halved. Only the server's own count can
    show an overflow, so `MIN_ROOM` is tried before giving up.
    """
    at_most = min(context - counted, asked - 1)
    room = context - estimate_tokens(request, high=True)
    return min(at_most, max(room if room < at_most else asked // 2, MIN_ROOM))
