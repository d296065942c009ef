"""The server's role: reading a caller's request, and writing its answer, with no I/O.

The gateway is built from these names alone. A server of your own takes the same steps:

    route = find_route(path, query)                       # which protocol, and what is asked
    key = find_key(headers, query, route.role)
    request = route.role.read(parse_body(data), route.model, headers)
    refuse_references(request)                            # if callers share a backend's key
    writer = route.writer(request)
    async with client.stream(request, parts=True) as stream:
        async for event in stream:
            await send(writer.push(event))

Each protocol's folder has a `_server` package, whose `ROLE` is its `ServerRole` (`_role`).

`_http` finds a request's key and parses its body. The role reads the body with `_fields`, which
notes all that only that protocol can carry, and with `_pieces`, which reads what several protocols
spell alike. `_usual` is a shortcut for the commonest messages and tools. `_references` finds
references to what a server stores. The notes become the request's `Origin`, by which `_translation`
translates it for a backend of another protocol, with `_counterparts` for its options and
`_cache_marks` for its marks.

An answer is written by a subclass of `BaseWriter` (`_writer`). That groups text into `_blocks`,
passes on a long `_first_call` while it arrives, writes the other `_tool_calls` at the end, and
makes bytes with `_events`. A signature for which the caller's protocol has no place travels in a
`_carrier`. `_failures` describes an error. `_models` has the list of models, and `_embeddings` the
requests for vectors.
"""

from .._fitting.answers import AnswerFilter
from .._fitting.fitted import Fitted
from .._prepare import fit_request
from .._values.origin import Origin
from ._embeddings import EmbeddingsAsked
from ._http import count_values, find_key, parse_body
from ._models import ModelsRoute, find_models_route, write_models
from ._references import refuse_references
from ._role import Route, ServerRole, all_roles, find_route, role_named
from ._writer import BaseWriter

__all__ = [
    "AnswerFilter",
    "BaseWriter",
    "EmbeddingsAsked",
    "Fitted",
    "ModelsRoute",
    "Origin",
    "Route",
    "ServerRole",
    "all_roles",
    "count_values",
    "find_key",
    "find_models_route",
    "find_route",
    "fit_request",
    "parse_body",
    "refuse_references",
    "role_named",
    "write_models",
]
