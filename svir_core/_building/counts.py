"""Reads usage and log probabilities, which have the same shape in both OpenAI protocols."""

import math
import sys

from .._values.answer import TokenLogprob
from .._values.checks import make_unchecked
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, safe_copy, well_formed
from .._values.repairs import Repair
from .._values.usage import Usage
from .builder import AnswerBuilder

# The names that servers give each count, in the usage itself or in its details.
_CACHED = frozenset(
    {"cached_tokens", "num_cached_tokens", "cached_prompt_tokens", "cached_input_tokens"}
    | {"prompt_cache_hit_tokens", "cache_read_input_tokens", "cache_read_tokens"}
    | {"cached_content_token_count"}
)
_CACHE_WRITE = frozenset(
    {"cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"}
)
_REASONING = frozenset({"reasoning_tokens"})


def read_usage(raw: Object | None, input: str, output: str, answer: AnswerBuilder) -> Usage | None:
    """Read usage whose two counts have the names `input` and `output`."""
    if raw is None:
        return None
    inputs, outputs, total = count(raw, input), count(raw, output), count(raw, "total_tokens")
    input_details = raw.get(f"{input}_details") or _other_details(raw)
    cached = find_cached(raw, input_details)
    if outputs is not None:
        answer.output_tokens = outputs
    if not answer.strict and inputs is None and outputs is not None and is_senseless(raw, input):
        answer.repair(Repair.SENSELESS_COUNT)
        inputs = _coerce_count(raw[input]) or max((total or 0) - outputs, cached or 0)
    elif not answer.strict and outputs is None and inputs is not None and is_senseless(raw, output):
        answer.repair(Repair.SENSELESS_COUNT)
        outputs = _coerce_count(raw[output]) or max((total or 0) - inputs, 0)
    if inputs is None or outputs is None:
        answer.repair(Repair.INCOMPLETE_USAGE)
        return None

    cache_write = _find(_CACHE_WRITE, input_details, raw)
    reasoning = _find(_REASONING, raw.get(f"{output}_details"), raw)
    unlisted = (total or 0) - inputs - outputs
    if unlisted > 0:
        is_the_cache = unlisted in (cached, cache_write, (cached or 0) + (cache_write or 0))
        if unlisted == reasoning or (not reasoning and not is_the_cache):
            # The server left the reasoning tokens out of its output count.
            outputs, reasoning = outputs + unlisted, unlisted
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
    """Say whether a count is present but is not a non-negative integer, such as -1."""
    return raw.get(key) is not None and count(raw, key) is None


def _coerce_count(value: object) -> int | None:
    """Read a count that is written as 4.0 or "4"."""
    digits = str(value).removesuffix(".0") if isinstance(value, float | str) else ""
    return int(digits) if digits.isdecimal() and len(digits) < 16 else None


def _other_details(raw: Object) -> object:
    """Relays leave the details under the other protocol's name, and Mistral has one of its own."""
    return (
        raw.get("prompt_tokens_details")
        or raw.get("input_tokens_details")
        or raw.get("prompt_token_details")
    )


def find_cached(raw: Object, details: object) -> int | None:
    return _find(_CACHED, details, raw)


def _find(names: frozenset[str], details: object, raw: Object) -> int | None:
    """Return the first positive count under one of `names`, else 0 if one is 0, else None."""
    found = None
    for place in (details, raw) if isinstance(details, dict) else (raw,):
        if not names.isdisjoint(place):
            for name, value in place.items():
                if name in names and type(value) is int and value >= 0:
                    if value:
                        return value
                    found = 0
    return found


def read_logprobs(source: Object, key: str) -> list[TokenLogprob]:
    if not (entries := objects(source, key)):
        return []
    return [
        _token(entry, tuple(_token(other, ()) for other in objects(entry, "top_logprobs")))
        for entry in entries
    ]


def _token(entry: Object, top: tuple[TokenLogprob, ...]) -> TokenLogprob:
    logprob = entry.get("logprob")
    if logprob is None:
        logprob = -math.inf  # which JSON cannot write
    elif type(logprob) not in (int, float):
        raise Error("protocol", "the response's `logprob` is not a number")
    elif abs(logprob) > sys.float_info.max:
        raise Error("response_limit", "a `logprob` is too large for a float")
    token = well_formed(field(entry, "token", str) or "")
    return make_unchecked(
        TokenLogprob, token=token, logprob=float(logprob), bytes=_bytes_of(entry), top=top
    )


def _bytes_of(entry: Object) -> bytes | None:
    raw = field(entry, "bytes", list)
    try:
        return None if raw is None else bytes(raw)
    except (TypeError, ValueError):
        raise Error("protocol", "the response's `bytes` are not bytes") from None
