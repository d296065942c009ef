"""Extracts a server's message and error codes from an error body or an error event."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._values.jsontext import MAX_DEPTH, Object, as_object, parse, well_formed
from .quotations import first_clause, without_quotations
from .retry_after import retry_after

MAX_BODY = 64 * 1024
_MAX_MESSAGE = 4 * 1024
_KEYS_OF_A_FAILURE = frozenset({"error", "error_message", "base_resp", "success"})


@dataclass(frozen=True)
class Report:
    """What a server reported about a failure, whichever format it used."""

    message: str
    # The message without its quotations. They may come from the prompt, which must not decide how
    # the error is classified.
    unquoted: str
    # Every error code, type and reason, in snake case, one to a line.
    codes: str
    code: str | None  # the one to show, as the server spelled it
    body: Object
    param: str | None
    request_id: str | None
    retry_after: float | None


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
        or is_filled(as_object(value.get("base_resp")).get("status_code"))
        or value.get("success") is False
    )


def is_filled(error: object) -> bool:
    """Say whether an error field has content. Some servers put an empty one in every event."""
    return any(error.values()) if isinstance(error, dict) else bool(error)


def parse_body(text: str) -> Any:
    """Return the JSON of an error body (of an array, the first item), else the text itself."""
    value = parse(_without_framing(text), default=text)
    if isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, dict | str) else text


def read_body(body: bytes, headers: Mapping[str, str]) -> Report:
    """Read as much of an error body as is kept, even if that ends in the middle of its JSON."""
    text = str(body[:MAX_BODY], "utf-8-sig", "replace")
    value = parse_body(text)
    if value is not text or len(body) < MAX_BODY:
        return read_report(value, headers)
    if _without_framing(text).lstrip()[:1] in ("{", "["):
        found = map(parse_body, _ways_to_close(_without_framing(text)))
        value = next((closed for closed in found if isinstance(closed, dict)), {})
    report = read_report(value, headers)
    # A message this long probably quotes the request, and the quotation's end was cut off. Only the
    # first clause is sure to be the server's own.
    if len(report.message) > _MAX_MESSAGE:
        report = replace(report, unquoted=first_clause(report.message))
    return report


def _without_framing(text: str) -> str:
    return re.sub(r"\A\s*(event: ?error\s+)?data:", "", text)


def _ways_to_close(text: str) -> list[str]:
    """Return candidate completions of truncated JSON, for the caller to parse in turn.

    The first ones close the string in which the text ends. The last drops everything after the last
    comma. All of them then close the brackets that are still open.
    """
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


def read_report(value: Object | str, headers: Mapping[str, str]) -> Report:
    top = value if isinstance(value, dict) else {"message": value}
    error = as_object(top.get("error"))
    details = error.get("details")
    details = [as_object(item) for item in details] if isinstance(details, list) else []

    places = [error.get("message"), *map(top.get, ("error", "message", "error_message", "detail"))]
    places += [top.get("msg"), as_object(top.get("base_resp")).get("status_msg")]
    message = next(filter(None, map(_message_text, places)), "")
    if raw := as_object(error.get("metadata")).get("raw"):
        message = f"{message}: {_message_text(raw)}" if message else _message_text(raw)

    inner = as_object(error.get("innererror") or error.get("inner_error"))
    codes = [
        place.get(key)
        for place in (error, top, as_object(top.get("detail")), inner)
        for key in ("code", "type", "status", "reason", "error_type")
    ]
    codes.append(as_object(error.get("details")).get("error_code"))
    for detail in details:
        codes.append(detail.get("reason"))
        if isinstance(violations := detail.get("violations"), list):  # Google's spent quotas
            codes += [as_object(violation).get("quotaId") for violation in violations]
    message = well_formed(message[:MAX_BODY])
    delay = _first_string(*(place.get("retryDelay") for place in (*details, error, top)))
    return Report(
        message=message,
        unquoted=without_quotations(message),
        codes="\n".join(_snake(str(code)[:100]) for code in codes if isinstance(code, str | int)),
        code=_own_code(error or top, details),
        body=as_object(value),
        param=_first_string(error.get("param"), top.get("param")),
        request_id=_first_string(top.get("request_id")),
        retry_after=retry_after(headers, delay),
    )


def _own_code(error: Object, details: list[Object]) -> str | None:
    """Return the most specific name. A number in `code` usually only repeats the HTTP status."""
    code = error.get("code")
    names = [code, as_object(error.get("details")).get("error_code")]
    names += [error.get("status"), error.get("type"), *(item.get("reason") for item in details)]
    names.append(str(code) if type(code) is int else None)
    return _first_string(*(name for name in names if name not in ("", "error")))


def clip(message: str) -> str | None:
    """Truncate a server's message to the size that an `Error` keeps. Empty gives None."""
    return well_formed(message).encode()[:_MAX_MESSAGE].decode(errors="ignore") or None


def _first_string(*values: object) -> str | None:
    return next((clip(value) for value in values if isinstance(value, str)), None)


def _snake(code: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", code).lower()


def _message_text(value: object, depth: int = 0) -> str:
    """Find the text in a message, which may be a list of validation errors or wrap another."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list) and depth < 4:
        return "; ".join(filter(None, (_message_text(item, depth + 1) for item in value)))
    if isinstance(value, dict) and depth < 4:
        places = map(value.get, ("message", "msg", "detail", "error"))
        text = next(filter(None, (_message_text(place, depth + 1) for place in places)), "")
        if isinstance(location := value.get("loc"), list):
            path = ".".join(str(step) for step in location if isinstance(step, str | int))
            return f"{path}: {text}"
        return text
    return ""
