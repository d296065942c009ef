"""The official SDKs, through `svir serve`, on real llama.cpp and Ollama: `nox -s live`."""

import os

import pytest

from ..server.hosting import svir_serve
from ..server.sdks import ERRORS, SDKS, conversation

pytestmark = pytest.mark.live

BACK_ENDS = [(s, p) for s in ("llama", "ollama") for p in ("chat", "messages", "responses")]
BACK_ENDS.append(("ollama", "ollama"))


@pytest.fixture(scope="module", params=BACK_ENDS, ids="-".join)
def url(request):
    server, protocol = request.param
    options = "--protocol", protocol, "--model", os.environ["SVIR_MODEL"]
    with svir_serve("--url", os.environ[f"SVIR_{server.upper()}_URL"], *options) as process:
        yield process.url


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("sdk", SDKS)
def test_each_sdk_gets_a_real_answer_through_the_gateway(url, sdk, stream):
    prompt = "Name the capital of France."  # the small model is brief only when asked so
    with conversation(sdk, url, prompt=prompt, with_tool=False) as talk:
        text, calls = talk.ask(stream)
    assert "Paris" in text and not calls


@pytest.mark.parametrize("sdk", SDKS)
def test_each_sdk_lists_the_real_models_through_the_gateway(url, sdk):
    with conversation(sdk, url) as talk:
        assert os.environ["SVIR_MODEL"] in [id.removesuffix(":latest") for id in talk.models()]


@pytest.mark.parametrize("url", [*BACK_ENDS[:3], BACK_ENDS[-1]], ids="-".join, indirect=True)
@pytest.mark.parametrize("sdk", SDKS)
def test_each_sdk_sees_a_real_context_overflow_through_the_gateway(url, sdk):
    with (
        conversation(sdk, url, prompt="word " * 2000) as talk,
        pytest.raises(ERRORS, match="prompt is too long"),
    ):
        talk.ask(stream=True)
