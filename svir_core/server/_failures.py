"""Turns an `Error` into the status, the headers and the body with which a server reports it."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._http.status import request_id_of
from .._values.checks import EMPTY
from .._values.errors import Error, ErrorKind
from .._values.jsontext import Object

# The code is OpenAI's, which clients act on. Any other kind is a backend's fault.
_STATUS_AND_CODE = {
    ErrorKind.INVALID_REQUEST: (400, None),
    ErrorKind.ATTACHMENT: (400, None),
    ErrorKind.CONTEXT_OVERFLOW: (400, "context_length_exceeded"),
    ErrorKind.CONTENT_FILTER: (400, "content_filter"),
    ErrorKind.AUTHENTICATION: (401, "invalid_api_key"),
    ErrorKind.QUOTA_EXCEEDED: (429, "insufficient_quota"),
    ErrorKind.RATE_LIMITED: (429, "rate_limit_exceeded"),
    ErrorKind.CONFIG: (500, "server_error"),
    ErrorKind.UNAVAILABLE: (503, "server_overloaded"),
    ErrorKind.TIMEOUT: (504, "timeout"),
}
_BAD_GATEWAY = 502, "server_error"
_OVERFLOW = "prompt is too long"  # Claude Code compacts when a message says this
_OVERLOAD_STATUSES = (503, 529)
_PASSED_HEADER = re.compile(r"x-should-retry|(x-|anthropic-)?ratelimit[a-z0-9_-]{0,64}")
_PLAIN_VALUE = re.compile(r"[!-~]([ -~]{0,1022}[!-~])?")


class Failure(NamedTuple):
    """An error as a caller is told it. `body` is the backend's JSON, if their protocols match."""

    kind: ErrorKind
    status: int
    message: str
    param: str | None = None
    retry_after: float | None = None
    request_id: str | None = None
    body: Mapping[str, Any] = EMPTY


def failure_of(error: Error, protocol: str) -> Failure:
    """Describe an error for a caller who speaks `protocol`."""
    kind = error.kind
    if kind is ErrorKind.UNSUPPORTED and error.unsent:
        kind = ErrorKind.INVALID_REQUEST  # an encoder refused the request, so no backend failed
    status = _STATUS_AND_CODE.get(kind, _BAD_GATEWAY)[0]
    message = error.server_message or error.detail
    body = error.body if error.protocol == protocol else EMPTY
    if kind is ErrorKind.CONTEXT_OVERFLOW:
        message = message if _OVERFLOW in message else f"{_OVERFLOW}: {message}"
    elif error.status and error.status >= 400:  # a failure may also come under a 200
        is_same_class = error.status // 100 == status // 100
        status = error.status if is_same_class or body or kind is ErrorKind.TIMEOUT else status
    if kind is ErrorKind.UNAVAILABLE and status not in _OVERLOAD_STATUSES:
        says_overload = "overload" in f"{error.code} {message}".lower()
        kind = kind if says_overload else ErrorKind.SERVER
    wait = error.retry_after if 0 <= (error.retry_after or 0) < 1e9 else None
    return Failure(kind, status, message, error.param, wait, error.request_id, body)


def error_body(failure: Failure, error: Object, **beside: object) -> Object:
    """Write an error as `{"error": error, **beside}`, in which the backend's own fields win.

    An overflow keeps svir's message, and gets its code if it had none, since agents compact their
    history only when they see those.
    """
    body = failure.body
    if not isinstance(own := body.get("error"), dict):  # some servers have its fields at the top
        own = {k: v for k, v in body.items() if k in error and v not in (None, "error")}
    merged = {**error, **own}
    is_overflow = failure.kind is ErrorKind.CONTEXT_OVERFLOW
    if is_overflow or not isinstance(merged["message"], str) or not merged["message"]:
        merged["message"] = failure.message
    if is_overflow and "code" in error and not isinstance(merged["code"], str):
        merged["code"] = error["code"]
    return {**beside, **body, "error": merged}


def openai_error(failure: Failure) -> Object:
    """Write the error body of both of OpenAI's protocols."""
    error = {
        "message": failure.message,
        "type": "invalid_request_error" if failure.status < 500 else "server_error",
        "code": _STATUS_AND_CODE.get(failure.kind, _BAD_GATEWAY)[1],
        "param": failure.param,
    }
    return error_body(failure, error)


def retry_headers(failure: Failure) -> dict[str, str]:
    if (wait := failure.retry_after) is None:
        return {}
    return {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(round(wait * 1000))}


def passed_headers(headers: Mapping[str, str], request_id_header: str) -> dict[str, str]:
    """Return those of a backend's headers that clients act on, if they are safe to send."""
    passed = {name: value for name, value in headers.items() if _PASSED_HEADER.fullmatch(name)}
    passed[request_id_header] = headers.get(request_id_header) or request_id_of(headers) or ""
    return {name: value for name, value in passed.items() if _PLAIN_VALUE.fullmatch(value)}
