"""A client with scripted responses, and small layers and event sources for stream tests."""

import pytest

from svir_adapters import Client, EventStream
from svir_adapters.layers import Rewrite
from svir_adapters.testing import ScriptedTransport
from svir_core import Error, Request


def scripted(*replies, make=Client, **options):
    return make("http://models.test", transport=ScriptedTransport(*replies), **options)


def returning(make_stream):
    async def layer(request, call_next):
        return make_stream()

    return layer


async def yielding(*events):
    for event in events:
        yield event


async def unchanged(events):
    async for event in events:
        yield event


async def failure(call):
    with pytest.raises(Error) as caught:
        await call
    return caught.value


transforming = Rewrite(unchanged)


async def rewritten(source, fn):
    """Open the stream that a caller gets, when a `Rewrite` is around a stream of `source`."""
    client = scripted(layers=[Rewrite(fn), returning(lambda: EventStream.of(source))])
    return await client.stream(Request("m").user("Hi"))
