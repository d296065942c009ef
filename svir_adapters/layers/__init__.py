"""Layers: any `async (request, call_next) -> EventStream`. The first in a list is the outermost."""

from typing import TYPE_CHECKING

from .._extras import STACKS, needs

with needs(*STACKS, "otel"):
    from .._client.layering import CallNext, Layer
    from ._concurrency import Concurrency
    from ._fallback import Fallback
    from ._retry import Retry
    from ._timeout import Timeout
    from ._trace import Trace

# OpenTelemetry is not here, so that `import *` works without its extra.
__all__ = ["CallNext", "Concurrency", "Fallback", "Layer", "Retry", "Timeout", "Trace"]

if TYPE_CHECKING:
    from ._otel import OpenTelemetry as OpenTelemetry
else:

    def __getattr__(name: str) -> object:
        if name != "OpenTelemetry":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs("otel"):
            from ._otel import OpenTelemetry
        return OpenTelemetry
