"""One span for each request, under OpenTelemetry's conventions for generative AI."""

import weakref
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace

from svir_adapters import EventStream
from svir_core import Completed, Completion, Endpoint, Error, Event, Request, Usage

from .._client.call import Call
from ._base import BaseLayer


class OpenTelemetry(BaseLayer):
    """Records a span for each request, which lasts until its stream closes.

    A span never holds a prompt, an answer or a server's error message.

    tracer_provider: by default, the global one.
    provider: the conventions' `gen_ai.provider.name`. By default, the vendor of the protocol.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, provider: str | None = None
    ) -> None:
        self._tracer = trace.get_tracer("svir", tracer_provider=tracer_provider)
        self._provider = provider

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        endpoint, started = call_next.endpoint, monotonic()
        operation = "generate_content" if endpoint.protocol.name == "gemini" else "chat"
        span = self._tracer.start_span(
            f"{operation} {request.model}",
            kind=trace.SpanKind.CLIENT,
            attributes=_request_attributes(request, operation, self._provider or endpoint.vendor)
            | _server_attributes(endpoint, request),
        )
        has_chunk = has_ended = False

        def see(item: Event | Exception) -> None:
            nonlocal has_chunk, has_ended
            has_ended = isinstance(item, Completed | Exception)
            if not has_chunk and not isinstance(item, Exception):
                has_chunk = True
                span.set_attribute("gen_ai.response.time_to_first_chunk", monotonic() - started)
            if isinstance(item, Completed):
                span.set_attributes(_response_attributes(item.completion))
            elif isinstance(item, Exception):
                if isinstance(item, Error) and item.partial:
                    span.set_attributes(_usage_attributes(item.partial.usage))
                kind = item.kind.value if isinstance(item, Error) else type(item).__qualname__
                span.set_attribute("error.type", kind)
                span.set_status(trace.StatusCode.ERROR, kind)

        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                stream = await call_next(request)
        except BaseException as failure:
            if isinstance(failure, Exception):  # a cancellation is not recorded as an error
                see(failure)
            span.end()
            raise
        find_stream = weakref.ref(stream)  # a cycle would keep a dropped stream from closing

        def end() -> None:
            if not has_ended and (left := find_stream()):  # an abandoned request is billed too
                span.set_attributes(_usage_attributes(left.partial.usage))
            span.end()

        return stream.inspect(see).on_close(end)


def _request_attributes(request: Request, operation: str, provider: str) -> dict[str, Any]:
    return _gen_ai(
        {
            "operation.name": operation,
            "provider.name": provider,
            "output.type": request.response_format and "json",
            "request.model": request.model,
            "request.max_tokens": request.max_tokens,
            "request.temperature": request.temperature,
            "request.top_p": request.top_p,
            "request.reasoning.level": request.reasoning_effort,
            "request.seed": request.seed,
            "request.stop_sequences": list(request.stop) or None,
            "request.stream": True,
        }
    )


def _server_attributes(endpoint: Endpoint, request: Request) -> dict[str, Any]:
    url = urlsplit(endpoint.url_for(request))
    port = url.port or (443 if url.scheme == "https" else 80)
    return {"server.address": url.hostname, "server.port": port}


def _response_attributes(completion: Completion) -> dict[str, Any]:
    return _usage_attributes(completion.usage) | _gen_ai(
        {
            "response.id": completion.id,
            "response.model": completion.model,
            "response.finish_reasons": [completion.finish.value],
        }
    )


def _usage_attributes(usage: Usage | None) -> dict[str, Any]:
    if usage is None:
        return {}
    return _gen_ai(
        {
            "usage.input_tokens": usage.input,
            "usage.output_tokens": usage.output,
            "usage.reasoning.output_tokens": usage.reasoning,
            "usage.cache_read.input_tokens": usage.cached,
            "usage.cache_write.input_tokens": usage.cache_write,
        }
    )


def _gen_ai(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items() if value is not None}
