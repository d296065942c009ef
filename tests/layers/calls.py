"""What the tests of the cache share."""

from svir_adapters import Client
from svir_adapters.layers import Cache
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Request

URL = "https://models.test/v1"
HI = Request("m", max_tokens=50).user("Hi")


def prompt_of(received):
    content = received.json()["messages"][0]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def shout(received):
    return Reply(prompt_of(received).upper())


def scripted(*layers, replies=(shout,), url=URL, **options):
    return Client(url, transport=ScriptedTransport(*replies), layers=layers, **options)


async def ask(store, request=HI, *, offline=False, **options):
    """Ask through a new client and a new layer."""
    async with scripted(Cache(store, offline=offline), **options) as client:
        return await client.complete(request)


def is_hit(completion):
    return completion.headers.get("x-svir-cache") == "hit"
