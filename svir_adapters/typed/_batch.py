"""Running the tool calls of one answer, and handling their failures and cancellation."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import anyio
import anyio.lowlevel
import anyio.to_thread

from svir_core import ToolCall, ToolResult

from ._function import BoundCall, Function, InvalidToolCall

_Pending = Awaitable[object] | AsyncIterator[object]  # what an async function or generator returns


@dataclass
class _Outcome:
    """What a function returned or raised.

    An exception travels as a value, since tasks, threads and task groups each wrap or swallow
    some kinds of it.
    """

    value: object = None
    failure: BaseException | None = None


class CallBatch:
    """The tool calls of one answer. Await `make_calls`, and then ask for the `results`."""

    def __init__(self, functions: Mapping[str, Function], calls: Sequence[ToolCall]) -> None:
        self._functions = functions
        self._calls = calls
        self._results: dict[int, ToolResult] = {}
        self._failures: list[BaseException] = []
        self._awaiting: list[anyio.CancelScope] = []  # one for each async function

    async def make_calls(self, parallel: bool) -> None:
        async with anyio.create_task_group() as tasks:
            for position in range(len(self._calls)):
                if parallel:
                    tasks.start_soon(self._make_call, position)
                else:
                    await self._make_call(position)

    def results(self) -> list[ToolResult]:
        """Return the results in the order of the calls, or raise the first failure."""
        if self._failures:
            raise self._failures[0]
        return [self._results[position] for position in range(len(self._calls))]

    async def _make_call(self, position: int) -> None:
        if self._failures:
            return
        call = self._calls[position]
        try:
            if (function := self._functions.get(call.name)) is None:
                known = ", ".join(self._functions)
                raise InvalidToolCall(f"There is no tool {call.name}. The tools are: {known}.")
            outcome = await self._call(function, function.bind(call))
            if outcome.failure is None:
                self._results[position] = function.result_of(call, outcome.value)
            else:
                self._fail(position, outcome.failure)
        except InvalidToolCall as invalid:
            self._results[position] = ToolResult(call.id, str(invalid), is_error=True)
        except Exception as failure:  # a validator raised, or the result cannot be written as JSON
            self._fail(position, failure)

    async def _call(self, function: Function, bound: BoundCall) -> _Outcome:
        if function.is_async:
            outcome = _outcome_of(bound)
        else:
            # Slow tools must not use up anyio's default thread limiter, which the client needs to
            # read files. The thread is abandoned only if the whole batch is cancelled: when another
            # tool fails, `_fail` cancels just the async functions, and the batch waits for this.
            outcome = await anyio.to_thread.run_sync(
                _outcome_of, bound, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
            )
        if inspect.isawaitable(outcome.value) or isinstance(outcome.value, AsyncIterator):
            with anyio.CancelScope() as scope:
                self._awaiting.append(scope)
                if self._failures:
                    scope.cancel()
                return await _await_with_cleanup(outcome.value)
            return _Outcome()  # another tool has failed, so no result will be asked for
        return outcome

    def _fail(self, position: int, failure: BaseException) -> None:
        call = self._calls[position]
        # A CancelledError here means that the function awaited a task which somebody cancelled.
        can_be_result = isinstance(failure, Exception | asyncio.CancelledError)
        if self._functions[call.name].on_error == "result" and can_be_result:
            message = f"{type(failure).__name__}: {failure}".removesuffix(": ")
            self._results[position] = ToolResult(call.id, message, is_error=True)
        else:
            self._failures.append(failure)
            for scope in self._awaiting:
                scope.cancel()


def _outcome_of(bound: BoundCall) -> _Outcome:
    try:
        value = bound()
        # A generator does its work while it is read, so read it here, in the function's thread.
        is_lazy = isinstance(value, Iterator) and not inspect.isawaitable(value)
        return _Outcome(list(cast(Iterator[object], value)) if is_lazy else value)
    except BaseException as failure:
        return _Outcome(failure=failure)


async def _awaited_outcome(pending: _Pending) -> _Outcome:
    try:
        value = await pending if inspect.isawaitable(pending) else pending
        if isinstance(value, AsyncIterator):
            value = [item async for item in value]
        return _Outcome(value)
    except BaseException as failure:
        return _Outcome(failure=failure)


async def _await_with_cleanup(pending: _Pending) -> _Outcome:
    """Await a function, and cancel it in the way that code for this event loop expects.

    anyio and trio cancel every further `await`, unless it is shielded. Code for asyncio counts on
    being cancelled once, and awaits its cleanup unshielded, so there it gets a task of its own.
    """
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        outcome = await _awaited_outcome(pending)
        if outcome.failure is not None:
            await anyio.lowlevel.checkpoint_if_cancelled()  # if that was a cancellation, pass it on
        return outcome
    task = asyncio.create_task(_awaited_outcome(pending))
    try:
        await asyncio.wait([task])
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])
    return task.result()
