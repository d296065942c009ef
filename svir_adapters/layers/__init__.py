"""Layers: any `async (request, call_next) -> EventStream`. The first in a list is the outermost.

A layer may change the request, call the next layer any number of times, and watch or make the
stream. Its `call_next` is a `Call`. Apart from `Rewrite`, the layers here use only what `Call` and
`EventStream` offer to everybody, so each is also an example.
"""

from typing import TYPE_CHECKING

from svir_core._lazy import lazy_getattr

from .._extras import STACKS, needs

with needs(*STACKS, "otel"):
    from .._client.call import Call, Layer
    from ._cache import Cache, Store
    from ._concurrency import Concurrency
    from ._fallback import Fallback
    from ._rate_limit import RateLimit
    from ._retry import Retry
    from ._rewrite import Rewrite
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
    "Concurrency",
    "Fallback",
    "Layer",
    "RateLimit",
    "Retry",
    "Rewrite",
    "Store",
    "Timeout",
    "Trace",
]
