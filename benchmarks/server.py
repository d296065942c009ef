"""The server of the benchmarks, in a process of its own. One event is one HTTP chunk.

A path starts with /EVENTS/PAUSE/: so many events of a recording, with so many seconds between.
With 0 events it is a short recording, whole.
"""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.recordings import BY_NAME

EVENTS, SHORT = (
    [event for event in re.split(rb"(?<=\n\n)", BY_NAME[name].body) if event]
    for name in ("llama-chat-long", "llama-chat-text")
)
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


async def serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"POST"):  # litellm asks for the models
                break
            left = int(re.search(rb"content-length: (\d+)", head.lower())[1])
            while left:
                left -= len(await reader.readexactly(min(left, 1 << 16)))
            count, pause = head.split(b"/")[1:3]
            events = EVENTS[: int(count) - 3] + EVENTS[-3:] if int(count) else SHORT
            chunks = [b"%x\r\n%s\r\n" % (len(event), event) for event in events]
            chunks[-1] += b"0\r\n\r\n"
            writer.write(HEAD)
            for data in chunks if float(pause) else [b"".join(chunks)]:
                await asyncio.sleep(float(pause))
                writer.write(data)
                await writer.drain()
    writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark ends


@contextmanager
def running():
    """Yield a function that gives the base URL for a number of events and a pause."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        port = int(process.stdout.readline())
        yield lambda events, pause: f"http://127.0.0.1:{port}/{events}/{pause}/v1"


if __name__ == "__main__":
    asyncio.run(main())
