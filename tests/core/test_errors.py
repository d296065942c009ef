"""The status table and the error reader."""

import json
import pickle
import traceback

import pytest

from svir_core import Error, ErrorKind, Partial, error_for, is_event_stream

from ..wire import chat, read, sse, text

JSON = {"content-type": "application/json"}


def error(status, body=None, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
    return error_for(status, JSON | {k.replace("_", "-"): v for k, v in headers.items()}, data)


def coded(code, message="no"):
    return {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (402, None, "quota_exceeded", False),
        (429, coded("insufficient_quota"), "quota_exceeded", False),
        (413, coded("rate_limit_exceeded"), "quota_exceeded", False),
        (429, coded(None, "You exceeded your current quota"), "rate_limited", True),
        (429, coded(None, "The prompt is too long"), "rate_limited", True),
        (400, {"error": {"type": "rate_limit_error"}}, "rate_limited", True),
        (500, coded("429"), "rate_limited", True),
        (503, coded("RateLimitReached"), "rate_limited", True),
        (401, None, "authentication", False),
        (403, None, "authentication", False),
        (400, coded("invalid_api_key"), "authentication", False),
        (400, {"code": "x", "error": "Incorrect API key provided"}, "authentication", False),
        (400, coded("context_length_exceeded"), "context_overflow", False),
        (500, {"error": {"type": "exceed_context_size_error"}}, "context_overflow", False),
        (400, coded("content_filter"), "content_filter", False),
        (404, None, "invalid_request", False),
        (413, b"Request Entity Too Large", "invalid_request", False),
        (400, coded(None, "bad prompt: is it overloaded?"), "invalid_request", False),
        (500, coded(500, "audio input is not supported"), "invalid_request", False),
        (408, None, "timeout", True),
        (504, None, "timeout", True),
        (500, coded(500, "context deadline exceeded"), "unavailable", True),
        (529, None, "unavailable", True),
        (200, coded(None, "The engine is overloaded"), "unavailable", True),
        (200, coded(500), "server", False),
        (200, {"object": "error", "message": "no"}, "server", False),
        (200, {"error_message": "no"}, "server", False),
        (302, None, "unsupported", False),
        (200, {"message": "hello"}, "unsupported", False),
        (600, None, "unsupported", False),
    ],
)
def test_status_and_body_decide_the_error_kind_and_retryability(status, body, kind, retryable):
    found = error(status, body)
    assert (found.kind, found.retryable, found.status) == (kind, retryable, status)


OVERFLOWS = """\
This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.
prompt is too long: 200500 tokens > 200000 maximum
input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000
Input is too long for requested model.
Your input exceeds the context window of this model.
The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).
This model's maximum prompt length is 131072 but the request contains 537812 tokens.
Please reduce the length of the messages or completion.
prompt token count of 70000 exceeds the limit of 64000
The number of tokens to keep from the initial prompt is greater than the context length
invalid params, context window exceeds limit
Invalid request: Your request exceeded model token limit: 262144
Prompt contains 40000 tokens, too large for model with 32768 maximum context length
Range of input length should be [1, 129024]
Prompt exceeds max length
too many tokens: total number of tokens in the prompt cannot exceed 4081
Input validation error: `inputs` must have less than 4096 tokens. Given: 5000
prompt too long; exceeded max context length by 12 tokens
The decoder prompt (length 5000) is longer than the maximum model length of 4096.
'max_tokens' is too large: 9000. This model's maximum context length is 8192 tokens
Requested tokens (5000) exceed context window of 2048
Input tokens exceed the configured limit of 272000 tokens.
Too many input tokens. Max input tokens: 8192, request input token count: 9000
Total tokens of image and text exceed max message tokens.
Request body too large for gpt-4o model. Max size: 8000 tokens.
The conversation is too long for this model
Input length (9000) is greater than the maximum allowed length (8192)
The messages do not fit in the model's context
Token indices sequence length is longer than the specified maximum
The total length of your prompt is above the limit
输入长度超过模型上限
Total tokens (prompt 4000 + completion 500) exceeds the limit of 4096
total number of tokens (prompt + max_tokens) cannot exceed 4096
The prompt has 9000 tokens; the model accepts at most 8192
Request too large for model: 140000 tokens, maximum is 131072 tokens
The maximum context length is 8192 tokens. See https://example.com/docs/quotas
"""
OTHERS = """\
max_tokens is too large: 100000. This model supports at most 16384 completion tokens.
max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens for claude
`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less \
than the `context_window` for this model
max_tokens exceeds the model's token limit
max_completion_tokens exceeds the maximum output length
Input validation error: `max_new_tokens` must be <= 1024. Given: 2000
Post "http://runner/completion": context deadline exceeded
context canceled
Invalid 'messages[0].name': string too long. Expected a string with maximum length 64
Invalid 'input[3].call_id': string too long.
Invalid 'tools': array too long. Expected an array with maximum length 128
messages.0.content.1.image.source.base64: image exceeds 5 MB maximum
The input image is too large
Input should be less than or equal to 2
The prompt took too long to process
This request would exceed your limit of 20000 input tokens per minute
Token limit reached
Too many input tokens in flight
Input token limit reached, please wait
Invalid 'prompt_cache_key': string too long
tools.0.custom.input_schema: description too long
Message queue length exceeded maximum length
max_tokens (100000) exceeds the model's output limit of 8192 (context window: 128000)
"""


