"""`svir serve`, in processes of its own."""

import asyncio
import json
import re
import signal
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from svir_adapters import SyncClient
from svir_adapters.cli import main
from svir_adapters.testing import MockServer, Reply
from svir_core import Error, Request, ToolCall

from ..server.hosting import HTTP, PACKAGES, body_of, svir_serve
from ..server.sdks import conversation
from ..sockets import LAST_CHUNK, STREAM_HEAD, eventually, framed
from ..wire import chat, drive, sse, text

HI = Request("m", max_tokens=9).user("Hi")


def test_serve_applies_its_options_and_logs_requests():
    options = "--protocol", "messages", "--model", "real", "--max-tokens", "77"
    keys = "--api-key-env", "OWN", "--client-key-env", "THEIRS"
    env = {"OWN": "own-key", "THEIRS": "their-key"}
    with (
        MockServer(Reply("Private.")) as server,
        svir_serve("--url", server.url, *options, *keys, env=env) as process,
    ):
        for key in "", "their-ke", "é":
            wrong = HTTP.get(
                f"{process.url}/v1/models?q=hidden", headers={"x-api-key": key.encode()}
            )
            assert wrong.status_code == 401
        with conversation("chat", process.url, key="their-key") as talk:
            assert talk.ask(stream=True) == ("Private.", [])
        process.terminate()
        log = process.stderr.read()
    [received] = server.requests
    assert (received.json()["model"], received.json()["max_tokens"]) == ("real", 77)
    assert received.headers["x-api-key"] == "own-key"
    assert f"OPENAI_BASE_URL={process.url}/v1 OPENAI_API_KEY=$THEIRS" in log
    assert "it gets real." in log
    assert len(re.findall(" 401 authentication ", log)) == 3 and "chat stream 200 stop" in log
    assert not re.search("-key|Private|hidden|Traceback|Unclosed", log)


@pytest.mark.parametrize(
    "arguments", [["--host", "0.0.0.0"], ["--client-key-env", "SVIR_NOT_SET"], ["--port", "70000"]]
)
def test_wrong_usage_of_serve_exits_with_status_2(capsys, arguments):
    assert main(["serve", "--url", "http://127.0.0.1:1", *arguments]) == 2
    assert re.search("--client-key-env|--port", capsys.readouterr().err)


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_at_a_signal_a_call_finishes_or_ends_with_an_error(stop):
    replies = Reply("One two", stall_after=2), Reply("One two", pace=0.15)
    with (
        MockServer(*replies) as server,
        svir_serve("--url", server.url, "--grace", "3") as process,
        SyncClient.anthropic(process.url) as client,
        client.stream(HI) as stalled,
        client.stream(HI) as quick,
    ):
        process.send_signal(stop)
        assert quick.completion().text == "One two"
        with pytest.raises(Error) as caught:
            stalled.completion()
        error = caught.value
        assert (error.partial.text, error.server_message) == ("One", "the gateway is shutting down")
        assert process.wait(20) == (0 if stop == signal.SIGTERM else 130)
        assert not re.search("Traceback|Unclosed", process.stderr.read())


def test_two_workers_serve_one_signed_tool_loop():
    first = Reply(reasoning="Let me see.", calls=[ToolCall("c", "weather", "{}")])
    with MockServer(first, Reply("Done.")) as server:
        options = "--url", server.url, "--protocol", "messages"
        with svir_serve(*options) as one, conversation("chat", one.url) as talk:
            talk.ask(stream=True)
            talk.give_results("Sunny")
        with svir_serve(*options) as other, conversation("chat", other.url) as again:
            again.history = talk.history
            assert again.ask(stream=False) == ("Done.", [])
    thought = server.requests[1].json()["messages"][1]["content"][0]
    assert thought == {"type": "thinking", "thinking": "Let me see.", "signature": "mock"}


class Crowd:
    """A back end that holds each answer until all have begun, and repeats its caller's number."""

    def __init__(self, size):
        self.size, self.open, self.begun = size, 0, 0
        self.all_begun = asyncio.Event()

    async def answer(self, reader, writer):
        self.open += 1
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
            number = int(json.loads(body)["messages"][0]["content"])
            event = framed(sse(text(f"<{number}>")))
            writer.write(STREAM_HEAD.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n") + event)
            self.begun += 1
            if self.begun == self.size:
                self.all_begun.set()
            await self.all_begun.wait()
            if number % 10:  # the others' callers leave, and only the gateway can end them
                for _ in range(19):
                    writer.write(event)
                    await asyncio.sleep(0.01)
                writer.write(framed(chat()) + LAST_CHUNK)
            await reader.read()
        writer.close()
        self.open -= 1


async def call(session, url, number, door):
    body = body_of("messages", Request("m", max_tokens=9).user(str(number)))
    async with door:
        response = await session.post(f"{url}/v1/messages", json=body)
    async with response:
        if number % 10 == 0:
            await response.content.readline()
            return
        pieces = []
        async for piece in response.content.iter_chunked(256 if number % 10 == 1 else 1 << 16):
            pieces.append(piece)
            await asyncio.sleep(0.03 if number % 10 == 1 else 0)
    assert response.status == 200, pieces
    outcome = drive(PACKAGES["messages"].Decoder("strict"), pieces)
    assert outcome.completion, outcome.error
    assert outcome.completion.text == f"<{number}>" * 20


def resident_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024


@pytest.mark.parametrize("size", [50, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_serve_handles_many_callers_while_some_leave_or_are_slow(size):
    async def main():
        crowd, memory = Crowd(size), []
        # To begin all at once could take a busy machine longer than the time to connect.
        door = asyncio.Semaphore(50)
        async with await asyncio.start_server(crowd.answer, "127.0.0.1", backlog=size) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            with svir_serve("--url", url) as process:
                log = asyncio.create_task(asyncio.to_thread(process.stderr.read))
                for _ in range(5 if size > 50 else 2):
                    crowd.begun, crowd.all_begun = 0, asyncio.Event()
                    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as s:
                        await asyncio.gather(*(call(s, process.url, n, door) for n in range(size)))
                    await eventually(lambda: not crowd.open)
                    memory.append(resident_mib(process))
                process.terminate()
                assert "Traceback" not in await log
        return memory

    memory = asyncio.run(main())
    assert memory[-1] < memory[len(memory) // 2 - 1] * 1.15, memory


def test_serve_without_a_key_answers_only_to_a_loopback_host_and_limits_bodies():
    with MockServer() as server, svir_serve("--url", server.url, "--max-body", "1KiB") as process:

        def status(host, padding=0):
            url, body = f"{process.url}/v1/chat/completions", json.dumps(body_of("chat", HI))
            return HTTP.post(url, content=body + " " * padding, headers={"host": host}).status_code

        for host in "localhost", "LocalHost:8000", "127.0.0.1:1", "[::1]", "[::1]:8000":
            assert status(host) == 200
        for host in "page.test", "localhost.page.test:8000", "127.0.0.1.page.test", "":
            assert status(host) == 403
        assert status("localhost", padding=1024) == 413
