"""From a request to the bytes of its body, whose number is known before the first is sent.

A protocol gives the shared `encoder` one function, which turns a request into JSON fields. It is
helped by the `context`, which writes what all protocols write alike, by `call_ids`, and by
`schemas`. The encoder adds `extra` and writes the JSON, with a gap for each file that is still on
disk: that is a `body`.

When a server rejects a body, the protocol's `rules` say what to change, and `adjustments` keeps
track of the tries and remembers what worked.
"""
