"""Telling a spent allowance, which no retry mends, from a rate limit, which passes."""

import json
import re

import pytest

from svir_core import error_for
from svir_core._http import wording

from ..wire import read, sse, text

WAIT = {"retry-after": "2"}


def kind_of(status, message, headers=(), /, **fields):
    return error_for(
        status, headers, json.dumps({"error": {"message": message, **fields}}).encode()
    ).kind


@pytest.mark.parametrize("status", [200, 400, 403, 429, 500])
@pytest.mark.parametrize(
    "message",
    [
        "Daily input token limit reached",
        "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock more",
        "Too many tokens per day, please wait before trying again.",
        "Tokens per day limit exceeded - too many tokens processed.",
        "you have used up your daily free allocation of 10,000 neurons, please upgrade",
        "You are using a Trial key, which is limited to 1000 API calls / month.",
        "Weekly/Monthly Limit Exhausted. Your limit will reset on Monday",
        "You have exceeded today's quota for this model",
        "You hit your cap for the week.",
        "Your allowance for the current billing period is spent",
        "Daily quota exhausted (limits: 20 rpm, 200 rpd)",
        "Monthly limit reached. Free accounts also get 20 requests per minute.",
    ],
)
def test_a_spent_allowance_is_a_quota_under_any_status_and_with_any_delay(status, message):
    assert kind_of(status, message, WAIT, code="rate_limit_exceeded") == "quota_exceeded"


@pytest.mark.parametrize(
    "message",
    [
        "Rate limit exceeded: 60 requests per minute (daily limit: 1000)",
        "Rate limit reached. Paid accounts get 10,000 requests per day.",
        "Rate limit exceeded, upgrade for a higher monthly limit",
        "Too many requests. Your daily limit has not been reached.",
        "You are using a Trial key, which is limited to 10 API calls / minute.",
        "Usage limit reached for 5 hours",
        "Rate limit reached for the prompt 'I exceeded my daily limit'",
        "Rate limit reached, see https://m.test/docs/requests-per-day",
        "Rate limit reached. Retry in 2s, or top up your account.",
        "Too many concurrent requests. Accounts with no credits are limited to 1.",
    ],
)
def test_a_rate_limit_with_a_delay_stays_one_whatever_else_it_mentions(message):
    assert kind_of(429, message, WAIT, code="rate_limit_exceeded") == "rate_limited"


def test_a_quota_code_outranks_a_delay():
    assert kind_of(429, "no", WAIT, code="insufficient_quota") == "quota_exceeded"
    details = {"error_code": "enforced_spend_limit_reached"}
    assert kind_of(429, "no", type="rate_limit_error", details=details) == "quota_exceeded"


@pytest.mark.parametrize(
    ("periods", "kind"),
    [
        (["Minute"], "rate_limited"),
        (["Day"], "quota_exceeded"),
        (["Minute", "Day"], "quota_exceeded"),
    ],
)
def test_the_id_of_a_google_quota_tells_its_period(periods, kind):
    violations = [{"quotaId": f"InputTokensPer{period}PerProject"} for period in periods]
    details = [{"violations": violations}, {"retryDelay": "9s"}]
    assert kind_of(429, "Quota exceeded", status="RESOURCE_EXHAUSTED", details=details) == kind


@pytest.mark.parametrize(
    ("example", "kind"),
    [
        (example, kind)
        for table, kind in [
            (wording.OVERFLOW, "context_overflow"),
            (wording.EMPTY_BALANCE, "quota_exceeded"),
            (wording.SPENT_ALLOWANCE, "quota_exceeded"),
            (wording.FILTERED, "content_filter"),
        ]
        for example in table
    ],
)
def test_each_pattern_matches_the_message_beside_it(example, kind):
    assert re.search(example.pattern, example.example.lower().replace("`", "").replace("_", " "))
    assert kind_of(400, example.example) == kind


def test_a_tool_call_that_the_server_could_not_read_is_retryable():
    body = {"error": {"type": "invalid_request_error", "code": "tool_use_failed"}}
    errors = [
        read(sse(text("a"), body)).error,
        read(sse(text("a"), {"error": "error parsing tool call: raw='{'"})).error,
        read(sse({"choices": [{"delta": {}, "finish_reason": "malformed_tool_use"}]})).error,
    ]
    assert {(error.kind, error.retryable) for error in errors} == {("server", True)}
    assert error_for(400, {}, json.dumps(body).encode()).retryable
    assert not error_for(400, {}, b'{"error": "Malformed tool call in messages[2]"}').retryable
