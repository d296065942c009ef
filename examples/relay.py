"""The gateway inside a FastAPI app, which counts the tokens that pass through it.

Run it with:

    export SVIR_URL=http://localhost:8080/v1
    uvicorn relay:app --http svir_adapters.gateway.uvicorn:HttpProtocol
"""

import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from svir_adapters import Client, EventStream
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Call
from svir_core import Completed, Error, Event, Request

tokens: Counter[str] = Counter()


def add_usage(item: Event | Error) -> None:
    if isinstance(item, Completed) and (usage := item.completion.usage):
        tokens.update(input=usage.input, output=usage.output)


async def counting(request: Request, call_next: Call) -> EventStream:
    return (await call_next(request)).inspect(add_usage)


client = Client.openai(os.environ["SVIR_URL"], layers=[counting])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/tokens")
async def count() -> dict[str, int]:
    return tokens


app.mount("/", Gateway(client))
