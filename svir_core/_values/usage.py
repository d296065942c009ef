"""What an answer cost, in tokens."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from .checks import assign, check_number, freeze
from .stored import stored_as


@stored_as("usage")
@dataclass(frozen=True)
class Usage:
    """Token counts. A count that the server did not report is None.

    `input` includes the tokens read from the server's cache (`cached`) and written to it
    (`cache_write`). `output` includes `reasoning`. `raw` is the usage as the server sent it.

    Usages can be added with `+` or `sum`:

    >>> usage = Usage(100, 20, cached=80) + Usage(50, 5)
    >>> usage.input, usage.output, usage.cached
    (150, 25, 80)
    """

    input: int
    output: int
    _: KW_ONLY
    total: int | None = None
    reasoning: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_number("input", self.input)
        check_number("output", self.output)
        for name in ("total", "reasoning", "cached", "cache_write"):
            check_number(name, getattr(self, name), int | None)
        assign(self, "raw", freeze("raw", self.raw))

    def __add__(self, other: "Usage") -> "Usage":
        """Add the counts. A count that both lack stays None, and `raw` is dropped."""
        if not isinstance(other, Usage):
            return NotImplemented
        total = None
        if self.total is not None or other.total is not None:
            total = sum(usage.total or usage.input + usage.output for usage in (self, other))
        return Usage(
            self.input + other.input,
            self.output + other.output,
            total=total,
            reasoning=_add(self.reasoning, other.reasoning),
            cached=_add(self.cached, other.cached),
            cache_write=_add(self.cache_write, other.cache_write),
        )

    def __radd__(self, other: Literal[0]) -> "Usage":
        """Support `sum()`, which starts from 0."""
        return self if other == 0 else NotImplemented


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None and second is None else (first or 0) + (second or 0)
