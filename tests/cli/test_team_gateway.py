"""`svir serve --config` in processes of its own: the log, metrics, recordings and workers."""

import json
import signal
import stat
import time
from contextlib import suppress

import psutil
import pytest

from svir_adapters import SyncClient
from svir_adapters.testing import MockServer, Reply
from svir_core import Error, Request, Usage

from ..server.hosting import HTTP, wait_until
from .teams import ADA, BOB, ask, key_table, scrape, team_gateway, total

BACKEND_KEY = "sk-backend-4f9a1c77e2d0b3"
TENANT = "t-81c07e55aa19"
ENV = {"BACKEND_KEY": BACKEND_KEY, "TENANT": TENANT}
KEYS = key_table("ada", ADA) + key_table("bob", BOB, 'models = ["*small*"]')


def config(first, second, top=""):
    return f"""
        {top}
        [backends.first]
        url = "{first.url}"
        api_key_env = "BACKEND_KEY"
        [backends.second]
        url = "{second.url}"
        protocol = "messages"
        headers = {{ x-team = "search", x-tenant = "${{TENANT}}" }}
        extra = {{ top_k = 20 }}
        concurrency = 4
        [models.big]
        targets = ["first/large", "second/spare"]
        retries = 0
        [models."*small*"]
        targets = ["second"]
        {KEYS}
    """


def test_the_log_and_the_metrics_say_what_happened_and_have_no_callers_text(tmp_path):
    hostile = 'small private"}\nsvir_calls_total{key="x"} 9\n'
    with (
        MockServer(Reply("private", status=503)) as first,
        MockServer(Reply("private", usage=Usage(7, 3))) as second,
        team_gateway(tmp_path, config(first, second, 'cache = "c.db"'), env=ENV) as gateway,
    ):
        responses = [
            ask(gateway.url, "big", text="private", stream=True, seed=1, private=1),
            ask(gateway.url, hostile, BOB),
            ask(gateway.url, hostile, BOB),
            ask(gateway.url, "big", BOB),
            ask(gateway.url, "private"),
            ask(gateway.url, "big", "private"),
        ]
        by_id = {call["id"]: call for call in gateway.calls(6)}
        samples = scrape(gateway.url)
        assert HTTP.get(f"{gateway.url}/metrics").status_code == 401
        assert HTTP.get(f"{gateway.url}/health").status_code == 200
    calls = [by_id[response.headers["x-svir-call-id"]] for response in responses]
    fields = "key", "model", "backend", "status", "outcome", "output_tokens", "cache_hit"
    assert [tuple(map(call.get, fields)) for call in calls] == [
        ("ada", "big", "second", 200, "stop", 3, False),
        ("bob", "*small*", "second", 200, "stop", 3, False),
        ("bob", "*small*", "second", 200, "stop", 3, True),
        ("bob", "big", None, 403, "invalid_request", None, False),
        ("ada", None, None, 404, "invalid_request", None, False),
        (None, None, None, 401, "authentication", None, False),
    ]
    assert calls[0]["failures"] == [{"backend": "first", "kind": "unavailable"}]
    assert calls[0]["adjustments"] == ["other", "seed"]
    assert all(0 < call["first_token"] <= call["seconds"] for call in calls[:2])
    assert total(samples, "svir_calls_total") == 6
    assert total(samples, "svir_calls_total", key="bob", model="*small*", backend="second") == 2
    assert total(samples, "svir_tokens_total", key="bob", type="input") == 7
    assert total(samples, "svir_backend_failures_total", backend="first") == 1
    for secret in "private", ADA, BOB, BACKEND_KEY:
        assert secret not in str(samples) + "".join(gateway.lines)
    # It is beside the file, and not in the working directory.
    assert stat.S_IMODE((tmp_path / "c.db").stat().st_mode) == 0o600
    assert second.requests[0].headers["x-team"] == "search"
    assert second.requests[0].json()["max_tokens"] == 32_000
    assert second.requests[0].json()["top_k"] == 20


