"""The bottom of a client: from a request to an HTTP response, and a stream that reads it."""

import asyncio
import inspect
import logging
import math
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio.to_thread

from svir_core import Body, Endpoint, Error, Limits, Request, error_for, is_event_stream
from svir_core._decoding.decoder import BaseDecoder
from svir_core._encoding.encoder import BaseEncoder
from svir_core._fitting.attempts import Attempts
from svir_core._fitting.fitted import Adapt, Fitted
from svir_core._fitting.memory import Memory
from svir_core._http.error_body import MAX_BODY
from svir_core._http.status import add_headers
from svir_core._prepare import adapt_level, fit_request
from svir_core._values.checks import Headers, check, frozen_headers
from svir_core._values.origin import Origin

from .._streams import ByteStream, EventStream
from .._streams.deadline import Deadline
from .._streams.resending import Resender, ResendingSource
from .._streams.source import ResponseSource, as_cut
from .._transport import Transport
from .._transport.base import reader_of
from .._transport.progress import Progress, TrackedRequest
from .default import default_transport
from .files import has_paths, measure, payload, with_true_types
from .first_bytes import StartedResponse, may_be_an_answer, sniff
from .open_streams import OpenStreams, closed_error
from .secrets import Secrets

T = TypeVar("T")

_ERROR_BODY_SECONDS = 2.0
# Stacks differ in what they add and in how they fail on compressed bodies, so neither is left to
# them.
_HEADERS = {"accept-encoding": "identity", "user-agent": "svir"}


