"""A marked key is moved through every part of a backend's errors, and must never come out."""

import base64
import json
import string
from urllib.parse import quote

import anyio
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Fallback
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Error, Request

from ..recordings import PROTOCOLS
from ..server.hosting import body_of, url_for
from .effort import examples

KEY = "sk-Zq7Xv2/Kp9Lm+4Tn8Rw3Yb6Hc5Jd1Fg0Qs="
URL = "https://models.test/v1"
HI = Request("m", max_tokens=9).user("Hi")

QUOTATIONS = [
    KEY,
    KEY[:10],
    KEY[-9:],
    KEY[5:21],
    KEY.upper(),
    f"{KEY[:7]}{'*' * 20}{KEY[-4:]}",
    f"{KEY[:6]}...{KEY[-5:]}",
    KEY.replace("/", "\\/"),
    quote(quote(KEY, safe="")),
    "".join(f"\\u{ord(character):04x}" for character in KEY),
    "".join(f"&#{ord(character)};" for character in KEY),
    *(base64.b64encode(f"{user}:{KEY}".encode()).decode() for user in ("a", "ab", "abc")),
]
SURROUNDINGS = ["{}", "Bad key {}.", "{{'authorization': 'Bearer {}'}}", "see /v1?key={}&alt=sse"]
CODES = [None, "insufficient_quota", "rate_limit_exceeded", "context_length_exceeded", "overloaded"]
HOLDERS = {
    "api_key": lambda **more: Client(URL, api_key=KEY, **more),
    "function": lambda **more: Client(URL, api_key=lambda: KEY, **more),
    "key_header": lambda **more: Client(URL, api_key=KEY, key_header="x-pass", **more),
    "header": lambda **more: Client(URL, headers={"x-auth-token": KEY}, **more),
    "any header": lambda **more: Client(URL, headers={"x-custom": f"Token {KEY}"}, **more),
    "cookie": lambda **more: Client(URL, headers={"cookie": f"session={KEY}; a=b"}, **more),
    "query": lambda **more: Client(f"{URL}?key={quote(KEY)}", **more),
    "fallback": lambda **more: Client(
        URL,
        transport=ScriptedTransport(Reply(status=503)),
        layers=[Fallback(Client(URL, api_key=KEY, **more))],
    ),
}


class AlsoForModels(ScriptedTransport):
    """Plays its reply for the list of models too."""

    async def send(self, request):
        url = f"{URL}/chat/completions"
        return await super().send(type(request)("POST", url, request.headers, b"{}", None))


def failing_reply(said, status, code, form):
    error = {"message": said, "code": code, "type": said, "param": said, "details": [{said: said}]}
    value = {"type": "error", "error": error, "request_id": said}
    headers = {"x-request-id": said, "x-echo": said, "content-type": "application/json"}
    if form == "event":
        body, status = f"event: error\ndata: {json.dumps(value)}\n\n", 200
        headers["content-type"] = "text/event-stream"
    else:
        body = said if form == "text" else json.dumps(value)
    return Reply(status=status, body=body.encode(), headers=headers)


def assert_is_clean(text, quotation):
    pieces = {quotation[start : start + 5] for start in range(len(quotation) - 4)}
    assert not [piece for piece in pieces if piece in text], text


@examples(600)
@given(
    holder=st.sampled_from(sorted(HOLDERS)),
    front=st.sampled_from(sorted(PROTOCOLS)),
    back=st.sampled_from(sorted(PROTOCOLS)),
    quotation=st.sampled_from(QUOTATIONS),
    around=st.sampled_from(SURROUNDINGS),
    status=st.sampled_from([200, 302, 400, 401, 402, 403, 404, 429, 500, 503]),
    code=st.sampled_from(CODES),
    form=st.sampled_from(["json", "text", "event"]),
)
def test_no_error_of_a_client_or_a_gateway_holds_the_key(
    holder, front, back, quotation, around, status, code, form
):
    async def main():
        transport = AlsoForModels(failing_reply(around.format(quotation), status, code, form))
        async with HOLDERS[holder](protocol=back, transport=transport) as client:
            actions = [lambda: client.complete(HI), client.list_models]
            for action in actions[: 1 if holder == "fallback" else 2]:
                with pytest.raises(Error) as caught:
                    await action()
                assert_is_clean(f"{caught.value!r} {vars(caught.value)}", quotation)
            async with httpx.AsyncClient(transport=httpx.ASGITransport(Gateway(client))) as http:
                url = url_for("http://gateway.test", front, HI)
                for response in (
                    await http.post(url, json=body_of(front, HI)),
                    await http.get("http://gateway.test/v1/models"),
                ):
                    assert response.status_code not in (401, 403)
                    assert_is_clean(f"{response.headers.raw} {response.text}", quotation)

    anyio.run(main)


def message_after_scrubbing(key, said, **options):
    async def main():
        transport = ScriptedTransport(Reply(said, status=404))
        async with Client(URL, api_key=key, transport=transport, **options) as client:
            with pytest.raises(Error) as caught:
                await client.complete(HI)
        return caught.value.server_message

    return anyio.run(main)


def test_only_the_key_is_removed_from_a_message():
    assert message_after_scrubbing(KEY, f"No credit on {KEY}.") == "No credit on [redacted]."


@pytest.mark.parametrize("key", ["none", "ollama", "x", "sk-no-key-required"])
def test_a_placeholder_key_does_not_garble_a_message(key):
    said = "ollama: max_tokens is required, and none was given"
    assert message_after_scrubbing(key, said) == said


@pytest.mark.parametrize(
    "secret", ["long-secret-value", "t-81c07e", "p@ss!w0rd#1", "ab3/Xy+9Qk2mZ/7w=="]
)
@pytest.mark.parametrize("value", ["{}", "Token {}", '{{"provider":"a","key":"{}"}}'])
def test_a_secret_is_removed_whatever_the_name_of_its_header(secret, value):
    headers = {"X-Custom": value.format(secret)}
    said = message_after_scrubbing(None, f"Who is {secret} here?", headers=headers)
    assert said == "Who is [redacted] here?"


@pytest.mark.parametrize(
    "headers",
    [
        {"anthropic-beta": "context-1m-2025-08-07", "anthropic-version": "2023-06-01"},
        {"x-team": "platform", "x-app": "Our anthropic client"},
        {"x-provider": "anthropic-production"},
        {"x-config": '{"override":{"max_tokens":5}}'},
    ],
)
def test_an_ordinary_header_does_not_garble_a_message(headers):
    said = "anthropic platform 2023-06-01: max_tokens is too high for context-1m-2025-08-07"
    assert message_after_scrubbing(None, said, headers=headers) == said


def test_echoed_guesses_do_not_reveal_the_keys_next_character():
    guesses = " ".join(KEY[1:8] + character for character in string.ascii_letters + "/+")
    assert message_after_scrubbing(KEY, guesses) == guesses