def test_a_recording_has_both_sides_without_keys_and_decode_reads_it(tmp_path, svir):
    folder, long_text = tmp_path / "calls", f"Wait...what is {ADA}?" + " and so on" * 200_000
    with (
        MockServer(Reply(f"Wrong key {BACKEND_KEY[:17]}", status=401)) as first,
        MockServer(Reply("Well...hello there.")) as second,
        team_gateway(tmp_path, config(first, second), "--record", folder, env=ENV) as gateway,
    ):
        call_id = ask(gateway.url, "big", text=long_text).headers["x-svir-call-id"]
        assert ask(gateway.url, "big", "not admitted").status_code == 401
    [call] = folder.iterdir()
    assert call.name.endswith(call_id)
    files = {path.name: path.read_text() for path in call.iterdir()}
    for secret in ADA, BACKEND_KEY[3:17], TENANT:
        assert secret not in str(files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, call)} == {0o700}
    assert {stat.S_IMODE(path.stat().st_mode) for path in call.iterdir()} == {0o600}
    assert json.loads(files["caller-request.json"])["model"] == "big"
    sent = second.requests[0].body.decode()
    assert files["backend-2-request.json"] == sent.replace(ADA, "[redacted]")
    assert "\n401\n" in files["backend-1-headers.txt"]
    for name in "backend-2-response.messages.sse", "caller-response.chat.json":
        assert svir("decode", call / name)[1].startswith("Well...hello there.\n")


@pytest.mark.parametrize("workers", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_at_sigterm_calls_finish_while_new_ones_and_health_get_503(tmp_path, workers):
    with (
        MockServer(Reply("word " * 20, pace=0.1)) as server,
        team_gateway(tmp_path, config(server, server), "--workers", workers, env=ENV) as gateway,
        SyncClient.openai(gateway.url, api_key=ADA) as client,
        client.stream(Request("big").user("Hi")) as stream,
    ):
        gateway.terminate()
        wait_until(lambda: workers == "2" or HTTP.get(f"{gateway.url}/health").status_code == 503)
        if workers == "1":  # of several, one that is closing just now may drop a new connection
            refused = ask(gateway.url, "big")
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert stream.completion().text == "word " * 20
        assert gateway.wait(20) == 0


def test_dead_workers_are_replaced_and_their_counts_are_kept(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    env = ENV | {"TMPDIR": str(temporary)}
    with (
        MockServer() as server,
        team_gateway(tmp_path, config(server, server), "--workers", "2", env=env) as gateway,
    ):
        assert [ask(gateway.url, "big").status_code for _ in range(5)] == [200] * 5
        gateway.calls(5)
        children = psutil.Process(gateway.pid).children()
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        assert len(workers) == 2
        for worker in workers:
            worker.kill()
        psutil.wait_procs(workers, 20)
        assert ask(gateway.url, "big").status_code == 200
        gateway.calls(6)
        assert total(scrape(gateway.url), "svir_calls_total", status="200") == 6
    assert "is replaced" in "".join(gateway.lines) and not any(temporary.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGINT, signal.SIGINT]])
def test_no_worker_outlives_its_supervisor(tmp_path, signals):
    grace = "1" if signals == [signal.SIGKILL] else "600"
    options, env = ("--workers", "2", "--grace", grace), ENV | {"TMPDIR": str(tmp_path)}
    with (
        MockServer(Reply("One two", stall_after=2)) as server,
        team_gateway(tmp_path, config(server, server), *options, env=env) as gateway,
        SyncClient.openai(gateway.url, api_key=ADA) as client,
        client.stream(Request("big").user("Hi")) as stream,
    ):
        children = psutil.Process(gateway.pid).children()
        for number in signals:
            gateway.send_signal(number)
            time.sleep(0.5)  # or two signals could be delivered as one
        with pytest.raises(Error):
            stream.completion()
        wait_until(lambda: not any(map(is_running, children)))
    assert "Traceback" not in "".join(gateway.lines)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_value_from_the_environment_that_a_backend_quotes_does_not_reach_the_caller(tmp_path):
    with (
        MockServer(Reply(f"There is no tenant {TENANT} here.", status=400)) as backend,
        team_gateway(tmp_path, config(backend, backend), env=ENV) as gateway,
    ):
        response = ask(gateway.url, "small")
    assert response.status_code == 400
    assert "There is no tenant [redacted] here." in response.text
