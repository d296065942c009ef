"""Tools from Python functions, and answers as Python values, through pydantic.

`Tools` (`_tools`) wraps each function in a `Function` (`_function`), which knows its schema, checks
a call's arguments and writes its result. A `CallBatch` (`_batch`) makes one answer's calls, and
sees to their threads, failures and cancellation.

`schema_of` and `parse` (`_answers`) are the two ends of a typed answer. `_problems` words what is
wrong with one, without quoting it.
"""

from .._extras import needs

with needs("pydantic"):
    from ._answers import parse, schema_of
    from ._tools import Tools

__all__ = ["Tools", "parse", "schema_of"]
