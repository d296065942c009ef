"""Usage and log probabilities, which the two OpenAI protocols write alike."""

import math
import sys

from .._values.answer import TokenLogprob
from .._values.checks import make_unchecked
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, safe_copy, well_formed
from .._values.repairs import Repair
from .._values.usage import Usage
from .builder import AnswerBuilder

# Where servers put each count. `details` is that of the input or of the output.
_CACHED = (
    *("details.cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"),
    *("cache_read_input_tokens", "cache_read_tokens", "cached_prompt_tokens"),
    *("cached_input_tokens", "cached_content_token_count", "prompt_token_details.cached_tokens"),
)
_CACHE_WRITE = (
    *("details.cache_write_tokens", "details.cache_creation_tokens"),
    *("details.cache_creation_input_tokens", "cache_creation_input_tokens", "cache_write_tokens"),
)
_REASONING = ("details.reasoning_tokens", "reasoning_tokens")


def read_usage(raw: Object | None, input: str, output: str, answer: AnswerBuilder) -> Usage | None:
    """Read usage whose two counts have the names `input` and `output`."""
    if raw is None:
        return None
    inputs, outputs, total = count(raw, input), count(raw, output), count(raw, "total_tokens")
    cached = find_cached(raw, f"{input}_details")
    if outputs is not None:
        answer.output_tokens = outputs
    if not answer.strict and inputs is None and outputs is not None and is_senseless(raw, input):
        answer.repair(Repair.SENSELESS_COUNT)
        inputs = max((total or 0) - outputs, cached or 0)
    elif not answer.strict and outputs is None and inputs is not None and is_senseless(raw, output):
        answer.repair(Repair.SENSELESS_COUNT)
        outputs = max((total or 0) - inputs, 0)
    if inputs is None or outputs is None:
        answer.repair(Repair.INCOMPLETE_USAGE)
        return None

    cache_write = _find(raw, _CACHE_WRITE, f"{input}_details")
    reasoning = _find(raw, _REASONING, f"{output}_details")
    unlisted = (total or 0) - inputs - outputs
    is_the_cache = unlisted in (cached, cache_write, (cached or 0) + (cache_write or 0))
    if unlisted > 0 and (unlisted == reasoning or (not reasoning and not is_the_cache)):
        outputs, reasoning = outputs + unlisted, unlisted  # it was counted apart
    return make_usage(inputs, outputs, total, reasoning, cached, cache_write, raw)


def make_usage(
    input: int,
    output: int,
    total: int | None,
    reasoning: int | None,
    cached: int | None,
    cache_write: int | None,
    raw: Object,
) -> Usage:
    """Make a usage of counts that are known to be sensible."""
    return make_unchecked(
        Usage,
        input=input,
        output=output,
        total=total,
        reasoning=reasoning,
        cached=cached,
        cache_write=cache_write,
        raw=safe_copy(raw),
    )


def is_senseless(raw: Object, key: str) -> bool:
    """Say whether a count is given, but is no count: -1, say."""
    return raw.get(key) is not None and count(raw, key) is None


def find_cached(raw: Object, details: str) -> int | None:
    return _find(raw, _CACHED, details)


def _find(raw: Object, places: tuple[str, ...], details: str) -> int | None:
    """Return the count at the first place that has one above 0, or else 0 if any has that."""
    found = None
    for place in places:
        holder, _, key = place.rpartition(".")
        source = raw.get(details if holder == "details" else holder) if holder else raw
        if isinstance(source, dict) and key in source and (value := count(source, key)) is not None:
            if value:
                return value
            found = 0
    return found


def read_logprobs(source: Object, key: str) -> list[TokenLogprob]:
    return [
        _token(entry, [_token(other, []) for other in objects(entry, "top_logprobs")])
        for entry in objects(source, key)
    ]


def _token(entry: Object, top: list[TokenLogprob]) -> TokenLogprob:
    logprob = entry.get("logprob")
    if logprob is None:
        logprob = -math.inf  # which JSON cannot write
    elif type(logprob) not in (int, float):
        raise Error("protocol", "the response's `logprob` is not a number")
    elif abs(logprob) > sys.float_info.max:
        raise Error("response_limit", "a `logprob` is more than a float can take")
    raw = field(entry, "bytes", list)
    if raw and not all(type(byte) is int and 0 <= byte < 256 for byte in raw):
        raise Error("protocol", "the response's `bytes` are not bytes")
    token = well_formed(field(entry, "token", str) or "")
    return TokenLogprob(token, float(logprob), None if raw is None else bytes(raw), top)
