"""A response while it is read.

An `EventStream` (`events`) reads from a `Source`, and adds `deadlines`, `hooks` and reading ahead,
once for all sources. `source` has the usual one, an HTTP response with its decoder. `made` has
those of layers: a finished `Completion`, and any async iterable. A transform is such an iterable,
whose output `rewriting` checks. `deltas` adds events up, and takes an answer apart into them.
`base` has what an `EventStream` shares with a `ByteStream`: how it ends.
"""

from .base import ByteStream, Opening, Stream
from .events import EventStream

__all__ = ["ByteStream", "EventStream", "Opening", "Stream"]
