"""The functions that layers hang on a stream."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from svir_core import Completed, Error, Event, PartCompleted


@dataclass(slots=True)
class Inspector:
    fn: Callable[[Event | Error], object]
    sees_parts: bool
    seen: int = 0  # how many items, since `prefetch` shows them before they are delivered


@dataclass(slots=True)
class Hooks:
    inspectors: list[Inspector] = field(default_factory=list)
    closers: list[Callable[[], object]] = field(default_factory=list)

    def show(self, item: Event | Error, number: int) -> None:
        """Call the inspectors that have not yet seen this item, and after the last, the closers."""
        for inspector in self.inspectors:
            if inspector.seen < number:
                inspector.seen = number
                if inspector.sees_parts or type(item) is not PartCompleted:
                    inspector.fn(item)
        if type(item) is Completed:
            self.close()

    def close(self) -> None:
        """Call the closers, each once, and each whatever another raises."""
        if len(self.closers) == 1:
            self.closers.pop()()
        elif self.closers:
            closers, self.closers = self.closers, []
            with ExitStack() as stack:
                for closer in reversed(closers):
                    stack.callback(closer)
