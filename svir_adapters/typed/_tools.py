"""Python functions as tools."""

from collections.abc import Callable, Iterable, Sequence
from typing import overload

import anyio.from_thread

from svir_core import Tool, ToolCall, ToolResult
from svir_core._values.checks import check, check_choice, each

from ._batch import CallBatch
from ._function import Function, OnError


class Tools(Sequence[Tool]):
    """The tools for these functions, made from their names, docstrings and annotations.

        def weather(city: str) -> str:
            "Today's weather in a city."
            return "Rain."

        tools = Tools(weather)
        request = Request("my-model", tools=tools).user("Do I need an umbrella in Oslo?")
        answer = await client.complete(request)
        request = request.assistant(answer).tool_results(await tools.run(answer.calls))

    Any callable with named parameters works, plain or async: a function, a bound method, an object
    with `__call__`, or a `functools.partial`, whose bound arguments the model cannot see or set.

    It may return a string, an `Image`, a `Document` or a `TextFile`, a list or an iterator of
    those, or a `ToolResult`. Any other value is sent as JSON.

    `on_error` says what happens to a function's exception. With "raise", `run` raises it. With
    "result", the model gets its class and message as an error result, and the other tools go on.

    With `parallel=False`, the tool calls of an answer run one after another, in their order.
    """

    def __init__(
        self, *functions: Callable[..., object], on_error: OnError = "raise", parallel: bool = True
    ) -> None:
        check_choice("on_error", on_error, OnError)
        check("parallel", parallel, bool)
        self._parallel = parallel
        self._functions: dict[str, Function] = {}
        self._add(Function(function, on_error) for function in functions)

    def __repr__(self) -> str:
        return f"<Tools {', '.join(self._functions)}>"

    def __len__(self) -> int:
        return len(self._functions)

    @overload
    def __getitem__(self, index: int) -> Tool: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Tool]: ...
    def __getitem__(self, index: int | slice) -> Tool | Sequence[Tool]:
        return tuple(function.tool for function in self._functions.values())[index]

    def __add__(self, other: "Tools") -> "Tools":
        """Join two sets of tools.

        Each function keeps its `on_error`. The result is `parallel` only if both sets are.
        """
        if not isinstance(other, Tools):
            return NotImplemented
        joined = Tools(parallel=self._parallel and other._parallel)
        joined._add([*self._functions.values(), *other._functions.values()])
        return joined

    async def run(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """Run the tool calls, and return a result for each, in order.

        Plain functions run in threads. An unknown tool or invalid arguments give an error result,
        so that the model can correct itself. If a function raises, the async ones are cancelled,
        and the exception is raised once all have ended. A thread is left running only if `run`
        itself is cancelled.
        """
        batch = CallBatch(self._functions, each("calls", calls, ToolCall))
        await batch.make_calls(self._parallel)
        return batch.results()

    def run_sync(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """`run` for blocking code. It works inside a running event loop too, as in Jupyter."""
        batch = CallBatch(self._functions, each("calls", calls, ToolCall))
        with anyio.from_thread.start_blocking_portal() as portal:
            portal.call(batch.make_calls, self._parallel)
        return batch.results()

    def _add(self, functions: Iterable[Function]) -> None:
        for function in functions:
            name = function.tool.name
            if name in self._functions:
                raise ValueError(f"two tools have the same name, {name}; set __name__ on one")
            self._functions[name] = function
