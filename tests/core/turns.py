"""Helpers that decode a recorded response and build the request that follows it."""

import json

from svir_core import Request, ToolResult

from ..recordings import PROTOCOLS
from ..wire import drive


def answer_of(case):
    return drive(PROTOCOLS[case.protocol].Decoder(), [case.body]).completion


def next_turn(answer):
    request = Request("m", max_tokens=9).user("Hi").assistant(answer)
    results = [ToolResult(call.id, "done") for call in answer.calls]
    return request.tool_results(results) if results else request.user("Go on")


def events_of(case):
    lines = (line[5:] for line in case.body.splitlines() if line.startswith(b"data:"))
    return [
        json.loads(line) for line in lines if line.strip().startswith(b"{") and line.endswith(b"}")
    ]
