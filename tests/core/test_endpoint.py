import subprocess
import sys

import pytest

from svir_core import Encoder, Endpoint, Error, Request, anthropic_messages

BODY = Encoder().encode(Request("m"))


@pytest.mark.parametrize(
    ("base", "url"),
    [
        ("http://h", "http://h/v1/chat/completions"),
        ("http://h:80/v1//", "http://h:80/v1/chat/completions"),
        (" HTTPS://H/openai/ ", "https://h/openai/v1/chat/completions"),
        ("https://h/v1beta/openai", "https://h/v1beta/openai/chat/completions"),
        ("https://h/api/paas/v4", "https://h/api/paas/v4/chat/completions"),
        ("https://h/v2ray", "https://h/v2ray/v1/chat/completions"),
        ("https://h/deployments/d?v=1#x", "https://h/deployments/d/chat/completions?v=1"),
        ("https://h/chat/completions", "https://h/chat/completions"),
        ("http://[::1]:8/a b", "http://[::1]:8/a%20b/v1/chat/completions"),
        ("http://bücher.example", "http://xn--bcher-kva.example/v1/chat/completions"),
    ],
)
def test_the_request_url_is_derived_from_the_base_url(base, url):
    assert Endpoint(base).url_for(Request("m")) == url


def test_the_models_url_keeps_the_query_and_adds_the_page_cursor():
    endpoint = Endpoint("https://h/v1/messages?k=hidden", protocol=anthropic_messages.PROTOCOL)
    assert endpoint.models_url("a b") == "https://h/v1/models?k=hidden&after_id=a+b"
    assert "hidden" not in repr(endpoint)


def test_endpoint_and_request_headers_are_merged():
    common = {
        "content-type": "application/json",
        "accept": "text/event-stream",
        "content-length": str(len(BODY)),
    }
    assert Endpoint("https://h").headers(BODY) == common
    endpoint = Endpoint("https://h", api_key=" k\n", headers={"Accept": "a", "X": "1"})
    mine = {"authorization": "Bearer k", "accept": "a", "x": "2"}
    assert endpoint.headers(BODY, {"x": "2"}) == common | mine
    endpoint = Endpoint("https://h", api_key="k", protocol=anthropic_messages.PROTOCOL)
    assert endpoint.headers(BODY) == common | {"x-api-key": "k", "anthropic-version": "2023-06-01"}


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("localhost:8080", {}),
        ("ftp://h", {}),
        ("https://", {}),
        ("https://h:port", {}),
        ("https://h/\nx", {}),
        ("https://me:hidden@h", {}),
        ("https://h", {"api_key": "hidden\nx"}),
        ("https://h", {"api_key": "hidden…"}),
        ("https://h", {"api_key": " "}),
        ("https://h", {"headers": {"a": "hidden\r"}}),
        ("https://h", {"headers": {"a\n": "hidden"}}),
        ("https://h", {"headers": {"Content-Length": "1"}}),
        ("http://h", {"api_key": "hidden"}),
        ("http://127.0.0.1.example", {"headers": {"Api-Key": "hidden"}}),
    ],
)
def test_a_bad_endpoint_raises_a_config_error_without_secrets(url, options):
    with pytest.raises(Error) as caught:
        Endpoint(url, **options)
    assert caught.value.kind == "config"
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.9", "[::1]", "[::ffff:127.0.0.1]", "h"])
def test_an_api_key_over_plain_http_is_guarded(host):
    endpoint = Endpoint(f"http://{host}", api_key="k", allow_http=host == "h")
    assert endpoint.headers(None)["authorization"] == "Bearer k"


def test_the_core_loads_no_io():
    script = (
        "import sys; sys.modules.pop('threading', None); before = set(sys.modules)\n"
        "import svir_core, svir_core.anthropic_messages, svir_core.openai_responses\n"
        "print(*{'socket', 'ssl', 'asyncio', 'threading'} & (set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


@pytest.mark.parametrize(
    "name",
    [
        "x-goog-api-key",
        "Ocp-Apim-Subscription-Key",
        "apikey",
        "x-amz-security-token",
        "cf-aig-authorization",
        "helicone-auth",
        "x-client-secret",
        "x-cache-api-key",
        "x-routing-secret",
    ],
)
def test_a_key_under_any_name_is_guarded(name):
    with pytest.raises(Error, match="unencrypted"):
        Endpoint("http://h", headers={name: "hidden"})
    with pytest.raises(Error, match="unencrypted"):
        Endpoint("http://h").headers(BODY, {name: "hidden"})
    with pytest.raises(Error, match="unencrypted"):
        Endpoint(f"http://h/v1?{name}=hidden")


@pytest.mark.parametrize(
    "name", ["idempotency-key", "x-max-tokens", "x-author", "x-cache-key", "x-routing-hint-token"]
)
def test_other_headers_may_go_over_plain_http(name):
    assert Endpoint("http://h", headers={name: "1"}).headers(BODY)[name] == "1"
