"""Turns the bytes of a response into events, in three stages.

1. The *parser* of the protocol's framing splits the bytes into events, and parses their JSON. That
   is `parser` with `sse` for server-sent events, or `lines` for lines of JSON. Both are built on
   `base_parser`.
2. The protocol's *reader* (see `reader`) interprets each event and updates the builder. It returns
   None, a hint for the fast path, or the answer's ending.
3. The *builder* (in `_building`) holds the answer so far, and makes the caller's events.

The `Decoder` owns all three and enforces the limits. `fast_path` exists only for speed: when an
event has the same shape as the previous one, it hands the new text straight to the builder. For an
answer that a gateway will relay, a `recorder` between the first two stages keeps the backend's
JSON.
"""
