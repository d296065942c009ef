"""Stored responses and the WebSocket under `svir serve`."""

import os
from contextlib import ExitStack
from itertools import cycle

import psutil
import pytest

from svir_adapters.cli._serving.shared_store import trim
from svir_adapters.testing import MockServer, Reply

from ..cli.teams import team_gateway
from ..server.hosting import HTTP, wait_until
from .callers import ask, assert_is_unknown, last_event, open_socket, sdk_for, use_every_route

KEY = {"authorization": "Bearer key"}
CONFIG = '{}\n[backends.b]\nurl = "{}"\n[models.m]\ntargets = ["b"]\n'


@pytest.fixture
def backend():
    with MockServer(Reply("Noted.")) as backend:
        yield backend


@pytest.mark.skipif(os.name != "posix", reason="it pauses a process")
def test_workers_share_their_responses(tmp_path, backend):
    """One of the two is always paused, so each step is taken by the other than the last."""
    config = CONFIG.format("", backend.url)
    with team_gateway(tmp_path, config, "--workers", "2") as served, ExitStack() as stack:

        def workers():
            children = psutil.Process(served.pid).children()
            return [child for child in children if "spawn_main" in str(child.cmdline())]

        def next_sdk():
            active, paused = next(turns)
            paused.suspend()
            active.resume()
            return stack.enter_context(sdk_for(served.url))

        wait_until(lambda: len(workers()) == 2)
        turns = cycle([pair := workers(), pair[::-1]])
        for worker in pair:
            stack.callback(worker.resume)
        use_every_route(next_sdk, backend)


def test_a_store_outlasts_the_process_and_can_be_turned_off(tmp_path, backend):
    config = CONFIG.format('store = "responses.db"', backend.url)
    with team_gateway(
        tmp_path, config, "--max-body", "2000", "--record", tmp_path / "calls"
    ) as served:
        with open_socket(served.url) as socket:
            id = last_event(socket, "A")["response"]["id"]
            assert last_event(socket, "x" * 2000)["status"] == 413
            assert last_event(socket, model="other")["status"] == 404
        assert [call["status"] for call in served.calls(3)] == [200, 413, 404]
    [recording] = tmp_path.glob(f"calls/*-{served.calls()[0]['id']}")
    for name in "caller-response.responses.sse", "backend-1-response.chat.sse":
        assert "Noted." in (recording / name).read_text()
    with team_gateway(tmp_path, config) as served, sdk_for(served.url) as sdk:
        assert sdk.responses.retrieve(id).output_text == "Noted."
    config = CONFIG.format("store = false", backend.url)
    with team_gateway(tmp_path, config) as served, sdk_for(served.url) as sdk:
        assert_is_unknown(sdk, ask(sdk).id)


def test_the_workers_file_is_taken_back_from_the_caller_who_has_most(serve, tmp_path):
    path = str(tmp_path / "responses.db")
    served = serve("chat", Reply("Noted."), store=path, authenticate=lambda key: {})
    modest = served.sdk.with_options(api_key="modest")
    kept, large = ask(modest), [ask(served.sdk, "x" * 100_000) for _ in range(12)]
    trim(path, 500_000)
    ask(modest, previous_response_id=kept.id)
    left = [HTTP.get(f"{served.url}/v1/responses/{r.id}", headers=KEY).is_success for r in large]
    assert 0 < sum(left) <= 5
