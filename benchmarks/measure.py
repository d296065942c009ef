"""Contenders take turns, and a figure is the ratio of their CPU times in one run."""

import gc
import statistics
import time
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    header: list
    rows: list = field(default_factory=list)

    def __str__(self):
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        cells = [[f"{c:.2f}" if isinstance(c, float) else str(c) for c in line] for line in lines]
        return f"{self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)


def cpu(work, *args):
    """Return the CPU seconds of all this process's threads, and what the work gave."""
    started = time.process_time()
    output = work(*args)
    return time.process_time() - started, output


class Times(dict):
    """Each contender's CPU seconds, round by round."""

    def median(self, name):
        return statistics.median(self[name])

    def ratio(self, name, other):
        """Compare within each round, since a shared machine's speed drifts between rounds."""
        return statistics.median(a / b for a, b in zip(self[name], self[other], strict=True))


def take_turns(contenders, rounds, make_input=lambda: None):
    """Return the `Times`. A contender that gives another output than the rest is an error.

    A contender is a function from the round's input to its CPU seconds and its output.
    """
    times = Times({name: [] for name in contenders})
    for _ in range(rounds):
        given, outputs = make_input(), {}
        for name, contender in contenders.items():
            gc.collect(1)
            seconds, outputs[name] = contender(given)
            times[name].append(seconds)
        first = next(iter(outputs.values()))
        differing = [name for name, output in outputs.items() if output != first]
        if differing or not first:
            raise AssertionError(f"no output, or another from {differing}")
    return times
