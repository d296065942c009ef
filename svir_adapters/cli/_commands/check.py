"""`svir check` sends a few requests to find out which features of a server work."""

import json
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

from svir_core import (
    Completed,
    Completion,
    Error,
    FinishReason,
    Request,
    Schema,
    Tool,
    ToolCall,
    ToolResult,
)
from svir_core._encoding.options import OPTIONS

from ... import SyncClient
from .._advice import describe
from .._connect import choose_model, connect
from .._terminal import note, result, result_json

_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
_WEATHER = Tool("get_weather", "Get the weather in a city.", _CITY)
_MAX_TOKENS = 512  # enough for a model that reasons first

# Says what is wrong with an answer, if anything is.
_FindProblem = Callable[[Completion], str | None]


@dataclass
class Row:
    name: str
    ok: bool = False
    problem: str | None = None
    error: str | None = None
    repairs: list[str] = field(default_factory=list)
    first_token_ms: int | None = None


def run(arguments: Namespace) -> int:
    rows = []
    with connect(SyncClient, arguments, adapt=False) as client:
        model = choose_model(arguments, client)
        for name, request, find_problem in _checks(model, arguments.protocol):
            rows.append(row := _run_check(client, name, request, find_problem, arguments))
            if not arguments.json:
                result(_line(row))
    if arguments.json:
        result_json([asdict(row) for row in rows])
    return 0 if all(row.ok for row in rows) else 1


def _checks(model: str, protocol: str) -> Iterator[tuple[str, Request, _FindProblem | None]]:
    """Yield each check. One without a function is a request that the server must refuse."""
    base = Request(model, max_tokens=_MAX_TOKENS)
    hello = base.user("Say hello in one short sentence.")
    yield "text", hello, lambda answer: None if answer.text.strip() else "no text came"
    yield "usage", hello, lambda answer: None if answer.usage else "no usage came"
    story = base.replace(max_tokens=16).user("Write a story of 500 words about a lighthouse.")
    yield "length", story, lambda answer: _finishes(answer, "length")
    weather = base.replace(tools=[_WEATHER])
    if protocol in OPTIONS["tool_choice"].paths:
        weather = weather.replace(tool_choice="required")
    for city in "Rome", "Oslo":  # examples keep a weak model from failing a good server
        call = ToolCall(f"call1{city}", _WEATHER.name, json.dumps({"city": city}))
        weather = weather.user(f"What is the weather in {city}?")
        weather = weather.assistant(Completion(FinishReason.TOOL_CALLS, [call]))
        weather = weather.tool_results([ToolResult(call.id, "Sunny.")]).assistant("Sunny.")
    yield "tool call", weather.user("What is the weather in Paris?"), _calls_the_tool
    typed = base.replace(response_format=Schema("city", _CITY, strict=True))
    yield "schema", typed.user("Name the capital of France."), lambda answer: _fits(answer.json())
    yield "unknown model", hello.replace(model="svir-no-such-model", max_tokens=16), None


def _finishes(answer: Completion, finish: str) -> str | None:
    return None if answer.finish == finish else f"the finish is {answer.finish}, not {finish}"


def _calls_the_tool(answer: Completion) -> str | None:
    if problem := _finishes(answer, "tool_calls"):
        return problem
    call = answer.calls[0]
    return _fits(call.json()) if call.name == _WEATHER.name else "another tool was called"


def _fits(value: object) -> str | None:
    match value:
        case {"city": str(), **others} if not others:
            return None
    return "the JSON does not follow the schema"


def _run_check(
    client: SyncClient,
    name: str,
    request: Request,
    find_problem: _FindProblem | None,
    arguments: Namespace,
) -> Row:
    row, started = Row(name), time.monotonic()
    try:
        with client.stream(request) as stream:
            for event in stream:
                if isinstance(event, Completed):
                    answer = event.completion
                    row.repairs = [repair.value for repair in answer.repairs]
                    row.problem = find_problem(answer) if find_problem else "it was not refused"
                elif row.first_token_ms is None:
                    row.first_token_ms = round((time.monotonic() - started) * 1000)
        row.ok = row.problem is None
    except Error as error:
        if error.kind == "invalid_request" and request.tool_choice:
            # Some models refuse to be forced, and still call tools well when they may choose.
            unforced = request.replace(tool_choice=None)
            return _run_check(client, name, unforced, find_problem, arguments)
        row.error = error.kind.value
        row.ok = find_problem is None and error.kind == "invalid_request"
        if not row.ok:
            note(f"{name}: {describe(error, arguments)}")
    return row


def _line(row: Row) -> str:
    facts = [
        row.error,
        row.problem,
        None if row.first_token_ms is None else f"first token in {row.first_token_ms} ms",
        f"repairs: {', '.join(row.repairs)}" if row.repairs else None,
    ]
    return f"{row.name:14} {'ok' if row.ok else 'FAIL':5} {'; '.join(filter(None, facts))}"
