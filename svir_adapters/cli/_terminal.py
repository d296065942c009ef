"""Showing what a server said, without letting it drive the terminal."""

import json
import sys
from collections.abc import Iterable
from typing import TextIO

from svir_core import Completed, Completion, Error, Event, ReasoningDelta, TextDelta

_CONTROLS: dict[int, str] = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_IN_TEXT = _CONTROLS | {ord("\n"): "\n", ord("\t"): "\t", ord("\r"): ""}


def one_line(text: str) -> str:
    return text.translate(_CONTROLS)


def _write(stream: TextIO, text: str) -> None:
    if stream:  # None where the process was started with it closed
        print(text.translate(_IN_TEXT), end="", file=stream, flush=True)


def result(line: str) -> None:
    _write(sys.stdout, f"{line}\n")


def note(line: str) -> None:
    _write(sys.stderr, f"{line}\n")


def result_json(value: object) -> None:
    # ASCII, so that control characters are escaped; DEL is the one that JSON leaves.
    result(json.dumps(value, indent=2).replace("\x7f", "\\u007f"))


def describe(error: Error) -> str:
    said = error.server_message
    text = str(error).removesuffix(" The server's own words are in server_message.")
    return f"{text}\nThe server said: {said}" if said else text


def show(events: Iterable[Event], *, as_json: bool = False) -> Completion:
    """Show an answer as it arrives: text and calls as results, and reasoning as a note."""
    unfinished: TextIO | None = None  # the stream that was written to last, in mid-line
    try:
        for event in events:
            if isinstance(event, Completed):
                completion = event.completion
            elif isinstance(event, TextDelta | ReasoningDelta) and not as_json:
                stream = sys.stdout if isinstance(event, TextDelta) else sys.stderr
                if unfinished is sys.stderr and stream is sys.stdout:
                    note("")
                _write(stream, event.text)
                unfinished = None if event.text.endswith("\n") else stream
    finally:
        if unfinished:
            _write(unfinished, "\n")
    if as_json:
        result_json(completion.to_dict())
    else:
        for call in completion.calls:
            result(one_line(f"{call.name}({call.arguments})"))
    return completion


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
    return f"[{'; '.join(facts)}]"
