"""Usage and log probabilities, which the two OpenAI protocols write alike."""

import math
import sys

from .._values.answer import TokenLogprob
from .._values.errors import Error
from .._values.jsontext import Object, count, field, objects, safe_copy, well_formed
from .._values.repairs import Repair
from .._values.usage import Usage
from .builder import AnswerBuilder


def read_usage(raw: Object | None, input: str, output: str, answer: AnswerBuilder) -> Usage | None:
    """Read usage whose two counts have the names `input` and `output`."""
    if raw is None:
        return None
    inputs, outputs = count(raw, input), count(raw, output)
    if outputs is not None:
        answer.output_tokens = outputs
    if inputs is None or outputs is None:
        answer.repair(Repair.INCOMPLETE_USAGE)
        return None
    cached = count(raw, f"{input}_details", "cached_tokens")
    reasoning = count(raw, f"{output}_details", "reasoning_tokens")
    return Usage(
        inputs,
        outputs,
        total=count(raw, "total_tokens"),
        reasoning=count(raw, "reasoning_tokens") if reasoning is None else reasoning,
        cached=count(raw, "prompt_cache_hit_tokens") if cached is None else cached,
        raw=safe_copy(raw),
    )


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
