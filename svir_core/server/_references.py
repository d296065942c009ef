"""Finding a request's references to what a server stores, such as a file or an earlier answer.

A backend stores under the operator's key, so a reference may be to another caller's data. The
names of all protocols count on each: servers that speak one take fields from the others.
"""

from .._values.errors import Error
from .._values.request import Request

REFERENCES = frozenset(
    {
        *("previous_response_id", "conversation", "cachedContent", "cached_content"),
        *("container", "container_id", "skill_id", "vector_store_ids"),
        *("file_id", "file_ids", "fileData"),
    }
)


def refuse_references(request: Request) -> None:
    """Raise `invalid_request` if the caller's body referred to something that a server stores."""
    if request.origin and request.origin.references:
        path = request.origin.references[0]
        problem = "refers to what a server stores, and this one keeps nothing; do without it"
        raise Error("invalid_request", f"`{path}` {problem}", param=path, unsent=True)


def find_reference(value: object) -> str | None:
    """Return the path to the first reference in a value whose depth has been checked."""
    if isinstance(value, list):
        return next(filter(None, map(find_reference, value)), None)
    if not isinstance(value, dict):
        return None
    for key, item in value.items():
        # With an object, such a name is a property of a schema, or asks for a new container.
        if key in REFERENCES and item and isinstance(item, str | list):
            return str(key)
        if inner := find_reference(item):
            return f"{key}.{inner}" if str(key).isidentifier() else inner
    return None
