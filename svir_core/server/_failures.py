"""From an `Error` to what a server says of it: the status table, read the other way."""

import math
from typing import NamedTuple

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
_OVERFLOW = "prompt is too long"  # Claude Code compacts on these words


class Failure(NamedTuple):
    kind: ErrorKind
    status: int
    message: str
    param: str | None = None


def failure_of(error: Error) -> Failure:
    kind = error.kind
    if kind is ErrorKind.UNSUPPORTED and error.unsent:
        kind = ErrorKind.INVALID_REQUEST  # an encoder refused; else it is about a response
    status = _STATUS_AND_CODE.get(kind, _BAD_GATEWAY)[0]
    message = error.server_message or error.detail
    if kind is ErrorKind.CONTEXT_OVERFLOW:
        message = message if _OVERFLOW in message else f"{_OVERFLOW}: {message}"
    elif error.status and error.status >= 400:  # a failure may also come under a 200
        is_same_class = error.status // 100 == status // 100
        status = error.status if is_same_class or kind is ErrorKind.TIMEOUT else status
    return Failure(kind, status, message, error.param)


def retry_headers(error: Error) -> dict[str, str]:
    if (wait := error.retry_after) is None or not 0 <= wait < 1e9:
        return {}
    return {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(round(wait * 1000))}


def openai_error(failure: Failure) -> Object:
    """Write the error object of both of OpenAI's protocols."""
    return {
        "message": failure.message,
        "type": "invalid_request_error" if failure.status < 500 else "server_error",
        "code": _STATUS_AND_CODE.get(failure.kind, _BAD_GATEWAY)[1],
        "param": failure.param,
    }
