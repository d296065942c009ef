"""Each line of the page on providers makes a client. Nothing is contacted."""

import re

import pytest
from google.auth.credentials import Credentials

from svir_adapters import Client, SyncClient
from svir_adapters.testing import ScriptedTransport
from svir_core import Request, anthropic_messages

from .pages import EXAMPLE, PAGES

PAGE = PAGES["providers.md"]
LINES = dict(re.findall(r"^\| ([^|]+) \| `(Client.*?)` \|", PAGE, re.MULTILINE))
REQUEST = Request("m", max_tokens=9).user("Hi")
CHAT, BEARER = "/v1/chat/completions", "authorization"
GEMINI = "/models/m:streamGenerateContent?alt=sse"
# How each URL must end, and the header of its key.
EXPECTED = {
    "OpenAI": ("//api.openai.com/v1/responses", BEARER),
    "Azure": (f".com/openai{CHAT}", "api-key"),
    "Anthropic": ("//api.anthropic.com/v1/messages", "x-api-key"),
    "Gemini": (f"//generativelanguage.googleapis.com/v1beta{GEMINI}", "x-goog-api-key"),
    "Gemini on Vertex": (f"/LOCATION/publishers/google{GEMINI}", BEARER),
    "Vertex with a key": (f".com/v1beta1/publishers/google{GEMINI}", "x-goog-api-key"),
    "Claude on Vertex": ("/LOCATION/publishers/anthropic/models/m:streamRawPredict", BEARER),
    "Bedrock, Claude": (".aws/anthropic/v1/messages", "x-api-key"),
    "Bedrock, others": (".aws/v1/responses", BEARER),
    "OpenRouter": (f".ai/api{CHAT}", BEARER),
    "DeepSeek": (f".com{CHAT}", BEARER),
    "Groq": (f".com/openai{CHAT}", BEARER),
    "Mistral": (f".ai{CHAT}", BEARER),
    "xAI": (f".ai{CHAT}", BEARER),
    "vLLM": (f":8000{CHAT}", None),
    "llama.cpp": (f":8080{CHAT}", None),
    "Ollama": ("//localhost:11434/api/chat", None),
    "LM Studio": (":1234/v1/responses", None),
}


@pytest.mark.parametrize("service", {**LINES, **EXPECTED})
def test_each_documented_provider_setup_gives_its_url_and_key_header(service, monkeypatch):
    for variable in re.findall(r"\w+_API_KEY", LINES[service]):
        monkeypatch.setenv(variable, "sesame")
    names = {"Client": Client, "anthropic_messages": anthropic_messages, "token": "sesame"}
    endpoint = eval(LINES[service], names).endpoint
    ending, header = EXPECTED[service]
    assert endpoint.url_for(REQUEST).endswith(ending)
    keys = [name for name, value in endpoint.headers(b"").items() if "sesame" in value]
    assert keys == ([header] if header else [])


class Counting(Credentials):
    refreshes = 0

    def refresh(self, request):
        self.refreshes += 1
        self.token = f"t{self.refreshes}"


def test_a_token_is_refreshed_only_when_it_is_no_longer_valid():
    exec(EXAMPLE.search(PAGE)[1], names := {})
    credentials, transport = Counting(), ScriptedTransport()
    url = "https://models.test/v1/projects/p/locations/l/publishers/google"
    with SyncClient.gemini(url, api_key=names["token_of"](credentials), transport=transport) as c:
        c.complete(REQUEST)
        c.complete(REQUEST)
        credentials.token = None
        c.complete(REQUEST)
    sent = [request.headers["authorization"] for request in transport.requests]
    assert sent == ["Bearer t1", "Bearer t1", "Bearer t2"]
