"""The one reader of what a server says about a failure, in a body or inside a stream."""

import re
from dataclasses import dataclass, replace
from typing import Any

from .._values.jsontext import MAX_DEPTH, Object, parse, well_formed
from .wording import first_clause, without_quotations

MAX_BODY = 64 * 1024
_MAX_MESSAGE = 4 * 1024
_KEYS_OF_A_FAILURE = frozenset({"error", "error_message", "base_resp", "success"})


@dataclass(frozen=True)
class Report:
    message: str
    words: str  # the server's own: the message without what it may quote of a prompt
    codes: str  # every code, type and reason, in lower case with `_` between words, a line each
    param: str | None
    request_id: str | None
    retry_delay: str | None


def is_failure(value: Object) -> bool:
    """Say whether JSON that came under a successful status reports an error."""
    if value.get("type") == "error" or value.get("object") == "error":
        return True
    if _KEYS_OF_A_FAILURE.isdisjoint(value):
        return False
    return (
        is_filled(value.get("error"))
        or (len(value) == 1 and value.get("error") in ({}, []))
        or value.get("error_message") not in (None, "")
        or is_filled(_object(value.get("base_resp")).get("status_code"))
        or value.get("success") is False
    )


def is_filled(error: object) -> bool:
    """A server that writes every field of its struct sends an empty error with each good event."""
    return any(error.values()) if isinstance(error, dict) else bool(error)


def parse_body(text: str) -> Any:
    """Return the JSON of an error body (of an array, the first item), else the text itself."""
    value = parse(_without_framing(text), default=text)
    if isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, dict | str) else text


def read_body(body: bytes) -> tuple[Object | str, Report]:
    """Read as much of an error body as is kept, even if that ends in the middle of its JSON."""
    text = str(body[:MAX_BODY], "utf-8-sig", "replace")
    value = parse_body(text)
    if value is not text or len(body) < MAX_BODY:
        return value, read_report(value)
    if _without_framing(text).lstrip()[:1] in ("{", "["):
        found = map(parse_body, _ways_to_close(_without_framing(text)))
        value = next((closed for closed in found if isinstance(closed, dict)), {})
    report = read_report(value)
    if len(report.message) > _MAX_MESSAGE:  # so it quotes the request, and the end is not here
        report = replace(report, words=first_clause(report.message))
    return value, report


def _without_framing(text: str) -> str:
    return re.sub(r"\A\s*(event: ?error\s+)?data:", "", text)


def _ways_to_close(text: str) -> list[str]:
    """Complete cut JSON: inside its last string, or else where its last whole value ends."""
    closers = last_closers = ""
    last_comma = 0
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"?|[][{},]', text):
        if len(closers) > MAX_DEPTH:
            break
        if token[0] == ",":
            last_comma, last_closers = token.start(), closers
        elif token[0] in ("{", "["):
            closers = ("}" if token[0] == "{" else "]") + closers
        elif token[0] in ("}", "]"):
            closers = closers[1:]
    # Up to five characters at the end may be half an escape.
    in_a_string = [f'{text[: len(text) - n]}"{closers}' for n in range(6)]
    return [*in_a_string, text[:last_comma] + last_closers]


def read_report(value: Object | str) -> Report:
    top = value if isinstance(value, dict) else {"message": value}
    error = _object(top.get("error"))
    details = error.get("details")
    details = [_object(item) for item in details] if isinstance(details, list) else []

    places = [error.get("message"), *map(top.get, ("error", "message", "error_message", "detail"))]
    places += [top.get("msg"), _object(top.get("base_resp")).get("status_msg")]
    message = next(filter(None, map(_words, places)), "")
    if raw := _object(error.get("metadata")).get("raw"):
        message = f"{message}: {_words(raw)}" if message else _words(raw)

    inner = _object(error.get("innererror") or error.get("inner_error"))
    codes = [
        place.get(key)
        for place in (error, top, _object(top.get("detail")), inner)
        for key in ("code", "type", "status", "reason", "error_type")
    ]
    codes += [detail.get("reason") for detail in details]
    message = well_formed(message[:MAX_BODY])
    return Report(
        message=message,
        words=without_quotations(message),
        codes="\n".join(_snake(str(code)[:100]) for code in codes if isinstance(code, str | int)),
        param=_first_string(error.get("param"), top.get("param")),
        request_id=_first_string(top.get("request_id")),
        retry_delay=_first_string(*(place.get("retryDelay") for place in (*details, error, top))),
    )


def clip(message: str) -> str | None:
    """Return as much of a server's words as an `Error` keeps."""
    return well_formed(message).encode()[:_MAX_MESSAGE].decode(errors="ignore") or None


def _object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def _first_string(*values: object) -> str | None:
    return next((clip(value) for value in values if isinstance(value, str)), None)


def _snake(code: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", code).lower()


def _words(value: object, depth: int = 0) -> str:
    """Find the text in a message, which may be a list of validation errors or wrap another."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list) and depth < 4:
        return "; ".join(filter(None, (_words(item, depth + 1) for item in value)))
    if isinstance(value, dict) and depth < 4:
        places = map(value.get, ("message", "msg", "detail", "error"))
        text = next(filter(None, (_words(place, depth + 1) for place in places)), "")
        if isinstance(location := value.get("loc"), list):
            path = ".".join(str(step) for step in location if isinstance(step, str | int))
            return f"{path}: {text}"
        return text
    return ""