@pytest.mark.parametrize("message", [*OVERFLOWS.splitlines(), *OTHERS.splitlines()])
def test_a_context_overflow_is_recognized_in_many_phrasings(message):
    kind = "context_overflow" if message in OVERFLOWS.splitlines() else "invalid_request"
    assert error(400, coded(None, message)).kind == kind


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"error": {"message": "a"}, "message": "b"}, "a"),
        ({"error": "a", "message": "b"}, "a"),
        ({"message": "a", "error_message": "b"}, "a"),
        ({"error_message": "a", "detail": "b"}, "a"),
        ({"detail": "a"}, "a"),
        ({"detail": [{"loc": ["body", 0], "msg": "a"}, "b"]}, "body.0: a; b"),
        ({"message": {"detail": [{"msg": "a"}]}}, "a"),
        ([{"error": "a"}, {"error": "b"}], "a"),
        ({"error": {"message": "a", "metadata": {"raw": "b"}}}, "a: b"),
        (b" plain \xff\n", "plain \ufffd"),
        (b'\xef\xbb\xbfdata: {"error": "a"}\n\n', "a"),
        ({"error": "\ud83d"}, "\ufffd"),
        ({"error": 5}, None),
    ],
)
def test_the_server_message_is_extracted_from_each_form_of_body(body, message):
    assert error(400, body).server_message == message


@pytest.mark.parametrize("mode", ["lenient", "strict"])
@pytest.mark.parametrize(
    "event",
    [
        b"event: error\ndata: boom\n\n",
        b'event: error\ndata: {"message": "boom"}\n\n',
        b"error: boom\n\n",
        b'{"error":\n {"message": "boom"}}\n\n',
        {"error_message": "boom"},
        {"object": "error", "message": "boom"},
        {"type": "error", "message": "boom"},
    ],
)
def test_errors_inside_a_stream_are_classified(event, mode):
    outcome = read(sse(text("a"), event), mode)
    assert (outcome.result, outcome.error.server_message, outcome.text) == ("server", "boom", "a")


DATE = "Wed, 21 Oct 2026 07:28:{} GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after_ms": "250", "retry_after": "9"}, 0.25),
        ({"retry_after_ms": "soon", "retry_after": "1.5"}, 1.5),
        ({"retry_after": DATE.format(30), "date": DATE.format(10)}, 20),
        ({"retry_after": DATE.format(10), "date": DATE.format(30)}, 0),
        ({"retry_after": "Sun Nov  6 08:49:37 1994"}, 0),
        *[({"retry_after": nonsense}, 7) for nonsense in ("-1", "nan", "inf", "tomorrow")],
    ],
)
def test_the_retry_delay_is_read_from_the_headers_or_the_body(headers, seconds):
    assert (
        error(429, {"error": {"details": [{"retryDelay": "7s"}]}}, **headers).retry_after == seconds
    )


def test_is_event_stream_checks_the_status_and_the_content_type():
    assert is_event_stream(200, [("Content-Type", "Text/Event-Stream; charset=utf-8")])
    assert not is_event_stream(500, {"content-type": "text/event-stream"})
    assert not is_event_stream(200, {"content-type": "text/event-stream", "content-encoding": "br"})
    assert not is_event_stream(200, ())
    assert "text/html" in str(error(200, b"<p>", content_type="text/html"))


