"""Tools from Python functions, and answers as Python values, through pydantic.

`Tools` (`_tools`) wraps each function in a `Function` (`_function`), which knows its schema,
validates a tool call's arguments and converts its result. A `CallBatch` (`_batch`) runs the tool
calls of one answer, and handles their threads, failures and cancellation.

`schema_of` (`_answers`) asks for an answer of a type, and `parse` reads it. `_problems` describes
what is wrong with an invalid answer, without quoting it.
"""

from .._extras import needs

with needs("pydantic"):
    from ._answers import parse, schema_of
    from ._tools import Tools

__all__ = ["Tools", "parse", "schema_of"]
