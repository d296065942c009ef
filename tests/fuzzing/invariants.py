"""What holds for any input. Hypothesis and the coverage-guided fuzzer both call these."""

import json
import math
from itertools import cycle

from svir_core import (
    Completed,
    Completion,
    Encoder,
    Endpoint,
    Error,
    PartCompleted,
    Request,
    ToolCallDelta,
    error_for,
)
from svir_core._http.status import first_bytes_say

from ..recordings import PACKAGES, PROTOCOLS
from ..wire import drive, without_fast_path


def cut(body, sizes):
    """Cut `body` into pieces of these sizes, over and over. A size of 0 is an empty push."""
    pieces, start = [], 0
    for size in cycle([*sizes, 1]):
        if start >= len(body):
            return pieces
        pieces.append(body[start : start + size])
        start += size
    return pieces


def check_stream(protocol, body, sizes, mode, **options):
    def decoder(mode=mode, parts=False):
        return PROTOCOLS[protocol].Decoder(mode, parts=parts, **options)

    check_first_bytes(body)
    outcome = drive(decoder(), [body])
    assert drive(decoder(), cut(body, sizes)).comparable() == outcome.comparable()

    assert drive(without_fast_path(decoder()), [body]).comparable() == outcome.comparable()

    announced = drive(decoder(parts=True), cut(body, sizes))
    assert drive(decoder(parts=True), [body]).comparable() == announced.comparable()
    check_announcements(announced, outcome)

    for delta in outcome.deltas:
        is_call = isinstance(delta, ToolCallDelta)
        assert (
            f"{delta.id or ''}{delta.name or ''}{delta.arguments}" if is_call else delta.text
        ).encode()

    if error := outcome.error:
        arrived = error.partial.text, error.partial.reasoning
        assert arrived[0].startswith(outcome.text) and arrived[1].startswith(outcome.reasoning)
        assert outcome.failed_at_end or arrived == (outcome.text, outcome.reasoning)
    else:
        check_answer(outcome)
        if mode == "lenient" and not outcome.completion.repairs:
            assert drive(decoder("strict"), [body]).comparable() == outcome.comparable()
    return outcome


def check_announcements(announced, plain):
    """`parts=True` changes no other event, and announces all the text of an answer."""
    parts = [event.part for event in announced.deltas if isinstance(event, PartCompleted)]
    announced.deltas = [e for e in announced.deltas if not isinstance(e, PartCompleted)]
    assert announced.comparable() == plain.comparable()
    if answer := plain.completion:
        whole = Completion("stop", parts)
        assert sorted(whole.text + whole.reasoning) == sorted(answer.text + answer.reasoning)
        assert whole.images == answer.images


def check_first_bytes(body):
    """Once the first bytes have told what a body is, more bytes do not change that."""
    verdicts = [first_bytes_say(body[:size]) for size in range(min(len(body), 40) + 1)]
    assert len(set(filter(None, verdicts))) <= 1
    assert verdicts == sorted(verdicts, key=bool)


def check_answer(outcome):
    answer = outcome.completion
    assert (answer.text, answer.reasoning) == (outcome.text, outcome.reasoning)
    assert len({call.id for call in answer.calls}) == len(answer.calls)
    assert answer.finish == "paused" or bool(answer.calls) == (answer.finish == "tool_calls")
    assert not (answer.calls and answer.cut_calls)
    stored = json.dumps(answer.to_dict(), allow_nan=False, ensure_ascii=False).encode()
    assert Completion.from_dict(json.loads(stored)) == answer
    request = Request("m", max_tokens=1).assistant(answer)
    for protocol in PROTOCOLS.values():
        try:
            body = protocol.Encoder().encode(request)
        except Error as error:
            assert error.kind == "unsupported"
        else:
            assert json.loads(bytes(body)).get("model", "m") == "m"


def check_error(status, headers, body):
    error = error_for(status, headers, body)
    assert isinstance(error, Error) and error.status == status
    assert str(error).isprintable()
    assert len((error.server_message or "").encode()) <= 4096
    assert error.retry_after is None or 0 <= error.retry_after < math.inf


def check_endpoint(url, key, headers):
    try:
        endpoint = Endpoint(url, api_key=key, headers=headers, allow_http=True)
    except Error as error:
        assert error.kind == "config"
        return
    url = endpoint.url_for(Request("m"))
    assert url.isascii() and url.isprintable() and " " not in url
    for name, value in endpoint.headers(b"").items():
        assert not set(name + value) & set("\r\n\0")


def check_readers(value):
    """Whatever JSON they are given, the readers give a value that works, or `ValueError`."""
    for read in (Request.from_openai, Request.from_dict, Completion.from_dict):
        try:
            found = read(value)
        except ValueError:
            continue
        assert type(found).from_dict(found.to_dict()) == found
        try:
            Encoder().encode(found if isinstance(found, Request) else Request("m").assistant(found))
        except Error as error:
            assert error.kind in ("config", "unsupported")


def check_request_reader(protocol, value):
    """Whatever JSON it is given, `read_request` gives a request that works, or `Error`."""
    package = PACKAGES[protocol]
    try:
        request = package.read_request(value, **({"model": "m"} if protocol == "gemini" else {}))
    except Error as error:
        assert error.kind == "invalid_request" and str(error).isprintable()
        assert error.param or not isinstance(value, dict)
        return
    assert Request.from_dict(request.to_dict()) == request  # which refuses a path
    package.Writer(request).push(Completed(Completion("stop", [])))
    for other in PROTOCOLS.values():
        try:
            json.loads(bytes(other.Encoder().encode(request)))
        except Error as error:
            assert error.kind == "unsupported"
