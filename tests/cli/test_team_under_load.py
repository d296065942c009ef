"""Two workers and three backends under load, while a backend dies and the gateway restarts."""

import asyncio
import json
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import aiohttp
import pytest

from ..server.hosting import wait_until
from .teams import ADA, key_table, scrape, team_gateway, total

CALLS, CALLERS = 2000, 16

# It repeats the prompt, and notes each prompt in a file that outlives it.
BACKEND = """
import asyncio, json, os, sys
from aiohttp import web

async def answer(request):
    prompt = (await request.json())["messages"][0]["content"]
    os.write(1, f"{prompt} ".encode())
    await asyncio.sleep(0.05)
    choice = {"index": 0, "delta": {"content": prompt}, "finish_reason": "stop"}
    chunk = {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    text = f"data: {json.dumps(chunk)}\\n\\ndata: [DONE]\\n\\n"
    return web.Response(text=text, content_type="text/event-stream")

app = web.Application()
app.router.add_post("/v1/chat/completions", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Callers:
    """They send a call again if it was refused, as an SDK would, and give up on no other."""

    def __init__(self, url):
        self.url = url
        self.answered = 0
        self.seen = {}  # the status and the backend, by the id of the call
        self.refused = []  # the prompts of the attempts that got no answer

    async def run(self, numbers):
        async def caller():
            for number in numbers:
                for attempt in range(1000):
                    if await self.call(session, number, f"call-{number}-{attempt}."):
                        break
                    await asyncio.sleep(0.1)

        async with aiohttp.ClientSession(headers={"authorization": f"Bearer {ADA}"}) as session:
            await asyncio.gather(*(caller() for _ in range(CALLERS)))

    async def call(self, session, number, prompt):
        messages = [{"role": "user", "content": prompt}]
        body = {"model": "abc"[number % 3], "messages": messages, "stream": number % 2 == 0}
        try:
            response = await session.post(f"{self.url}/v1/chat/completions", json=body)
        except aiohttp.ClientConnectionError:
            self.refused.append(prompt)
            return False
        text, headers = await response.text(), response.headers
        self.seen[headers["x-svir-call-id"]] = response.status, headers.get("x-svir-backend")
        if response.status == 503 and "shutting down" in text:
            self.refused.append(prompt)
            return False
        assert response.status == 200 and prompt in text and '"stop"' in text, text
        self.answered += 1
        return True

    def run_with(self, numbers, *steps):
        """Each step is a number of answered calls, and what happens when that is reached."""

        async def main():
            running = asyncio.create_task(self.run(iter(numbers)))
            for count, step in steps:
                while self.answered < count and not running.done():
                    await asyncio.sleep(0.01)
                await asyncio.to_thread(step)
            await running

        asyncio.run(main())


def check_the_metrics_against_the_log(gateway):
    samples, calls = scrape(gateway.url), gateway.calls()
    assert total(samples, "svir_calls_total") == len(calls)
    for backend, count in Counter(call["backend"] for call in calls).items():
        assert total(samples, "svir_calls_total", backend=backend, status="200") == count
        assert total(samples, "svir_tokens_total", backend=backend, type="output") == 3 * count
    failures = sum(len(call["failures"]) for call in calls)
    assert total(samples, "svir_backend_failures_total") == failures


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_accepted_call_is_lost_when_a_backend_dies_and_the_gateway_restarts(tmp_path):
    ports = {name: free_port() for name in "abc"}
    config = key_table("ada", ADA)
    for name, order in zip("abc", ["abc", "bca", "cab"], strict=True):
        config += f'[backends.{name}]\nurl = "http://127.0.0.1:{ports[name]}"\n'
        config += f"[models.{name}]\ntargets = {json.dumps([*order])}\n"
    options = "--workers", "2", "--port", str(free_port())
    backends, gateways = {}, []

    def start_backend(name):
        with open(tmp_path / "received", "a") as file:
            command = [sys.executable, "-c", BACKEND, str(ports[name])]
            backends[name] = stack.enter_context(subprocess.Popen(command, stdout=file))
        stack.callback(backends[name].kill)
        wait_until(lambda: is_listening(ports[name]))

    def start_gateway():
        gateways.append(stack.enter_context(team_gateway(tmp_path, config, *options)))

    def restart_gateway():
        gateways[0].terminate()
        assert gateways[0].wait(60) == 0
        start_gateway()

    def wait_for_the_log():
        wait_until(lambda: sum(len(each.calls()) for each in gateways) >= len(callers.seen))

    with ExitStack() as stack:
        for name in "abc":
            start_backend(name)
        start_gateway()
        callers = Callers(gateways[0].url)
        callers.run_with(range(1000), (300, backends["a"].kill))
        wait_for_the_log()
        check_the_metrics_against_the_log(gateways[0])
        start_backend("a")
        callers.run_with(range(1000, CALLS), (1300, restart_gateway))
        wait_for_the_log()
        check_the_metrics_against_the_log(gateways[1])

    calls = [call for gateway in gateways for call in gateway.calls()]
    failed_over = sum(bool(call["failures"]) for call in calls)
    print(f"{len(callers.refused)} attempts refused, {failed_over} calls met the dead backend")
    print(Counter(callers.seen.values()))
    assert callers.answered == CALLS
    assert not set(callers.refused) & set((tmp_path / "received").read_text().split())
    assert {call["id"]: (call["status"], call["backend"]) for call in calls} == callers.seen
    # Over 200 calls are meant for the dead backend. Each caller may meet it before it is known to
    # be down, which each worker finds out for itself.
    assert 0 < failed_over <= 2 * CALLERS + 4
    assert any(call["backend"] == "a" for call in gateways[1].calls())
