"""From a body's bytes to a `Request`, in a thread if that would hold up other callers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio.to_thread

from svir_core import Request
from svir_core.server import BaseWriter, Origin, Route, count_values, parse_body, refuse_references

from ._asgi import http_error
from ._json import parse_quickly, to_json
from ._last_request import LastRequest
from ._memory import Charge

T = TypeVar("T")

MAX_VALUES = 250_000
# Each value becomes Python objects, which take far more memory than its few bytes in the body.
BYTES_PER_VALUE = 100
# Python runs one thread at a time, so more would only take turns away from the event loop.
THREADS = 2

# A body below both of these takes milliseconds, so it is not worth the trip to a thread.
_LARGE_BYTES = 2**20
_LARGE_VALUES = 10_000
_MOST_VALUES_AT_ONCE = 50_000  # which orjson parses in a few milliseconds


class Asked(NamedTuple):
    """What a caller asked for, and the writer of the answer."""

    request: Request
    is_stream: bool
    writer: BaseWriter


@dataclass
class Reading:
    """Reads one request. What its body refers to counts against the same limits as the body.

    max_body, max_tokens: the `Gateway`'s options.
    threads: shared by all requests.
    last_request: that of the connection, if the server keeps one.
    """

    route: Route
    headers: dict[str, str]
    context: Mapping[str, Any]
    charge: Charge
    max_body: int
    max_tokens: int
    threads: anyio.CapacityLimiter
    last_request: LastRequest | None
    _bytes: int = 0
    _values: int = 0
    _is_plain_json: bool = True  # whether orjson has read all of it, and so may write it
    _is_kept: bool = False  # whether it is now the connection's `last_request`
    _earlier: Origin | None = None  # that of the request before, until this one has been read

    @property
    def room(self) -> int:
        """How many more bytes the request may have."""
        return self.max_body - self._bytes

    async def parse(self, data: bytearray) -> Any:
        """Return the JSON value, and charge for it. `data` is emptied, to free its memory."""
        self._bytes += len(data)
        values = await self.run(partial(count_values, data, MAX_VALUES - self._values))
        self._values += values
        if self._values > MAX_VALUES:
            raise http_error(413, f"the body has more than {MAX_VALUES} JSON values")
        self.charge.add(values * BYTES_PER_VALUE)
        # orjson lets no other thread run, and only the core limits the floats of a long body.
        value = None
        if self._bytes <= _LARGE_BYTES and self._values <= _MOST_VALUES_AT_ONCE:
            value = self._parse_quickly(data, values)
        if value is None:
            self._is_plain_json = False
            value = await self.run(partial(parse_body, data))
        data.clear()
        return value

    def _parse_quickly(self, data: bytearray, values: int) -> Any:
        if not self.last_request:
            return (parsed := parse_quickly(data)) and parsed.value
        self._earlier = self.last_request.origin  # which `parse` may drop
        value, is_kept = self.last_request.parse(data, 2 * values * BYTES_PER_VALUE)
        self._is_kept |= is_kept
        return value

    async def parse_stored(self, texts: Sequence[str]) -> list[Any]:
        """Return the values of JSON texts that are to become a part of the body."""
        data = bytearray(b"[")
        for text in texts:
            data += text.encode() + b","
            if len(data) > self.room:
                detail = f"with its stored history, the body is larger than {self.max_body} bytes"
                raise http_error(413, detail)
        data[-1:] = b"]"
        self.charge.add(2 * len(data))  # the texts are held too, until the response is stored
        return [*await self.parse(data)]

    async def read(self, body: Any) -> Asked:
        earlier, self._earlier = self._earlier, None
        asked = await self.run(partial(self._read, body, earlier))
        if self.last_request and self._is_kept and asked.request.origin:
            self.last_request.keep_origin(asked.request.origin)
        return asked

    async def run(self, work: Callable[[], T]) -> T:
        """Do work whose cost grows with the body."""
        if self._is_large():
            return await anyio.to_thread.run_sync(work, limiter=self.threads)
        return work()

    def _is_large(self) -> bool:
        return self._bytes > _LARGE_BYTES or self._values > _LARGE_VALUES

    def _read(self, body: Any, earlier: Origin | None) -> Asked:
        route = self.route
        request = route.role.read(body, route.model, self.headers, earlier)
        refuse_references(request)
        writer = route.writer(request)
        origin = request.origin and request.origin.replace(
            default_max_tokens=self.max_tokens,
            is_large=self._is_large(),
            to_json=to_json if self._is_plain_json else None,
        )
        # A caller may want no usage in its own stream, but the layers and the log need it.
        request = request.replace(
            context=self.context, origin=origin, include_usage=request.include_usage or None
        )
        return Asked(request, route.role.wants_stream(route, body), writer)
