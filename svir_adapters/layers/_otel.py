"""One span for each call, under OpenTelemetry's conventions for generative AI."""

from typing import Any

from opentelemetry import trace

from svir_core import Completed, Completion, Error, Event, Request

from .._client.layering import BaseLayer, CallNext
from .._client.stream import EventStream


class OpenTelemetry(BaseLayer):
    """A span lasts until its stream closes, and holds no prompt, answer or server message.

    `provider` is the conventions' `gen_ai.provider.name`, which no protocol tells.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, provider: str | None = None
    ) -> None:
        self._tracer = trace.get_tracer("svir", tracer_provider=tracer_provider)
        self._provider = provider

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        span = self._tracer.start_span(
            f"chat {request.model}",
            kind=trace.SpanKind.CLIENT,
            attributes=_request_attributes(request, self._provider),
        )

        def see(item: Event | Exception) -> None:
            if isinstance(item, Completed):
                span.set_attributes(_response_attributes(item.completion))
            elif isinstance(item, Exception):
                kind = item.kind.value if isinstance(item, Error) else type(item).__qualname__
                span.set_attribute("error.type", kind)
                span.set_status(trace.StatusCode.ERROR, kind)

        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                stream = await call_next(request)
        except BaseException as failure:
            if isinstance(failure, Exception):  # to be cancelled is no error
                see(failure)
            span.end()
            raise
        return stream.inspect(see).on_close(span.end)


def _request_attributes(request: Request, provider: str | None) -> dict[str, Any]:
    return _gen_ai(
        {
            "operation.name": "chat",
            "provider.name": provider,
            "output.type": request.response_format and "json",
            "request.model": request.model,
            "request.max_tokens": request.max_tokens,
            "request.temperature": request.temperature,
            "request.top_p": request.top_p,
            "request.seed": request.seed,
        }
    )


def _response_attributes(completion: Completion) -> dict[str, Any]:
    usage = completion.usage
    return _gen_ai(
        {
            "response.id": completion.id,
            "response.model": completion.model,
            "response.finish_reasons": [completion.finish.value],
            "usage.input_tokens": usage and usage.input,
            "usage.output_tokens": usage and usage.output,
            "usage.cache_read.input_tokens": usage and usage.cached,
        }
    )


def _gen_ai(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items() if value is not None}
