"""One Python callable as a tool: its schema, its arguments and its result."""

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal, TypeAlias, cast, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from svir_core import Document, Error, Image, TextFile, Tool, ToolCall, ToolResult

OnError: TypeAlias = Literal["raise", "result"]
BoundCall: TypeAlias = Callable[[], object]

_ATTACHMENT = Image | Document | TextFile


class InvalidToolCall(Exception):
    """The model's tool call cannot be run. The message tells the model what to correct."""


class Function:
    def __init__(self, function: Callable[..., object], on_error: OnError) -> None:
        if not callable(function):
            raise TypeError("pass functions or other callables, one by one: Tools(f, g)")
        name = _name_of(function)
        if not name.replace("-", "_").isidentifier():
            raise TypeError(f"{name} is not a valid name for a tool; use def, or set __name__")
        self.on_error = on_error
        self.is_async = any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))
        self._binder = _make_binder(function, name)
        self.tool = Tool(name, _description_of(function), self._binder.json_schema())

    def bind(self, call: ToolCall) -> BoundCall:
        """Return the function with the call's arguments in place, or raise `InvalidToolCall`."""
        try:
            call.json()
        except Error:
            raise InvalidToolCall("The arguments are not a JSON object. Send one.") from None
        try:
            return self._binder.validate_json(call.arguments)
        except ValidationError as invalid:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            raise InvalidToolCall(f"Fix these arguments and retry. {'; '.join(faults)}") from None

    def result_of(self, call: ToolCall, value: object) -> ToolResult:
        """Turn what the function returned into the call's result."""
        if isinstance(value, ToolResult):
            return dataclasses.replace(value, call_id=call.id)
        if isinstance(value, Iterator):
            value = list(value)
        items = value if isinstance(value, list | tuple) else [value]
        attachments = [item for item in items if isinstance(item, _ATTACHMENT)]
        if not attachments:
            return ToolResult(call.id, self._text_of(value))
        texts = [self._text_of(item) for item in items if not isinstance(item, _ATTACHMENT)]
        return ToolResult(call.id, "\n".join(texts), attachments=attachments)

    def _text_of(self, value: object) -> str:
        if isinstance(value, str):
            return value
        value = self._refuse_attachments(value, set())
        try:
            return to_json(value, inf_nan_mode="strings").decode()
        except PydanticSerializationError as failure:
            raise PydanticSerializationError(
                f"the result of the tool {self.tool.name} cannot be written as JSON: {failure}"
            ) from None

    def _refuse_attachments(self, value: Any, parents: set[int]) -> Any:
        """Raise if `value` holds an attachment at any depth, and else return what to serialize.

        As JSON, an attachment would show the model a path or bytes instead of the file. Looking
        into an iterator uses it up, so each one is replaced by a new iterator over the same items.
        Whatever holds it is copied, because the tool's own objects must not be changed.
        """
        if isinstance(value, _ATTACHMENT):
            raise TypeError(
                f"the tool {self.tool.name} returned an image or a file inside another value; "
                "return it alone, or in a list"
            )
        if isinstance(value, str | int | float) or id(value) in parents:  # pydantic reports a cycle
            return value
        if isinstance(value, Iterator):
            return iter([self._refuse_attachments(item, parents) for item in value])
        parents.add(id(value))
        replaced = {
            key: checked
            for key, member in _members_of(value)
            if (checked := self._refuse_attachments(member, parents)) is not member
        }
        parents.remove(id(value))
        return _with_members(value, replaced) if replaced else value


def _members_of(value: object) -> Iterable[tuple[Any, object]]:
    """Return the members that are written as JSON, each with its key, name or position."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, BaseModel):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return [(name, member) for name, member in value if name not in excluded]
    if dataclasses.is_dataclass(value):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return enumerate(value) if isinstance(value, list | tuple | set | frozenset | deque) else ()


def _with_members(value: Any, members: dict[Any, object]) -> object:
    """Return a copy of `value` in which these members are replaced."""
    if isinstance(value, dict):
        return value | members
    if isinstance(value, BaseModel):
        return value.model_copy(update=members)
    if dataclasses.is_dataclass(value):
        value = copy.copy(value)
        for name, member in members.items():
            object.__setattr__(value, name, member)  # which works on a frozen dataclass too
        return value
    items = [members.get(position, item) for position, item in enumerate(value)]
    return tuple(items) if isinstance(value, tuple) else items


def _name_of(function: object) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def _description_of(function: object) -> str:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return _description_of(function.func)
    return inspect.getdoc(function) or inspect.cleandoc(_code_of(function).__doc__ or "")


def _code_of(function: Any) -> Any:
    """Return the function or class in which a callable's parameters were written."""
    if isinstance(function, partial):
        return _code_of(function.func)
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function
    return type(function).__call__


def _globals_of(function: object) -> dict[str, Any]:
    """Return the names that annotations in quotes refer to."""
    code = inspect.unwrap(_code_of(function))
    module = inspect.getmodule(code)
    return getattr(code, "__globals__", vars(module) if module else {})


def _open_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters that the model may set. What a `partial` has bound is not one."""
    if not isinstance(function, partial):
        return list(inspect.signature(function).parameters.values())
    unbound = _open_parameters(function.func)
    given = inspect.Signature(unbound).bind_partial(*function.args).arguments
    return [p for p in unbound if p.name not in given and p.name not in function.keywords]


def _make_binder(function: Callable[..., object], name: str) -> TypeAdapter[BoundCall]:
    """Return an adapter that validates JSON arguments and binds them to the function.

    pydantic validates arguments by calling a function. It is given a stand-in with the same
    signature, which only binds them. If it called the real function, a ValidationError raised
    inside that function would be mistaken for invalid arguments from the model.
    """
    parameters = _open_parameters(function)
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"a model passes arguments by name, so {name} cannot take {parameter}")
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]

    def bind(**arguments: object) -> BoundCall:
        first = [arguments.pop(name) for name in positional]
        return partial(function, *first, **arguments)

    by_name = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    cast(Any, bind).__signature__ = inspect.Signature(by_name)
    bind.__annotations__ = {p.name: p.annotation for p in by_name if p.annotation is not p.empty}
    bind.__annotations__ = get_type_hints(bind, _globals_of(function), include_extras=True)
    return TypeAdapter(cast(Any, bind))
