"""A response while it is being read.

An `EventStream` (`events`) is what callers and layers hold. It is built on an `EventBuffer`
(`buffer`), which reads from a `Source` under any number of deadlines (`deadline`), and calls the
`hooks` that layers have added.

`source` has the usual source: an HTTP response with its decoder. `resending` replaces that response
if it opens with a refusal that an adjustment can help. `made` has the sources of streams that
layers make, from a finished `Completion` or from an async iterable. `rewriting` checks the output
of a `Rewrite`. `deltas` adds events up, and takes an answer apart into events. `base` has what an
`EventStream` shares with a `ByteStream`, which is how it ends.
"""

from .base import ByteStream, Opening, Stream
from .events import EventStream

__all__ = ["ByteStream", "EventStream", "Opening", "Stream"]
