"""Ways to make one call. Each is a context manager that yields a function for the text."""

from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import aiohttp
import h11
import httpx
import httpx2
import openai
import trio

from svir_adapters import Client, SyncClient
from svir_adapters.layers import Retry, Timeout, Trace
from svir_core import Encoder, Request, TextDelta

from .baseline import Loop

REQUEST = Request("m").user("Hi")
BODY = bytes(Encoder().encode(REQUEST))
PATH = "/chat/completions"
LAYERS = [Retry.transient(3), Timeout.first_token(60), Trace()]


@asynccontextmanager
async def svir(transport, layers, url):
    async def call():
        async with client.stream(REQUEST) as stream:
            return "".join([event.text async for event in stream if type(event) is TextDelta])

    async with Client.openai(url, transport=transport(), layers=layers) as client:
        yield call


@asynccontextmanager
async def svir_complete(transport, url):
    async def call():
        return (await client.complete(REQUEST)).text

    async with Client.openai(url, transport=transport()) as client:
        yield call


@contextmanager
def svir_blocking(layers, url):
    def call():
        with client.stream(REQUEST) as stream:
            return "".join([event.text for event in stream if type(event) is TextDelta])

    with SyncClient.openai(url, layers=layers) as client:
        yield call


@asynccontextmanager
async def bare_httpx(name, url):
    async def call():
        loop = Loop()
        async with client.stream("POST", url + PATH, content=BODY) as response:
            async for data in response.aiter_raw():
                loop.push(data)
        return loop.text

    library = {"httpx": httpx, "httpx2": httpx2}[name]
    async with library.AsyncClient(timeout=None, trust_env=False) as client:
        yield call


@contextmanager
def bare_blocking(url):
    def call():
        loop = Loop()
        with client.stream("POST", url + PATH, content=BODY) as response:
            for data in response.iter_raw():
                loop.push(data)
        return loop.text

    with httpx2.Client(timeout=None, trust_env=False) as client:
        yield call


@asynccontextmanager
async def bare_aiohttp(url):
    async def call():
        loop = Loop()
        async with session.post(url + PATH, data=BODY) as response:
            async for data in response.content.iter_any():
                loop.push(data)
        return loop.text

    async with aiohttp.ClientSession() as session:
        yield call


@asynccontextmanager
async def bare_h11(url):
    parts = urlsplit(url + PATH)
    headers = [("host", parts.netloc), ("content-length", str(len(BODY)))]

    async def call():
        loop, state = Loop(), h11.Connection(h11.CLIENT)
        head = h11.Request(method="POST", target=parts.path, headers=headers)
        async with await trio.open_tcp_stream(parts.hostname, parts.port) as stream:
            await stream.send_all(state.send(head) + state.send(h11.Data(BODY)))
            while type(event := state.next_event()) is not h11.EndOfMessage:
                if event is h11.NEED_DATA:
                    state.receive_data(await stream.receive_some())
                elif type(event) is h11.Data:
                    loop.push(event.data)
        return loop.text

    yield call


@asynccontextmanager
async def sdk(on_aiohttp, url):
    async def call():
        async with client.chat.completions.stream(model="m", messages=[]) as stream:
            return "".join([e.delta async for e in stream if e.type == "content.delta"])

    http = openai.DefaultAioHttpClient() if on_aiohttp else None
    async with openai.AsyncOpenAI(base_url=url, api_key="k", http_client=http) as client:
        yield call
