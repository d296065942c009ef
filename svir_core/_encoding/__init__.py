"""From a request to the bytes of its body, whose number is known before the first is sent.

A protocol gives the shared `encoder` one function, which turns a request into JSON fields. That
function is helped by the `context`, which writes what all protocols write alike, and by `call_ids`,
`freeform` and `schemas`. `options` is the table of what each protocol calls each option. The
encoder puts the `history` in order, adds the request's `extra` and the `client_extra`, and writes
the JSON, with a gap for each file that is still on disk. The result is a `body`.

If the request came from a caller of the same protocol, `relay` sends that caller's own JSON for
everything that has not changed. A protocol's `rules` say what to write differently after a refusal.
"""