@dataclass(kw_only=True, eq=False, repr=False)
class Sender:
    """Sends requests to one server. The fields are the client's options, checked."""

    endpoint: Endpoint
    encoder: BaseEncoder
    adapt: Adapt
    make_decoder: partial[BaseDecoder]
    limits: Limits
    get_key: Callable[[], str | Awaitable[str]] | None
    transport: Transport | None
    idle: float
    is_strict: bool
    other_secrets: list[str]  # beside those that a header's name marks as secret

    def __post_init__(self) -> None:
        self.open_streams = OpenStreams()
        self._memory = Memory()
        self._protocol = self.endpoint.protocol
        self._framing = self._protocol.framing
        self._with_advice = self._protocol.api.with_advice
        # Most requests' headers differ only in the length, and checking the rest anew is slow.
        self._usual_headers = _HEADERS | self.endpoint.headers(b"")
        self._usual_secrets = self._secrets_in(self._usual_headers)
        self._last_model = self._last_url = ""

    def add_secrets(self, values: Sequence[str]) -> None:
        """Also remove these from errors, although no header's name marks them as secret."""
        self.other_secrets += values
        self._usual_secrets = self._secrets_in(self._usual_headers)

    def _secrets_in(self, headers: dict[str, str]) -> Secrets:
        return Secrets([*self.endpoint.secrets_in(headers), *self.other_secrets])

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await self.open_streams.aclose()
            finally:
                if self.transport is not None:
                    await self.transport.aclose()

    def fit(self, request: Request) -> Fitted:
        return fit_request(request, self._protocol, self.adapt)

    async def _begin(self, request: Request) -> Attempts:
        """Lay out the first attempt.

        The first bytes of an attached file decide its type, and so whether the protocol carries
        it. Most requests have no such file, so they are looked for only after a first layout.
        """
        try:
            attempts = await work_on(request, self._first_attempt, request)
            layout = attempts.lay_out()
            if len(layout) == 1 or all(isinstance(segment, bytes) for segment in layout):
                return attempts
        except Error:
            if not has_paths(request):
                raise
        return self._first_attempt(await with_true_types(request))

    def _first_attempt(self, request: Request) -> Attempts:
        adapt = adapt_level(request, self.adapt)
        attempts = Attempts(self.fit(request), self.encoder, self._memory, adapt)
        attempts.lay_out()
        return attempts

    async def open_events(
        self, request: Request, deadlines: Sequence[Deadline], *, parts: bool
    ) -> EventStream:
        """Send a request, and return the stream of its answer. `parts` is as on the decoders."""
        if self.open_streams.is_closed:  # a layer has kept its `call_next`
            raise closed_error()
        sniff_limit = 0 if self.is_strict else min(self.limits.event_bytes, self.limits.wire_bytes)
        attempts = await self._begin(request)
        started = await self._post(request, attempts, deadlines, sniff_limit)
        accepted = partial(_note_accepted, request, attempts)
        accepted()

        async def resend(refusal: Error) -> ResponseSource | None:
            if await work_on(request, attempts.rejected, refusal):
                return None
            again = await self._post(request, attempts, deadlines, sniff_limit, has_sent=True)
            if stream := weak_stream():
                stream.headers, stream.adjustments = again.headers, attempts.fitted.adjustments
            return self._source_for(request, again, attempts.fitted, parts)

        source = ResendingSource(
            self._source_for(request, started, attempts.fitted, parts), Resender(resend, accepted)
        )
        stream = EventStream(source, started.status, started.headers, attempts.fitted.adjustments)
        weak_stream = weakref.ref(stream)  # a stream that its caller drops must close itself
        if started.kind == "json":  # JSON that is no answer fails here, like any other response
            try:
                await stream.prefetch("end")
            except Error as error:
                error.status = started.status
                raise
        return self.open_streams.add(stream, source)

    def _source_for(
        self, request: Request, started: StartedResponse, fitted: Fitted, parts: bool
    ) -> ResponseSource:
        decoder = self.make_decoder(
            max_tokens=fitted.request.max_tokens,
            parts=parts,
            headers=started.fields,
            **(self._relaying(request.origin) if request.origin else {}),
        )
        if request.origin:
            decoder._hide_changes(fitted.request, self.encoder.extra)
        secrets = started.secrets
        return ResponseSource(
            started.reader,
            started.first_bytes,
            self.idle,
            decoder,
            fitted,
            lambda error: secrets.scrub_error(self._with_advice(error)),
        )

    def _relaying(self, origin: Origin) -> dict[str, str]:
        """Return the decoder's options for an answer that goes on to a gateway's caller.

        On one protocol `<think>` tags stay in the text, unless the operator has asked for them to
        be split off, or has a `Rewrite`, which must be able to tell reasoning from text.
        """
        is_unchanged = origin.protocol == self._protocol.name and not origin.is_rewritten
        keeps_tags = is_unchanged and self.make_decoder.keywords["think"] == "leading"
        return {"relay_to": origin.protocol} | ({"think": "keep"} if keeps_tags else {})

    async def open_bytes(self, request: Request) -> ByteStream:
        """POST a request, and return the response's body as it comes."""
        attempts = await self._begin(request)
        stream = self._byte_stream(await self._post(request, attempts))
        _note_accepted(request, attempts)
        fitted = attempts.fitted
        if fitted.stops or fitted.is_json_prompted or fitted.prompted_choice:
            await stream.aclose()
            detail = "the server cannot do all that the request demands; use `stream` or `complete`"
            raise Error("unsupported", detail)
        return stream

    async def fetch(self, url: str, body: Body | None, secrets_used: list[Secrets]) -> ByteStream:
        """GET a URL, or POST `body` to it, for a JSON response. The caller must scrub any error."""
        headers = await self._headers(body, {"accept": "application/json"})
        secrets_used.append(secrets := self._secrets_in(headers))
        return self._byte_stream(await self._attempt(url, headers, secrets, body, is_stream=False))

    def _byte_stream(self, started: StartedResponse) -> ByteStream:
        stream = ByteStream(started.reader, started.status, started.headers, self.idle)
        return self.open_streams.add(stream, started)

    async def _post(
        self,
        request: Request,
        attempts: Attempts,
        deadlines: Sequence[Deadline] = (),
        sniff_limit: int = 0,
        *,
        has_sent: bool = False,
    ) -> StartedResponse:
        """Send a request. If the server rejects it and an adjustment may help, send it again.

        If a successful response is not labelled as a stream, up to `sniff_limit` bytes are read to
        see what it is. With a limit of 0, such a response is an error.
        """
        failure = None
        secrets_used = []  # an `api_key` function may give another key for each attempt
        try:
            while failure is None:
                sent = attempts.fitted.request
                try:
                    segments = await measure(attempts.lay_out())  # which is ready by now
                    body = await work_on(request, self.encoder.make_body, sent, segments)
                    if self.get_key or sent.headers:
                        headers = await self._headers(body, sent.headers)
                        secrets = self._secrets_in(headers)
                    else:
                        headers = self._usual_headers | {"content-length": str(len(body))}
                        secrets = self._usual_secrets
                    secrets_used.append(secrets)
                    url = self._url_for(sent)
                    has_sent = True
                    return await self._attempt(url, headers, secrets, body, deadlines, sniff_limit)
                except Error as error:
                    # What cannot be written as a request has reached no server.
                    error.unsent |= not (has_sent or error.retryable)
                    failure = await work_on(request, attempts.rejected, error)
            for secrets in secrets_used:  # only now, since adjusting needs the exact message
                secrets.scrub_error(failure)
            raise failure if failure.unsent else self._with_advice(failure)
        finally:
            del failure  # an error holds this frame, and so the body
            attempts.release()

    def _url_for(self, request: Request) -> str:
        if self._last_model != request.model:
            self._last_url = self.endpoint.url_for(request)
            self._last_model = request.model
        return self._last_url

    async def _headers(self, body: Body | None, extra: Headers = ()) -> dict[str, str]:
        key = None
        if self.get_key:
            given = self.get_key()
            key = await given if inspect.isawaitable(given) else given
            check("what the api_key function returns", key, str)
        return _HEADERS | self.endpoint.headers(body, extra, api_key=key)

    async def _attempt(
        self,
        url: str,
        headers: dict[str, str],
        secrets: Secrets,
        body: Body | None = None,
        deadlines: Sequence[Deadline] = (),
        sniff_limit: int = 0,
        *,
        is_stream: bool = True,
    ) -> StartedResponse:
        if self.transport is None:
            on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
            self.transport = default_transport("asyncio" if on_asyncio else "trio")
        idle = Deadline("idle", self.idle)
        with Progress((*deadlines, idle)) as progress:
            request = TrackedRequest(
                "GET" if body is None else "POST",
                url,
                tuple(headers.items()),
                b"" if body is None else payload(body, progress.note_bytes),
                progress,
            )
            response = await idle.wait(partial(self.transport.send, request), progress)
            received = secrets.scrub_headers(response.headers)
            started = StartedResponse(
                response.status, received, frozen_headers(received), reader_of(response), secrets
            )
            progress.note_bytes()
            if not is_stream and 200 <= started.status < 300:
                return started
            if is_event_stream(started.status, started.fields, self._framing):
                return started
            if sniff_limit and may_be_an_answer(started, self._framing):
                started = await self._sniff(started, progress, sniff_limit)
                if started.kind != "other":
                    return started
            raise await self._error_of(started, progress)

    async def _sniff(
        self, started: StartedResponse, progress: Progress, most_bytes: int
    ) -> StartedResponse:
        try:
            return await sniff(started, self._framing, progress, self.idle, most_bytes)
        except BaseException as failure:
            await started.reader.aclose()
            if isinstance(failure, Error):
                raise add_headers(as_cut(failure), started.headers) from None
            raise

    async def _error_of(self, started: StartedResponse, progress: Progress) -> Error:
        """The status is known, so nothing that happens to the body may hide it or hold it up."""
        # `progress` must not come to hold the reader, whose HTTP request holds `progress`.
        status, headers, secrets = started.status, started.fields, started.secrets
        reader, body = started.reader, bytearray(started.first_bytes)

        def make_error() -> Error:
            error = error_for(status, headers, bytes(body))
            error.protocol = self._protocol.name
            return error

        progress.status_error = lambda: secrets.scrub_error(make_error())
        deadline = anyio.current_time() + min(_ERROR_BODY_SECONDS, self.idle)
        try:
            with suppress(Error):
                while len(body) < MAX_BODY and anyio.current_time() < deadline:
                    if not (data := await reader.read(deadline, math.inf)):
                        break
                    body += data
        finally:
            await reader.aclose()
        return make_error()


async def work_on(request: Request, work: Callable[..., T], *arguments: object) -> T:
    """Do work that grows with the request. A gateway's large ones get a thread.

    On the event loop, such a request would stall every other caller's stream.
    """
    if request.origin and request.origin.is_large:
        return await anyio.to_thread.run_sync(work, *arguments)
    return work(*arguments)


def _note_accepted(request: Request, attempts: Attempts) -> None:
    if new := attempts.accepted():
        logging.getLogger("svir").warning(
            "the server refused a request for the model %r; from now on svir adjusts: %s",
            request.model[:200],
            ", ".join(name[:64] for name in new),
        )