def test_the_servers_error_text_is_only_in_server_message():
    secret = "the " + "prompt"
    found = error(400, coded(None, secret + "é" * 9999), x_request_id="req-7")
    assert found.server_message.startswith(secret)
    assert 4000 < len(found.server_message.encode()) <= 4096
    shown = "".join(traceback.format_exception(found)) + repr(found)
    assert secret not in shown and "req-7" not in shown and "server_message" in shown
    assert found.request_id == "req-7"


def test_an_errors_repr_and_args_follow_a_change_of_its_kind_and_detail():
    error = Error(kind="server", detail="old")
    assert error.args == ("server", "old")
    error.detail = "new"
    assert repr(error) == "Error('server', 'new')"
    error.kind = Error("timeout", "").kind
    assert pickle.loads(pickle.dumps(error)).args == error.args == ("timeout", "new")


def test_an_error_pickles():
    original = Error("timeout", "slow", unsent=True, status=504, partial=Partial(text="a"))
    copy = pickle.loads(pickle.dumps(original))
    assert (copy.kind, vars(copy), str(copy)) == (ErrorKind.TIMEOUT, vars(original), str(original))


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b'event: error\ndata: {"error": {"type": "overl', "truncated_stream"),
        (b"event: error\n", "truncated_stream"),
        (b'event: error\ndata: {"error": {"type": "overloaded"}}', "unavailable"),
        (b"event: error\ndata: it broke", "server"),
        (b'data: [{"error": {"code": 429}}]\n\n', "rate_limited"),
    ],
)
def test_an_error_at_the_end_of_the_input_is_reported(ending, kind):
    assert read(sse(text("a"), ending)).result == kind


WORDINGS = {
    "quota_exceeded": [
        "Insufficient Balance",
        "You have run out of credits. Add more to go on.",
        "Your team does not have any credits yet.",
        "This request requires more credits, or fewer max_tokens.",
        "Your account balance is not sufficient for this call",
        "Account suspended, please recharge your account",
        "Billing hard limit has been reached",
        "Your prepaid funds are depleted",
        "You have reached your specified workspace API usage limits.",
        "Your new team doesn't have any credits yet.",
        "You have exceeded your monthly included credits",
        "Budget has been exceeded! Current cost: 10.1, Max budget: 10.0",
        "The free tier of the model has been exhausted.",
        "Your balance is $0.00.",
        "Bad Request: insufficient credits",
        "Please add credits to your account to continue",
        "Low balance, see https://m.test/min/billing",
        "账户余额不足",
        'Provider returned error: {"error":{"message":"Your credit balance is too low to go on"}}',
    ],
    "content_filter": [
        "Output blocked by content filtering policy",
        "The response was filtered due to the prompt triggering our content management policy.",
        "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
        "Your request was rejected as a result of our safety system.",
        "The system detected potentially unsafe or sensitive content in the input.",
        "This model requires moderation. Your input was flagged for violence",
        "Content violates usage guidelines.",
        "Content Exists Risk",
        "Invalid request: the message did not pass content moderation",
        "The prompt was blocked due to SAFETY",
        "Invalid prompt: we've limited access to this content for safety reasons.",
        "The image may contain content that is not allowed by our safety system.",
    ],
    "context_overflow": [
        "There is no room left in the context window for an answer.",
        "The model ran out of room in its context. Start a new thread.",
        "Not enough space in the context to generate tokens",
        "The prompt leaves no room for output",
        "The context is full",
        "There isn't enough room in the context window",
        "The prompt takes up the whole context",
        "Context window exhausted",
        "The input fills the whole context",
        "max_tokens must be at least 1, got -120.",
        "The input token count is 40000 but the model only supports up to 32768.",
    ],
    "invalid_request": [
        "Invalid value for 'messages[0]': 'my credit balance is too low, what now?'",
        'Cannot parse the message "this was blocked by the content filter yesterday"',
        "Invalid message: 'there is no room left in the context of this debate'",
        'Bad role in {"role": "x", "content": "The prompt is too long for me"}',
        "Unknown role. Input: I have insufficient funds",
        "Unknown role. The request was: I have insufficient funds",
        "Key limit exceeded: too many at once",
        "Failed to reach the moderation service",
        "No space left on device",
        "The load balancer has no credit card on file",
        "Request blocked by your organization's network policy",
        "safety_identifier is not a string",
        "max_tokens must be at least 1, got 0",
        "The thinking budget exceeded the limit of 24576",
        "The balance between the two is 0.5",
    ],
}


