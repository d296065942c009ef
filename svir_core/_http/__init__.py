"""What svir knows about HTTP. Nothing here does any I/O.

`api` builds a protocol's URLs, and `google` does the same for Google's services. `embeddings` is
what a protocol supplies to get vectors, and `framing` says how a stream's events are delimited.

When a response is an error, `error_body` extracts the server's message and error codes, `wording`
recognises what the message means apart from its `quotations`, `retry_after` reads how long to wait,
and the table in `status` picks the kind of error. All protocols share these modules, because
servers often use another protocol's error format.
"""
