"""What svir knows of HTTP, without speaking it.

`api` is where a protocol's requests go, and `google` where they go on Google's services.

For a response that is no answer, `error_body` finds the server's message and codes, `wording` tells
what they mean, and the table in `status` gives the kind of error. All protocols share these, since
servers mix their shapes freely.
"""
