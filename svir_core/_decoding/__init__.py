"""From the bytes of a response to events. A byte goes one way, through three parts.

1. The *framer* (`sse`) cuts bytes into server-sent events, and the `parser` reads their JSON.
2. The protocol's *reader* (see `reader`) knows what an event means, and tells the builder.
3. The *builder* holds the `pending` parts, and it alone makes the events that the caller gets.

The `Decoder` owns all three, and keeps the limits. When the reader says that the answer has ended,
`finish` works out the true finish reason, and `calls` which tool calls are whole.

`fast_path` is there for speed alone: it hands an event that looks like the last one straight to
the builder.

Every `answer.repair(...)` marks a place where real servers leave their protocol. It raises in
strict mode. Skip those lines to read the plain protocol.
"""