@pytest.mark.parametrize(("kind", "message"), [(k, m) for k in WORDINGS for m in WORDINGS[k]])
def test_an_error_without_a_code_is_classified_by_its_message(kind, message):
    assert error(400, coded(None, message)).kind == kind


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("safety check service: connection refused", "unavailable"),
        ("Request rejected: the moderation service is unavailable", "unavailable"),
        ("Request rejected by the moderation service", "content_filter"),
    ],
)
def test_a_content_filter_outage_is_not_a_filtered_request(message, kind):
    assert error(503, coded(None, message)).kind == kind


@pytest.mark.parametrize("status", [200, 401, 403, 429, 500])
def test_an_empty_balance_is_recognized_under_any_status(status):
    body = {"error": {"type": "rate_limit_error", "message": "Insufficient credits."}}
    assert error(status, body).kind == "quota_exceeded"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, coded("insufficient_quota", "Allocated quota exceeded: 1000 tokens per minute")),
        (429, coded(None, "Not enough credits for more than 20 RPM")),
        (403, coded("quota_exceeded", "The limit is 5 requests/min")),
        (200, coded(None, "Too many requests")),
        (402, coded(None, "Free accounts get 3 calls each minute")),
    ],
)
def test_a_limit_for_each_minute_is_a_rate_limit_by_any_name(status, body):
    assert (error(status, body).kind, error(status, body).retryable) == ("rate_limited", True)


@pytest.mark.parametrize(
    ("report", "is_passing"),
    [
        ({"type": "api_error"}, True),
        ({"type": "timeout_error"}, True),
        ({"code": "internal_server_error"}, True),
        ({"code": 500}, True),
        ({"code": "503"}, True),
        ({"status": "UNAVAILABLE"}, True),
        ({"message": "Upstream connection was reset"}, True),
        ({"message": "Upstream idle timeout exceeded"}, True),
        ({"code": "1234", "message": "Internal Network Failure"}, True),
        ({"code": 400, "message": "Try again with another image"}, False),
        ({"type": "invalid_request_error"}, False),
        ({"message": "Cannot parse 'please try again later' as a tool call"}, False),
    ],
)
def test_a_transient_error_inside_a_stream_is_retryable(report, is_passing):
    found = read(sse(text("a"), {"error": report})).error
    assert (found.kind, found.retryable) == ("server", is_passing)


def test_the_server_may_say_whether_to_retry():
    assert not error(503, x_should_retry="false").retryable
    assert error(400, x_should_retry="true").retryable
    assert error(409).retryable
    assert not error(409, coded("insufficient_quota")).retryable


@pytest.mark.parametrize("filler", ["word ", "é\\", '"'])
@pytest.mark.parametrize("shift", range(4))
def test_a_long_body_keeps_its_codes_and_is_not_judged_by_its_quotation(filler, shift):
    prompt = "x" * shift + " Is this message too long? I have no credits. " + filler * 70_000
    quoted = {"messages": [{"content": prompt}]}
    for status, body, kind in [
        (429, {"error": {"code": "insufficient_quota"}, "request": quoted}, "quota_exceeded"),
        (503, {"request": quoted, "error": "later"}, "unavailable"),
        (422, {"detail": [{"msg": "Field required", "input": quoted}]}, "invalid_request"),
        (400, coded("content_filter", f"Refused: {prompt}"), "content_filter"),
        (400, coded(None, f"Cannot read the text: {prompt}"), "invalid_request"),
        (400, coded(None, f"The prompt is too long: {prompt}"), "context_overflow"),
        (500, f"Failed on this input: {prompt}".encode(), "unavailable"),
    ]:
        assert error(status, body).kind == kind


@pytest.mark.parametrize("empty", [{}, [], {"code": 0, "message": ""}])
def test_an_empty_error_field_beside_content_is_ignored(empty):
    fine = {"error": empty, "base_resp": {"status_code": 0, "status_msg": "success"}}
    assert read(chat(text("a") | fine), "strict").text == "a"
    assert read(chat(text("a"), {"type": "error", "error": empty})).result == "server"
