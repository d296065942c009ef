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
        return refusal(400, "this relay only streams; set stream to true")
    try:
        return Relay(Request.from_openai(body).replace(include_usage=True))
    except ValueError as error:
        return refusal(400, str(error))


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
                status = error.status if (error.status or 0) >= 400 else 502
                response = refusal(status, error.server_message or str(error), error.retry_after)
                await response(scope, receive, send)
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


def refusal(status, message, retry_after=None):
    headers = {} if retry_after is None else {"retry-after-ms": f"{retry_after * 1000:.0f}"}
    return JSONResponse({"error": {"message": message}}, status, headers)
