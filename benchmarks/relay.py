"""A bare relay: uvicorn and aiohttp, as in `svir serve`, passing bytes on without reading them.

It checks no key, keeps no deadline and writes no log. It shows what the HTTP stack alone costs.
"""

import os
from functools import cache

import aiohttp

JSON = {"content-type": "application/json"}


@cache
def session():
    timeout, connector = aiohttp.ClientTimeout(), aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(os.environ["BACKEND"], timeout=timeout, connector=connector)


async def app(scope, receive, send):
    messages = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    body = b"".join(message["body"] for message in messages)
    async with session().post(scope["path"], data=body, headers=JSON) as response:
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        async for data in response.content.iter_any():
            await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})
