"""Reads how long a server asks its client to wait."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime


def retry_after(headers: Mapping[str, str], in_body: str | None) -> float | None:
    """Return the seconds of the first valid hint. `in_body` is Google's form, such as "1.5s"."""
    hint = headers.get("retry-after", "")
    for seconds in (
        _number(headers.get("retry-after-ms", "")) / 1000,
        _number(hint),
        _seconds_until(hint, headers.get("date", "")) if hint else math.nan,
        _number((in_body or "").removesuffix("s")),
    ):
        if 0 <= seconds < math.inf:
            return seconds
    return None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds_until(date: str, now: str) -> float:
    then, start = _date(date), _date(now) or datetime.now(UTC)
    return max(0.0, (then - start).total_seconds()) if then else math.nan


def _date(text: str) -> datetime | None:
    from email.utils import parsedate_to_datetime  # here, because importing it loads `socket`

    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
