"""Python functions as tools."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, cast, overload

import anyio
import anyio.from_thread
import anyio.to_thread
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from svir_core import Error, Tool, ToolCall, ToolResult
from svir_core._internal import each


class _Function:
    def __init__(self, function: Callable[..., object]) -> None:
        name = getattr(function, "__name__", "")
        if not inspect.isroutine(function) or not name.isidentifier():
            raise TypeError("pass functions or methods that have names, one by one: Tools(f, g)")
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(
                    f"a model passes arguments by name, so {name} cannot take {parameter}"
                )

        # To pydantic this is the function, but it only binds. So a ValidationError inside the
        # function itself is not taken for the model's mistake.
        @wraps(function)
        def bind(*args: object, **kwargs: object) -> Callable[[], object]:
            return partial(function, *args, **kwargs)

        self.is_async = inspect.iscoroutinefunction(function)
        self.binder: TypeAdapter[Callable[[], object]] = TypeAdapter(cast(Any, bind))
        self.tool = Tool(name, inspect.getdoc(function) or "", self.binder.json_schema())


class Tools(Sequence[Tool]):
    """The tools for these functions, made from their names, docstrings and annotations."""

    def __init__(self, *functions: Callable[..., object]) -> None:
        wrapped = [_Function(function) for function in functions]
        self._functions = {function.tool.name: function for function in wrapped}
        self._tools = tuple(function.tool for function in wrapped)
        if len(self._functions) < len(wrapped):
            raise ValueError("two tools have the same name")

    def __len__(self) -> int:
        return len(self._tools)

    @overload
    def __getitem__(self, index: int) -> Tool: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Tool]: ...
    def __getitem__(self, index: int | slice) -> Tool | Sequence[Tool]:
        return self._tools[index]

    async def run(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """Run the calls side by side, plain functions in threads, and return a result for each.

        The model's mistakes become error results. A function's own exception is raised, and the
        other calls are cancelled; one that runs in a thread is left to end by itself.
        """
        calls = each("calls", calls, ToolCall)
        results: dict[int, ToolResult] = {}
        failures: list[Exception] = []

        async def run_one(position: int) -> None:
            try:
                results[position] = await self._call(calls[position])
            except Exception as failure:
                failures.append(failure)
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for position in range(len(calls)):
                tasks.start_soon(run_one, position)
        if failures:
            raise failures[0]
        return [results[position] for position in range(len(calls))]

    def run_sync(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """`run` for blocking code. It works inside a running event loop too, as in Jupyter."""
        with anyio.from_thread.start_blocking_portal() as portal:
            return portal.call(self.run, calls)

    async def _call(self, call: ToolCall) -> ToolResult:
        function = self._functions.get(call.name)
        if function is None:
            known = ", ".join(self._functions)
            return _mistake(call, f"There is no tool {call.name}. The tools are: {known}.")
        try:
            call.json()
            bound = function.binder.validate_json(call.arguments)
        except Error:
            return _mistake(call, "The arguments are not a JSON object. Send one.")
        except ValidationError as invalid:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            return _mistake(call, f"Mend these arguments and call again. {'; '.join(faults)}")
        in_thread = partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
        result: Any = bound() if function.is_async else await in_thread(bound)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, ToolResult):
            return ToolResult(call.id, result.content, is_error=result.is_error)
        return ToolResult(call.id, result if isinstance(result, str) else to_json(result).decode())


def _mistake(call: ToolCall, message: str) -> ToolResult:
    return ToolResult(call.id, message, is_error=True)
