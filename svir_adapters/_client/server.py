"""One server, over HTTP: the tries at getting a response that can be streamed."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import anyio

from svir_core import Body, Endpoint, Error, Request, error_for, is_event_stream
from svir_core._encoding.adjustments import Adjuster
from svir_core._http.error_body import MAX_BODY
from svir_core._values.checks import Headers, check

from .._streams.source import add_headers, as_cut
from .._transport import Transport
from .._transport.base import reader_of
from .._transport.progress import Progress, TrackedRequest
from .deadline import OpeningDeadline
from .default import default_transport
from .files import measure, payload
from .first_bytes import StartedResponse, may_be_an_answer, sniff

_ERROR_BODY_SECONDS = 2.0
# Stacks differ in what they add and in how they fail on compressed bodies, so neither is left to
# them.
_HEADERS = {"accept-encoding": "identity", "user-agent": "svir"}


class Server:
    def __init__(
        self,
        endpoint: Endpoint,
        adjuster: Adjuster,
        get_key: Callable[[], str | Awaitable[str]] | None,
        transport: Transport | None,
        idle: float,
    ) -> None:
        self.transport = transport
        self._endpoint = endpoint
        self._adjuster = adjuster
        self._get_key = get_key
        self._idle = idle
        # Most calls differ only in their length, and to check the rest anew for each is slow.
        self._usual_headers = _HEADERS | endpoint.headers(b"")
        self._last_model = self._last_url = ""

    async def post(
        self, request: Request, deadlines: Sequence[OpeningDeadline] = (), most_unlabelled: int = 0
    ) -> StartedResponse:
        """Send a request, and again with an adjustment if the server rejects it for want of one.

        Up to `most_unlabelled` bytes are read to see what a response is that is no stream by its
        label. With 0, it is an error.
        """
        tries = self._adjuster.tries(request)
        failure, has_tried = None, False
        try:
            while failure is None:
                try:
                    segments = await measure(tries.lay_out())
                    body = self._adjuster.encoder.make_body(request, segments)
                    if self._get_key or request.headers:
                        headers = await self._headers(body, request.headers)
                    else:
                        headers = self._usual_headers | {"content-length": str(len(body))}
                    url = self._url_for(request)
                    has_tried = True
                    started = await self._try(url, headers, body, deadlines, most_unlabelled)
                except Error as error:
                    # What cannot be written as a request has reached no server.
                    error.unsent |= not (has_tried or error.retryable)
                    failure = tries.rejected(error)
                else:
                    _log_adjustments(request, tries.accepted())
                    return started
            raise failure
        finally:
            del failure, tries  # they hold errors, which hold this frame and the body

    async def get(self, url: str) -> StartedResponse:
        return await self._try(url, await self._headers(None))

    def _url_for(self, request: Request) -> str:
        if self._last_model != request.model:
            self._last_url = self._endpoint.url_for(request)
            self._last_model = request.model
        return self._last_url

    async def _headers(self, body: Body | None, extra: Headers = ()) -> dict[str, str]:
        key = None
        if self._get_key:
            given = self._get_key()
            key = await given if inspect.isawaitable(given) else given
            check("what the api_key function returns", key, str)
        return _HEADERS | self._endpoint.headers(body, extra, api_key=key)

    async def _try(
        self,
        url: str,
        headers: dict[str, str],
        body: Body | None = None,
        deadlines: Sequence[OpeningDeadline] = (),
        most_unlabelled: int = 0,
    ) -> StartedResponse:
        if self.transport is None:
            on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
            self.transport = default_transport("asyncio" if on_asyncio else "trio")
        idle = OpeningDeadline("idle", self._idle)
        with Progress((*deadlines, idle)) as progress:
            request = TrackedRequest(
                "GET" if body is None else "POST",
                url,
                tuple(headers.items()),
                b"" if body is None else payload(body, progress.note_bytes),
                progress,
            )
            response = await idle.wait(partial(self.transport.send, request))
            started = StartedResponse(response.status, response.headers, reader_of(response))
            progress.note_bytes()
            if body is None and 200 <= started.status < 300:
                return started
            if is_event_stream(started.status, started.headers):
                return started
            if most_unlabelled and may_be_an_answer(started):
                started = await self._sniff(started, progress, most_unlabelled)
                if started.kind != "other":
                    return started
            raise await self._error_of(started, progress)

    async def _sniff(
        self, started: StartedResponse, progress: Progress, most_bytes: int
    ) -> StartedResponse:
        try:
            return await sniff(started, progress, self._idle, most_bytes)
        except BaseException as failure:
            await started.reader.aclose()
            if isinstance(failure, Error):
                raise add_headers(as_cut(failure), started.headers) from None
            raise

    async def _error_of(self, started: StartedResponse, progress: Progress) -> Error:
        """The status is known, so nothing that happens to the body may hide it or hold it up."""
        status, headers, reader, first_bytes, _ = started
        body = bytearray(first_bytes)

        def make_error() -> Error:
            return error_for(status, headers, bytes(body))

        progress.status_error = make_error
        deadline = anyio.current_time() + min(_ERROR_BODY_SECONDS, self._idle)
        try:
            with suppress(Error):
                while len(body) < MAX_BODY and anyio.current_time() < deadline:
                    if not (data := await reader.read(deadline, math.inf)):
                        break
                    body += data
        finally:
            await reader.aclose()
        return make_error()


def _log_adjustments(request: Request, new: Sequence[str]) -> None:
    if new:
        logging.getLogger("svir").warning(
            "the server refused a request for the model %r; from now on svir adjusts: %s",
            request.model,
            ", ".join(new),
        )
