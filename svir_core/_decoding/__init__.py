"""From the bytes of a response to events. A byte goes one way, through three parts.

1. The *framer* (`sse`) cuts bytes into server-sent events, and the `parser` reads their JSON.
2. The protocol's *reader* (see `reader`) knows what an event means, and tells the builder. It
   returns nothing, a hint for the fast path, or the answer's ending.
3. The *builder* (in `_building`) holds the answer so far, and makes the caller's events.

The `Decoder` owns all three, and keeps the limits. `fast_path` is there for speed alone: it hands
an event that looks like the last one straight to the builder.
"""
