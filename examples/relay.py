"""A relay for Chat Completions. It passes the bytes on, counts tokens, and stops with its client.

Run it with: SVIR_URL=http://localhost:8080/v1 uvicorn relay:app
"""

import os
from collections import Counter
from contextlib import asynccontextmanager
from typing import Any

import anyio
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse, StreamingResponse

from svir_adapters import Client
from svir_core import Completed, Decoder, Error, Request

tokens = Counter()


@asynccontextmanager
async def lifespan(app):
    async with Client.openai(os.environ["SVIR_URL"]) as app.state.client:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/chat/completions")
async def completions(body: dict[str, Any]):
    if body.get("stream") is not True:
        return refusal("this relay only streams; set stream to true")
    try:
        return Relay(Request.from_openai(body).replace(include_usage=True))
    except ValueError as error:
        return refusal(str(error))


@app.get("/tokens")
async def count():
    return tokens


class Relay(Response):
    """Watches its client all the while: a plain response may notice only at its next write."""

    def __init__(self, request):
        super().__init__()
        self.request = request

    async def __call__(self, scope, receive, send):
        async def watch():
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                upstream = await app.state.client.send(self.request)
            except Error as error:
                await passed_on(error)(scope, receive, send)
            else:
                # An Error from here on breaks the connection, so that the client sees the cut.
                async with upstream:
                    response = StreamingResponse(counted(upstream), media_type="text/event-stream")
                    await response.stream_response(send)
            tasks.cancel_scope.cancel()


async def counted(upstream):
    decoder = Decoder()
    async for data in upstream:
        add_usage(decoder.push(data))
        yield data
    add_usage(decoder.finish())


def add_usage(events):
    for event in events:
        if isinstance(event, Completed) and (usage := event.completion.usage):
            tokens.update(input=usage.input, output=usage.output)


def refusal(message):
    return JSONResponse({"error": {"message": message}}, 400)


def passed_on(error):
    """The code tells a used-up quota from a rate limit, which share the status 429."""
    body = {"message": error.server_message or str(error), "code": error.kind, "param": error.param}
    wait = error.retry_after
    headers = {} if wait is None else {"retry-after-ms": f"{wait * 1000:.0f}"}
    status = error.status if (error.status or 0) >= 400 else 502
    return JSONResponse({"error": body}, status, headers)
