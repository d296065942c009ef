"""Turns a failed HTTP response, or an error event in a stream, into an `Error`."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from .._values.checks import Headers, frozen_headers, header_dict
from .._values.errors import Error, ErrorKind
from .._values.jsontext import Object, safe_copy
from .error_body import Report, clip, is_failure, read_body, read_report
from .framing import JSON_LINES, SERVER_SENT_EVENTS, Framing
from .wording import (
    any_of,
    says_empty_balance,
    says_filtered,
    says_overflow,
    says_short_limit,
    says_spent_allowance,
)

_BodyTest = Callable[[int, Report], object]

_STARTS_OF_A_STREAM = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
_STREAM_TYPES = (SERVER_SENT_EVENTS.media_type, JSON_LINES.media_type)
_MEDIA_TYPE = re.compile(r"\s*([\w.+-]{1,64}/[\w.+-]{1,64})", re.ASCII)


class Row(NamedTuple):
    kind: ErrorKind
    statuses: Container[int]
    body_matches: _BodyTest | None
    detail: str


def _code(report: Report, *patterns: str) -> bool:
    return re.search(any_of(*patterns), report.codes, re.MULTILINE) is not None


def _mentions(report: Report, *patterns: str) -> bool:
    return re.search(any_of(*patterns), report.unquoted, re.IGNORECASE) is not None


def _has_rate_limit_code(report: Report) -> bool:
    return _code(report, r"rate_?limit|too_many_requests|^throttling|^resource_exhausted$|^429$")


def _names_a_quota(status: int, report: Report) -> bool:
    # The word "quota" in a message is not enough, because Gemini also uses it for per-minute
    # limits.
    has_code = _code(
        report,
        r"insufficient_(user_)?(quota|balance|credits?|funds)|^quota_exceeded|^budget_exceeded",
        r"exceeded_current_quota|^usage_limit_reached|^credit_balance|^credits_error",
        r"^billing_|^arrearage|overdue|^payment_required|^402$",
        r"(no|out_of|not_enough)_(balance|credits?|funds)",
        r"(balance|credits?)_(is_)?(not_enough|insufficient|exhausted|depleted|too_low)",
    )
    if status == 402 or has_code:
        return True
    if report.retry_after is not None and (status == 429 or _has_rate_limit_code(report)):
        return False  # a rate limit that says when to come back may still advise topping up
    return says_empty_balance(report.unquoted)


def _is_short_limit(report: Report) -> bool:
    return says_short_limit(report.unquoted) or says_short_limit(report.codes)


def _quota(status: int, report: Report) -> bool:
    if status == 413 and _has_rate_limit_code(report):
        return True  # the request is larger than the whole allowance, so no wait can help
    has_code = _code(report, r"per_(day|week|month)|^(daily|weekly|monthly)_|spend_limit")
    if has_code or says_spent_allowance(report.unquoted):
        return True  # even with a delay beside it: Gemini names a few seconds for a day's quota
    return _names_a_quota(status, report) and not _is_short_limit(report)


def _rate_limit(status: int, report: Report) -> bool:
    if _has_rate_limit_code(report):
        return True
    if status == 200 and _mentions(report, r"^(too many requests|rate limit (exceeded|reached))"):
        # The error came under status 200, so only its message shows the rate limit.
        return True
    return _is_short_limit(report) and _names_a_quota(status, report)


def _bad_key(status: int, report: Report) -> bool:
    has_code = _code(
        report,
        r"(invalid|wrong|incorrect|expired)_(api_?)?key|api_?key_(invalid|expired)",
        r"^authentication_error|^invalid_authentication|^unauthenticated",
    )
    wording = r"^(incorrect|invalid) api key|^api key (not valid|expired)"
    return has_code or (status == 400 and _mentions(report, wording))


def _overflow(status: int, report: Report) -> bool:
    return status not in (401, 402, 429) and (
        says_overflow(report.unquoted) or any(map(says_overflow, report.codes.splitlines()))
    )


def _filtered(status: int, report: Report) -> bool:
    has_code = _code(
        report,
        r"^content_?(filter(ed)?|blocked|moderat\w+)(_error)?$|^(prompt|output)_(blocked|flagged)",
        r"(content|ai|misalignment|usage)_?policy_violation",
        r"^(bio|cyber|safety|content)_(policy|violation)|^data_inspection_failed",
        r"^(moderation|censorship)_blocked|^prohibited_content|^guardrail_inter",
        r"sensitive_(content|word)",
    )
    if has_code:
        return True
    if status >= 500 and _mentions(report, r"connection (refused|reset)|unavailable|timed out"):
        return False  # the filter itself is down
    return status not in (401, 429) and says_filtered(report.unquoted)


def _malformed_call(status: int, report: Report) -> bool:
    """The model wrote a tool call that the server could not read, so asking again may work."""
    return _code(report, r"^tool_use_failed|^output_parse_failed|^malformed_(function|tool)") or (
        status == 200 and _mentions(report, r"(error parsing|failed to parse|malformed) tool.call")
    )


def _is_transient(report: Report) -> bool:
    """Say whether a failure without a status of its own is one that would have had a 5xx."""
    if _malformed_call(200, report):
        return True
    if _code(report, r"^4(?!08|09)\d\d$|invalid"):
        return False
    return _code(
        report,
        r"^(5\d\d|408|409)$|^(api|server|gateway|upstream|network|provider)_(error|unavailable)$",
        r"^internal|timeout|unavailable|^bad_gateway|^deadline_exceeded|^model_stream_error",
        r"^slow_down|connection_error",
    ) or _mentions(
        report,
        r"\b(internal (server )?error|service unavailable|bad gateway|network (error|failure))",
        r"\b(timed out|(idle|read|gateway|upstream) timeout|try again|retry your|temporar(y|ily))",
        r"\bconnection (\w{1,8} )?(reset|lost|closed)|\bclosed (the )?connection",
        r"网络错误|稍后(重|再)试",
    )


def _unsupported_input(status: int, report: Report) -> bool:
    if status == 403:  # from Bedrock, though the key is good
        return _mentions(report, r"did not allow prompt caching")
    return status == 500 and _mentions(
        report,
        r"\b(input|image|audio|video|content)s? (\w{1,12} )?(is |are )?(not |un)supported",
        r"(not support|unsupported) (\w{1,12} )?(input|image|audio|video|content|multimodal)",
        r"missing data required for image",  # Ollama
        r"requires --jinja|json schema conversion failed",  # llama.cpp
    )


def _overload(status: int, report: Report) -> bool:
    # A refused request's message may quote a prompt, so there the wording proves nothing.
    return _code(report, r"overload") or (
        (status == 429 or not 400 <= status < 500)
        and _mentions(report, r"\boverload(ed)?\b|\b(over|at) capacity|\bserver is (too )?busy")
    )


# The body is tested first, row by row, because servers often send a misleading status. If no row
# matches, the status decides. A row that lists the exact status wins over a row with a range.
STATUS_TABLE = (
    Row(ErrorKind.QUOTA_EXCEEDED, (402,), _quota, "the account's quota is used up"),
    Row(ErrorKind.RATE_LIMITED, (429,), _rate_limit, "the server limits the rate of requests"),
    Row(ErrorKind.AUTHENTICATION, (401, 403), _bad_key, "the server denied access"),
    Row(ErrorKind.CONTEXT_OVERFLOW, (), _overflow, "the request does not fit the model's context"),
    Row(ErrorKind.CONTENT_FILTER, (), _filtered, "the server's filter refused the content"),
    Row(ErrorKind.INVALID_REQUEST, range(400, 500), _unsupported_input, "the request was refused"),
    Row(ErrorKind.TIMEOUT, (408, 504), None, "the server timed out"),
    Row(ErrorKind.UNAVAILABLE, range(500, 600), _overload, "the server cannot answer now"),
    Row(ErrorKind.SERVER, range(200, 300), None, "the server reported a failure"),
    Row(ErrorKind.UNSUPPORTED, range(300, 400), None, "svir follows no redirect; use the new URL"),
)
_BY_STATUS = sorted(STATUS_TABLE, key=lambda row: isinstance(row.statuses, range))
_NO_ROW = Row(ErrorKind.UNSUPPORTED, (), None, "the status is unknown; check the URL")


def is_event_stream(status: int, headers: Headers, framing: Framing | None = None) -> bool:
    """Say whether the response's body is for a decoder. If not, give it to `error_for`.

    With a protocol's `framing`, only that protocol's kind of stream counts.
    """
    fields = header_dict(headers)
    is_stream = _media_type(fields) in ((framing.media_type,) if framing else _STREAM_TYPES)
    return 200 <= status < 300 and is_stream and not _is_encoded(fields)


def error_for(status: int, headers: Headers, body: bytes) -> Error:
    """Return the `Error` for a response that is no event stream. It reads 64 KiB of the body."""
    fields = header_dict(headers)
    encoded = _is_encoded(fields)
    report = read_body(b"" if encoded else body, fields)
    if 200 <= status < 300 and not is_failure(report.body):
        came = "compressed, though identity was asked for" if encoded else _media_type(fields)
        kind = ErrorKind.UNSUPPORTED
        detail = f"the response is {came}; check that the URL is a model server's, which streams"
    else:
        kind, _, _, detail = _row_for(status, report)
    error = add_headers(_error(kind, f"{detail} (HTTP {status})", report), fields)
    error.status = status
    if kind is ErrorKind.SERVER:
        # Servers that put their errors under a 200 give the code 500 to errors of every kind.
        other_codes = re.sub(r"(?m)^500$", "", report.codes)
        error.retryable = _is_transient(replace(report, codes=other_codes))
    elif kind is ErrorKind.INVALID_REQUEST:  # a conflict with another request is temporary too
        error.retryable = status == 409 or _malformed_call(status, report)
    if (hint := fields.get("x-should-retry", "").strip().lower()) in ("true", "false"):
        error.retryable = hint == "true"
    return error


def first_bytes_say(data: bytes) -> Literal["stream", "json", "other"] | None:
    """Classify a body by its first bytes. None means that more bytes are needed."""
    start = data.removeprefix(BOM_UTF8).lstrip()
    if start.startswith((b"{", b"[")):
        return "json"
    if start.startswith(_STARTS_OF_A_STREAM):
        return "stream"
    is_too_short = any(known.startswith(start) for known in (BOM_UTF8, *_STARTS_OF_A_STREAM))
    return None if is_too_short else "other"


def error_in_stream(value: Object | str) -> Error:
    """Return the `Error` for a failure that an event reports."""
    report = read_report(value, {})
    row = _row_for(200, report)
    error = _error(row.kind, f"{row.detail} (inside the stream)", report)
    if row.kind is ErrorKind.SERVER:
        error.retryable = _is_transient(report)
    return error


def add_headers(error: Error, headers: Headers) -> Error:
    """Give an error the headers and the request id of the response in which it happened."""
    error.headers = frozen_headers(headers)
    error.request_id = request_id_of(error.headers) or error.request_id
    return error


def request_id_of(fields: Mapping[str, str]) -> str | None:
    names = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
    return next(filter(None, map(fields.get, names)), None)


def _row_for(status: int, report: Report) -> Row:
    for row in STATUS_TABLE:
        if row.body_matches and row.body_matches(status, report):
            return row
    return next((row for row in _BY_STATUS if status in row.statuses), _NO_ROW)


def _error(kind: ErrorKind, detail: str, report: Report) -> Error:
    error = Error(
        kind,
        detail,
        retry_after=report.retry_after,
        request_id=report.request_id,
        server_message=clip(report.message),
        code=report.code,
        param=report.param,
    )
    with suppress(Error):  # it nests too deeply to keep
        error.body = safe_copy(report.body)
    return error


def _media_type(fields: dict[str, str]) -> str:
    found = _MEDIA_TYPE.match(fields.get("content-type", ""))
    return found[1].lower() if found else "without a content type"


def _is_encoded(fields: dict[str, str]) -> bool:
    return fields.get("content-encoding", "").strip().lower() not in ("", "identity")
