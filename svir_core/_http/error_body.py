"""The one reader of what a server says about a failure, in a body or inside a stream."""

import re
from dataclasses import dataclass
from typing import Any

from .._values.jsontext import Object, parse, well_formed

MAX_BODY = 64 * 1024
_MAX_MESSAGE = 4 * 1024


@dataclass(frozen=True)
class Report:
    message: str
    codes: str  # every code, type and reason, in lower case with `_` between words, a line each
    param: str | None
    request_id: str | None
    retry_delay: str | None


def is_failure(value: Object) -> bool:
    """Say whether JSON that came under a successful status reports an error."""
    return (
        value.get("error") not in (None, "", False)
        or value.get("error_message") not in (None, "")
        or value.get("object") == "error"
        or value.get("type") == "error"
    )


def parse_body(text: str) -> Any:
    """Return the JSON of an error body (of an array, the first item), else the text itself."""
    value = parse(re.sub(r"\A\s*(event: ?error\s+)?data:", "", text), default=text)
    if isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, dict | str) else text


def read_report(value: Object | str) -> Report:
    top = value if isinstance(value, dict) else {"message": value}
    error = _object(top.get("error"))
    details = error.get("details")
    details = [_object(item) for item in details] if isinstance(details, list) else []

    places = [error.get("message"), *map(top.get, ("error", "message", "error_message", "detail"))]
    message = next(filter(None, map(_words, places)), "")
    if raw := _object(error.get("metadata")).get("raw"):
        message = f"{message}: {_words(raw)}" if message else _words(raw)

    codes = [
        place.get(key)
        for place in (error, top, _object(top.get("detail")), _object(error.get("innererror")))
        for key in ("code", "type", "status", "reason", "error_type")
    ]
    codes += [detail.get("reason") for detail in details]
    return Report(
        message=well_formed(message[:MAX_BODY]),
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
