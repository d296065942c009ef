"""The bytes of a stream's events, and the JSON that several protocols' writers share."""

import json
from collections.abc import Sequence

from .._http.framing import SERVER_SENT_EVENTS, Framing
from .._values.answer import TokenLogprob
from .._values.citations import Citation
from .._values.errors import Error
from .._values.jsontext import Object

# All output is ASCII, since some clients split lines at U+2028.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode

GAP = "\0"  # stands for the text in the event that is given to `around_gap`
DONE = "data: [DONE]\n\n"


def to_json(value: object) -> str:
    """Write JSON or raise `response_limit`, since a backend's fields are passed on unchecked."""
    try:
        return _encode(value)
    except (ValueError, RecursionError):
        raise Error(
            "response_limit", "the answer has a number too large or nests too deeply"
        ) from None


def event_text(data: Object, name: str = "", framing: Framing = SERVER_SENT_EVENTS) -> str:
    return framing.frame(to_json(data), name)


def around_gap(
    data: Object, name: str = "", framing: Framing = SERVER_SENT_EVENTS
) -> tuple[str, str]:
    """Return what an event has before and after the `GAP`, which must be its last string."""
    before, _, after = event_text(data, name, framing).rpartition(to_json(GAP))
    return before, after


def url_citation(citation: Citation) -> Object:
    """Write a citation as both of OpenAI's protocols have it. They require every field."""
    return {
        "url": citation.url,
        "title": citation.title or "",
        "start_index": citation.start or 0,
        "end_index": citation.end or 0,
    }


def write_logprobs(tokens: Sequence[TokenLogprob]) -> list[Object]:
    """Write log probabilities as both of OpenAI's protocols have them."""
    return [{**_token(token), "top_logprobs": [*map(_token, token.top)]} for token in tokens]


def _token(token: TokenLogprob) -> Object:
    return {
        "token": token.token,
        "logprob": max(token.logprob, -9999.0),  # OpenAI's value for minus infinity
        "bytes": None if token.bytes is None else list(token.bytes),
    }
