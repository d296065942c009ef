"""What the server's role shares between protocols.

Each protocol's folder has a `_server`, whose `ROLE` is its `ServerRole` (`role`). A request is
read with `fields`, which notes all that only its own protocol can carry; `translation` goes by
those notes when the back end speaks another. `pieces` reads what several protocols spell alike, and
`stored` finds references to what a server keeps. An answer is written by a subclass of `writer`,
and a failure is worded by `failures`. Signatures for which the caller's protocol has no place go
out, and come back, in a `carrier`.
"""

from ._failures import Failure, failure_of
from ._fields import Notes
from ._role import Route, ServerRole, all_roles, find_route, role_named, write_models
from ._translation import refuse_stored, translate, with_callers_names
from ._writer import BaseWriter, to_json, write_failure, write_scripted

__all__ = [
    "BaseWriter",
    "Failure",
    "Notes",
    "Route",
    "ServerRole",
    "all_roles",
    "failure_of",
    "find_route",
    "refuse_stored",
    "role_named",
    "to_json",
    "translate",
    "with_callers_names",
    "write_failure",
    "write_models",
    "write_scripted",
]
