"""Logging every request on the `svir` logger, without any prompt or answer text."""

import logging

from svir_adapters import EventStream
from svir_core import Completed, Error, Event, Request

from .._client.call import Call
from .._native import timekeeping
from ._base import BaseLayer

_logger = logging.getLogger("svir")


class Trace(BaseLayer):
    """Logs the start of each request and, exactly once, its end.

    Details such as `model` and `elapsed_ms` are attributes of the log records.
    """

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        now, _ = timekeeping()
        started = now()
        has_ended = False

        def log(level: int, message: str, **fields: object) -> None:
            if _logger.isEnabledFor(level):
                elapsed_ms = round((now() - started) * 1000)
                fields |= {"model": request.model, "elapsed_ms": elapsed_ms}
                _logger.log(level, message, extra=fields)

        def see(item: Event | Error) -> None:
            nonlocal has_ended
            if isinstance(item, Completed):
                has_ended = True
                usage = item.completion.usage
                log(
                    logging.INFO,
                    "answer complete",
                    finish=item.completion.finish.value,
                    input_tokens=usage and usage.input,
                    output_tokens=usage and usage.output,
                )
            elif isinstance(item, Error):
                has_ended = True
                log(logging.WARNING, "answer failed", kind=item.kind.value)

        def close() -> None:
            if not has_ended:
                log(logging.DEBUG, "answer abandoned")

        log(logging.DEBUG, "request", messages=len(request.messages))
        try:
            stream = await call_next(request)
        except Error as error:
            log(logging.WARNING, "request failed", kind=error.kind.value)
            raise
        except BaseException:
            close()
            raise
        log(logging.DEBUG, "response started")
        return stream.inspect(see).on_close(close)
