"""Choosing what to change in a request that a server rejects, and remembering it.

Nothing here sends anything. A client asks its `Adjuster` for the `Tries` of a request, sends what
`lay_out()` gives, and reports back with `accepted()` or `rejected(error)`.
"""

import re

from .._values.errors import Error
from .._values.request import Request
from .encoder import LEAN, BaseEncoder, Layout, lay_out

_MOST_REMEMBERED = 4096  # a gateway's own callers choose the names of models
_OTHER_FIELDS = (
    r"temperature|top_p|seed|stop|logprobs|tools|tool_choice|parallel_tool_calls|response_format"
    r"|max_tokens|max_output_tokens"
)


class Adjuster:
    """Remembers which adjustments one server needs. If not `enabled`, it never makes any."""

    def __init__(self, encoder: BaseEncoder, *, enabled: bool) -> None:
        self.encoder = encoder
        self.table = encoder._adjustment_table if enabled else {}
        self._remembered: dict[object, None] = {}  # the oldest first

    def tries(self, request: Request) -> "Tries":
        known = (name for name in self.table if _memory_key(request, name) in self._remembered)
        return Tries(self, request, frozenset(known))

    def remember(self, request: Request, names: frozenset[str]) -> list[str]:
        new = sorted(name for name in names if _memory_key(request, name) not in self._remembered)
        self._remembered |= dict.fromkeys(_memory_key(request, name) for name in new)
        while len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return new


class Tries:
    """The tries at getting one request accepted."""

    def __init__(self, adjuster: Adjuster, request: Request, names: frozenset[str]) -> None:
        self._adjuster = adjuster
        self._request = request
        self._names = names
        self._first_error: Error | None = None

    def lay_out(self) -> Layout:
        """Return the body of the next try."""
        return lay_out(self._adjuster.encoder, self._request, self._names)

    def accepted(self) -> list[str]:
        """Note that the server took the last try. Return the adjustments that are new."""
        return self._adjuster.remember(self._request, self._names)

    def rejected(self, error: Error) -> Error | None:
        """Note that the last try failed. Return the error to raise, or None to try again."""
        self._first_error = self._first_error or error
        if more := self._choose(error):
            self._names |= more
            return None
        first, self._first_error = self._first_error, None
        return first

    def _choose(self, error: Error) -> frozenset[str]:
        table = self._adjuster.table
        if not table or error.status not in (400, 422) or error.kind != "invalid_request":
            return frozenset()
        words = f"{error.param or ''} {error.server_message or ''}"
        named = [name for name in table if re.search(table[name], words, re.I | re.DOTALL)]
        others = "|".join([_OTHER_FIELDS, *map(re.escape, self._request.extra)])
        if not named and re.search(rf"\b({others})\b", words):
            return frozenset()
        useful = [name for name in named or LEAN if self._changes_the_body(name)]
        return frozenset(useful[:1] if named else useful)

    def _changes_the_body(self, name: str) -> bool:
        try:
            adjusted = lay_out(self._adjuster.encoder, self._request, self._names | {name})
        except Error:  # the adjusted field collides with `extra`
            return False
        return adjusted != self.lay_out()


def _memory_key(request: Request, name: str) -> object:
    """A model that rejects one effort may well take another."""
    effort = request.reasoning_effort if name == "reasoning_effort" else None
    return request.model, name, effort
