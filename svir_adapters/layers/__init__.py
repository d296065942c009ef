"""Layers: any `async (request, call_next) -> EventStream`. The first in a list is the outermost.

A layer may change the request, call on any number of times, and watch, rewrite or make the stream.
Its `call_next` is a `Call`. The layers here call public names alone, so each is also an example.

If an answer fails while it is read ahead, the layers further out get no stream in which to redact
it, so its words are taken out of the error's `partial`. A layer that never changes an answer's
words lets them through with the attribute `keeps_words = True`.
"""

from typing import TYPE_CHECKING

from svir_core._lazy import lazy_getattr

from .._extras import STACKS, needs

with needs(*STACKS, "otel"):
    from ._base import Call, CallNext, Layer
    from ._cache import Cache
    from ._concurrency import Concurrency
    from ._fallback import Fallback
    from ._rate_limit import RateLimit
    from ._retry import Retry
    from ._timeout import Timeout
    from ._trace import Trace

if TYPE_CHECKING:
    from ._otel import OpenTelemetry as OpenTelemetry
else:
    __getattr__ = needs("otel")(lazy_getattr(__name__, OpenTelemetry="._otel"))

# OpenTelemetry is not here, so that `import *` works without its extra.
__all__ = [
    "Cache",
    "Call",
    "CallNext",
    "Concurrency",
    "Fallback",
    "Layer",
    "RateLimit",
    "Retry",
    "Timeout",
    "Trace",
]
