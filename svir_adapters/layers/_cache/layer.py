"""The layer. A hit is answered from the store, and a miss is stored as it completes."""

import json
import math
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from svir_adapters import EventStream
from svir_core import Completed, Completion, Error, Event, Repair, Request
from svir_core._values.checks import check

from ..._client.call import Call
from .._base import BaseLayer
from .entries import KeyValueStore
from .key import Key, key_of
from .store import Store

T = TypeVar("T")

# Larger answers are converted in a thread, so that other streams on the loop keep moving.
_LONG_TEXT = 256 * 1024
_MANY_LOGPROBS = 100


class Cache(BaseLayer):
    """Answers a repeated request from a store, without asking the server.

        Client.openai(url, layers=[Cache("answers.db")])

    store: the path of an SQLite file, which processes may share, or anything with `.get(key)` and
        `store[key] = text`: a dict, a `diskcache.Cache`, a `redis.Redis`. If it fails or hangs, a
        warning goes to the `svir` logger and the server answers.
    offline: makes a miss the error `config`, so that no request is ever sent.

    A hit has the header `x-svir-cache: hit`. An answer that fails, or that the caller leaves before
    its end, is not stored.

    The key is a hash of the URL, the protocol, the request with its headers and the content of its
    files, the client's headers and options (not its API key), and `request.context["cache_scope"]`,
    which keeps tenants or samples apart. The key does not cover what inner layers do, so put
    `Fallback`, and layers that change the request, before `Cache` in the list.
    """

    def __init__(
        self, store: str | os.PathLike[str] | KeyValueStore, *, offline: bool = False
    ) -> None:
        check("offline", offline, bool)
        # Offline there is no server to turn to, so a slow store is waited for.
        self._store = Store(store, timeout=math.inf) if offline else Store(store)
        self._offline = offline

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        key = await key_of(request, call_next.endpoint, call_next.options)
        if completion := await self._read(key, call_next):
            return EventStream.of(completion, headers={"x-svir-cache": "hit"})
        if self._offline:
            detail = (
                "the cache is offline and has no answer to this request; record one first, "
                "with the same store, URL and client options"
            )
            raise Error("config", detail, unsent=True)
        stream = await call_next(request)
        return EventStream.of(self._storing(key, stream, call_next), headers=stream.headers)

    async def _on_client_close(self) -> None:
        await self._store.flush()

    async def _storing(self, key: Key, events: EventStream, call: Call) -> AsyncIterator[Event]:
        """Store before `Completed` goes out: whoever has the answer can count on a hit."""
        async for event in events:
            if (
                isinstance(event, Completed)
                and _is_whole(event.completion)
                and await key.is_current()
            ):
                await self._write(key, event.completion, call)
            yield event

    async def _read(self, key: Key, call: Call) -> Completion | None:
        try:
            text = await self._store.get(key.name)
        except Error:  # the store has logged it
            return None
        if text is None:
            return None
        if len(text) < _LONG_TEXT:
            return _from_text(text)
        seconds = math.inf if self._offline else call.time_left / 2
        return await _in_a_thread(partial(_from_text, text), seconds)

    async def _write(self, key: Key, completion: Completion, call: Call) -> None:
        """Each step takes at most half of the time left, so that the answer meets its deadline."""
        text: str | None
        if len(completion.logprobs) < _MANY_LOGPROBS:
            text = _to_text(completion)
        else:
            text = await _in_a_thread(partial(_to_text, completion), call.time_left / 2)
        if text is not None:
            with anyio.move_on_after(call.time_left):  # which the store halves
                await self._store.set(key.name, text)


def _is_whole(completion: Completion) -> bool:
    """A server that broke off inside a tool call, with no reason, may do better the next time."""
    return Repair.CUT_ARGUMENTS not in completion.repairs


def _to_text(completion: Completion) -> str:
    return json.dumps(completion.to_dict(), separators=(",", ":"))


def _from_text(text: str) -> Completion | None:
    try:
        return Completion.from_dict(json.loads(text))
    except (TypeError, ValueError, RecursionError):  # it is damaged, and will be replaced
        return None


async def _in_a_thread(work: Callable[[], T], seconds: float) -> T | None:
    """Return what `work` gives, or None if it takes longer than `seconds`."""
    limiter = anyio.CapacityLimiter(1)  # the program may have used up the default one
    with anyio.move_on_after(seconds):
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
    return None
