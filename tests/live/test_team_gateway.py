"""A config file with two backends, two models and two keys, on real llama.cpp and Ollama."""

import os

import pytest

from svir_adapters.cli import main

from ..cli.teams import ask, scrape, team_gateway, total

pytestmark = pytest.mark.live


def test_one_file_serves_llama_cpp_and_ollama(tmp_path, capsys):
    def new_key(name):
        main(["key", name])
        return capsys.readouterr().out.split("\n", 1)

    (ada, adas_table), (bob, bobs_table) = new_key("ada"), new_key("bob")
    model = os.environ["SVIR_MODEL"]
    config = f"""
        [backends.llama]
        url = "{os.environ["SVIR_LLAMA_URL"]}"

        [backends.ollama]
        protocol = "ollama"
        url = "{os.environ["SVIR_OLLAMA_URL"].removesuffix("/v1")}"
        num_ctx = 1024

        [models.big]
        targets = ["llama/{model}", "ollama/{model}"]
        max_tokens = 30

        [models.small]
        targets = ["ollama/{model}"]
        max_tokens = 30
        {adas_table}{bobs_table}
        models = ["small"]
    """
    question = {"text": "Name the capital of France.", "temperature": 0}
    with team_gateway(tmp_path, config, "--workers", "2") as gateway:
        for name, key, backend in ("big", ada, "llama"), ("small", bob, "ollama"):
            response = ask(gateway.url, name, key, **question)
            assert "Paris" in response.json()["choices"][0]["message"]["content"]
            assert response.headers["x-svir-backend"] == backend
        assert ask(gateway.url, "big", bob).status_code == 403
        gateway.calls(3)
        samples = scrape(gateway.url, ada)
    assert total(samples, "svir_tokens_total", key="ada", backend="llama", type="output") > 0
    assert total(samples, "svir_tokens_total", key="bob", backend="ollama", type="output") > 0
