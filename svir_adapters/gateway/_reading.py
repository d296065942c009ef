"""From a body's bytes to a `Request`, in a thread if that would hold up other callers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio.to_thread

from svir_core import Request
from svir_core.server import (
    BaseWriter,
    EmbeddingsAsked,
    Route,
    count_values,
    parse_body,
    refuse_references,
)

from ._asgi import http_error
from ._memory import Charge

T = TypeVar("T")

MAX_VALUES = 300_000
# Each value becomes Python objects, which take far more memory than its few bytes in the body.
BYTES_PER_VALUE = 100

# A body below both of these takes milliseconds, so it is not worth the trip to a thread.
_LARGE_BYTES = 2**20
_LARGE_VALUES = 10_000
# Python runs one thread at a time, so more would only take turns away from the event loop.
_THREADS = 2


class Asked(NamedTuple):
    """What a caller asked for, and the writer of the answer."""

    request: Request
    is_stream: bool
    writer: BaseWriter


class RequestReader:
    """`max_tokens` is the limit for a backend that needs one, where the caller gave none."""

    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def read(
        self,
        route: Route,
        headers: dict[str, str],
        data: bytearray,
        charge: Charge,
        context: Mapping[str, Any],
    ) -> Asked:
        """Read a body, and add its values to `charge`. `data` is emptied, to free its memory."""
        is_large = await self._charge_for_values(data, charge)
        work = partial(self._read, route, headers, data, context, is_large)
        return await self._in_thread(work) if is_large else work()

    async def read_embeddings(
        self, route: Route, data: bytearray, charge: Charge
    ) -> EmbeddingsAsked:
        """Like `read`, for a route whose action is "embed"."""

        def work() -> EmbeddingsAsked:
            body = parse_body(data)
            data.clear()
            return route.role.embeddings.read(body, route.model)

        return (
            await self._in_thread(work) if await self._charge_for_values(data, charge) else work()
        )

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, limiter=self._threads)

    async def _charge_for_values(self, data: bytearray, charge: Charge) -> bool:
        """Return whether the body is so large that it should be read in a thread."""
        is_long = len(data) > _LARGE_BYTES
        if is_long:
            values = await self._in_thread(partial(count_values, data, MAX_VALUES))
        else:
            values = count_values(data, MAX_VALUES)
        if values > MAX_VALUES:
            raise http_error(413, f"the body has more than {MAX_VALUES} JSON values")
        charge.add(values * BYTES_PER_VALUE)
        return is_long or values > _LARGE_VALUES

    def _read(
        self,
        route: Route,
        headers: dict[str, str],
        data: bytearray,
        context: Mapping[str, Any],
        is_large: bool,
    ) -> Asked:
        body = parse_body(data)
        data.clear()
        request = route.role.read(body, route.model, headers)
        refuse_references(request)
        writer = route.writer(request)
        origin = request.origin and replace(
            request.origin, default_max_tokens=self._max_tokens, is_large=is_large
        )
        # A caller may want no usage in its own stream, but the layers and the log need it.
        request = request.replace(
            context=context, origin=origin, include_usage=request.include_usage or None
        )
        return Asked(request, route.role.wants_stream(route, body), writer)
