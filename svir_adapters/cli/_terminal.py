"""Printing a server's text with control characters escaped, so it cannot drive the terminal."""

import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from svir_core import Completed, Completion, Event, ReasoningDelta, TextDelta

from ._pipes import write_all

_CONTROLS: dict[int, str] = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_IN_TEXT = _CONTROLS | {ord("\n"): "\n", ord("\t"): "\t", ord("\r"): ""}


def one_line(text: str) -> str:
    return text.translate(_CONTROLS)


def toml_key(name: str) -> str:
    """Write a name as a key of TOML, in quotes if it needs them."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def result(text: str, end: str = "\n") -> None:
    """Write to standard output."""
    write_all(sys.stdout, text.translate(_IN_TEXT) + end)


def note(text: str, end: str = "\n") -> None:
    """Write to standard error. If nobody reads that any more, the results still go on."""
    with suppress(OSError):
        write_all(sys.stderr, text.translate(_IN_TEXT) + end)


def result_json(value: object, *, indent: int | None = 2) -> None:
    # ASCII, so that control characters are escaped; DEL is the one that JSON leaves.
    result(json.dumps(value, indent=indent).replace("\x7f", "\\u007f"))


def completion_of(events: Iterable[Event]) -> Completion:
    """Read an answer, and show nothing."""
    return next(event.completion for event in events if isinstance(event, Completed))


def show(events: Iterable[Event], *, with_reasoning: bool = True) -> Completion:
    """Print an answer as it arrives: text and tool calls to stdout, and reasoning to stderr."""
    text_is_mid_line = reasoning_is_mid_line = False
    try:
        for event in events:
            if isinstance(event, Completed):
                completion = event.completion
            elif isinstance(event, ReasoningDelta) and with_reasoning:
                note(event.text, end="")
                reasoning_is_mid_line = not event.text.endswith("\n")
            elif isinstance(event, TextDelta):
                if reasoning_is_mid_line:
                    note("")
                    reasoning_is_mid_line = False
                result(event.text, end="")
                text_is_mid_line = not event.text.endswith("\n")
    except Exception:
        if text_is_mid_line:
            with suppress(OSError):  # a failed write must not hide why the answer failed
                result("")
        raise
    finally:
        if reasoning_is_mid_line:
            note("")
    if text_is_mid_line:
        result("")
    for call in completion.calls:
        result(one_line(f"{call.name}({call.arguments})"))
    return completion


def show_sources(completion: Completion) -> None:
    sources = dict.fromkeys((citation.title, citation.url) for citation in completion.citations)
    for number, source in enumerate(filter(any, sources), 1):
        result(one_line(f"[{number}] {' '.join(filter(None, source))}"))


def summary(completion: Completion, *, with_speed: bool) -> str:
    usage, speed = completion.usage, completion.tokens_per_second
    facts = [f"finish: {completion.finish}"]
    facts.append(f"tokens: {usage.input} in, {usage.output} out" if usage else "no usage")
    if speed and with_speed:
        facts.append(f"{speed:.1f} tokens/s")
    if completion.cut_calls:
        facts.append(f"cut calls: {len(completion.cut_calls)}")
    if completion.repairs:
        facts.append(f"repairs: {', '.join(completion.repairs)}")
    if completion.adjustments:
        facts.append(f"adjusted: {', '.join(completion.adjustments)}")
    return f"[{'; '.join(facts)}]"
