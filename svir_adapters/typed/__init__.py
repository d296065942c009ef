"""Tools from Python functions, and answers as Python values, through pydantic."""

from .._extras import needs

with needs("pydantic"):
    from ._answers import parse, schema_of
    from ._tools import Tools

__all__ = ["Tools", "parse", "schema_of"]
