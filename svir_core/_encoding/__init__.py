"""From a request to the bytes of its body, whose number is known before the first is sent.

A protocol's encoder turns a request into JSON fields, helped by the `context`. The shared `encoder`
adds `extra` and writes the JSON, with a gap for each file that is still on disk: that is a `body`.
When a server rejects it, `adjustments` chooses what to change for the next try.
"""
