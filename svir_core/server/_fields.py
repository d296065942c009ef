"""Reading a stranger's JSON, so that a fault names its field and nothing is lost unnoticed."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._values.checks import freeze, thaw
from .._values.errors import Error
from .._values.jsontext import Object, is_blank, present
from .._values.origin import AllowedTools, Origin, Span
from .._values.parts import Opaque
from .._values.request import Message, Request
from ._references import find_references

T = TypeVar("T")

_LONGEST_REPEATED_NAME = 256
_TYPE_NAMES: Mapping[type, str] = {
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


@dataclass
class Notes:
    """What the reader of one request has learned so far. It becomes the request's `Origin`."""

    protocol: str
    hints: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)  # beside those that `_references` finds
    spell_key: Callable[[str], str] = str  # how an error names one of the caller's keys
    demands: list[str] = field(default_factory=list)
    allowed_tools: AllowedTools | None = None
    content: list[tuple[Opaque, str]] = field(default_factory=list)
    history: list[Span] = field(default_factory=list)
    # Each item that had a usual form and its value, by the item's `id()`: those of this request,
    # and those of an earlier one.
    usual: dict[int, tuple[object, Any]] = field(default_factory=dict)
    earlier: Mapping[int, tuple[object, Any]] = field(default_factory=dict)
    unwrapped: Object | None = None  # the request's own JSON, if the body was a wrapper around it
    # Set while reading items that hold something a gateway made up, such as a carrier.
    is_made_up: bool = False
    # If one of svir's values refuses what was read, this is the object to name in the error.
    last_read: "Fields | None" = None

    def read_usual(self, item: object, read: Callable[[Any], T | None]) -> T | None:
        """Return what `read` makes of an item if that has a usual form. See `_usual`."""
        entry = self.earlier.get(id(item))
        if not (entry and entry[0] is item):
            entry = item, read(item)
        if value := entry[1]:
            self.usual[id(item)] = entry
        return value

    def add_span(self, messages: Sequence[Message], items: Sequence[Any]) -> Sequence[Message]:
        """Record that these items of the history have just been read as these messages."""
        self.history.append(Span(tuple(messages), None if self.is_made_up else items))
        self.is_made_up = False
        return messages


class Fields:
    """An object of a request. Each field is taken once, and a null one is absent."""

    __slots__ = ("_left", "_parent", "_step", "notes", "raw")

    def __init__(
        self, value: object, notes: Notes, parent: "Fields | None" = None, step: str = ""
    ) -> None:
        self.notes, self._parent, self._step = notes, parent, step
        if not isinstance(value, dict):
            raise self.fault("", "must be an object")
        self.raw: Object = value
        self._left = dict(value)

    def path(self, key: str = "") -> str:
        steps = self._parent.path(self._step) if self._parent else "", key
        return ".".join(filter(None, steps))

    def fault(self, key: str, problem: str) -> Error:
        path = self.path(key)
        subject = f"`{path}`" if path else "the body"
        return Error("invalid_request", f"{subject} {problem}", param=path or None, unsent=True)

    # Taking a field.

    def take(self, key: str) -> Any:
        """Take a field of any type."""
        self.notes.last_read = self
        return self._left.pop(key, None)

    def get(self, key: str, kind: type[T]) -> T | None:
        # A long history has thousands of fields, so this and `need` save the call of `take`.
        self.notes.last_read = self
        value = self._left.pop(key, None)
        if value is None or isinstance(value, kind):
            return value
        raise self._wrong(key, value, kind)

    def need(self, key: str, kind: type[T]) -> T:
        self.notes.last_read = self
        if isinstance(value := self._left.pop(key, None), kind):
            return value
        raise self._wrong(key, value, kind)

    def _wrong(self, key: str, value: object, kind: type) -> Error:
        return self.fault(key, "is missing" if value is None else f"must be {_TYPE_NAMES[kind]}")

    def name(self, key: str) -> str:
        """Take a string that is needed, and not empty."""
        if not (value := self.need(key, str)):
            raise self.fault(key, "must not be empty")
        return value

    def short_name(self, key: str) -> str:
        """Take a name that svir will repeat, as it does a tool's name in each of its results.

        Without a limit on its length, a small body could make a huge request.
        """
        if len(value := self.name(key)) > _LONGEST_REPEATED_NAME:
            raise self.fault(key, f"must have at most {_LONGEST_REPEATED_NAME} characters")
        return value

    def choice(self, key: str, allowed: Iterable[str], default: str | None = None) -> Any:
        value = self.need(key, str) if default is None else self.get(key, str) or default
        if value not in allowed:
            raise self.fault(key, f"must be one of {', '.join(allowed)}")
        return value

    def if_among(self, key: str, allowed: Sequence[str]) -> Any:
        """Take a value that svir knows. Any other is left, for the `rest`."""
        return self.take(key) if self.raw.get(key) in allowed else None

    def integer(self, key: str, least: float = 0) -> int | None:
        value = self.take(key)
        if value is None or (type(value) is int and value >= least):
            return value
        bound = "" if least == -math.inf else f", {least} or more"
        raise self.fault(key, f"must be a whole number{bound}")

    def number(self, key: str, most: float = 1e9) -> float | None:
        value: float | None = self.take(key)
        if value is None or (type(value) in (int, float) and 0 <= value <= most):
            return value
        raise self.fault(key, f"must be a number from 0 to {most:g}")

    def strings(self, key: str) -> list[str]:
        values = self.get(key, list) or []
        if not all(isinstance(value, str) for value in values):
            raise self.fault(key, "must be a list of strings")
        return values

    def build(self, key: str, make: Callable[..., T], *args: Any, **options: Any) -> T:
        """Make one of svir's values. If it refuses, the field `key` is at fault."""
        try:
            return make(*args, **options)
        except (TypeError, ValueError, Error) as refusal:
            reason = refusal.detail if isinstance(refusal, Error) else refusal
            raise self.fault(key, f"is not valid: {reason}") from None

    def object(self, key: str) -> "Fields":
        """Take an object. One that is absent is empty."""
        value = self.take(key)
        return Fields({} if value is None else value, self.notes, self, key)

    def objects(self, key: str, *, needed: bool = False) -> list["Fields"]:
        values = self.need(key, list) if needed else self.get(key, list) or []
        return [Fields(value, self.notes, self, f"{key}[{n}]") for n, value in enumerate(values)]

    def skip(self, *keys: str) -> None:
        """Take fields that say nothing to a server."""
        for key in keys:
            self._left.pop(key, None)

    # Keeping what svir has no field for.

    def leftover(self) -> Object:
        """Take the fields that are left."""
        rest = present(self._left)
        self._left = {}
        for key, value in rest.items():
            if isinstance(value, dict | list | float):
                self._check_json(key, value)
        return rest

    def rest(self, prefix: str = "") -> Object:
        """Take the fields that are left, and note that other protocols will not get them."""
        if not self._left:
            return {}
        rest = self.leftover()
        self.notes.hints += [f"{prefix}{key}" for key, value in rest.items() if not is_blank(value)]
        return rest

    def opaque(self, **more: Any) -> Opaque | None:
        """Return the `rest` as a part's opaque data."""
        if not (self._left or more):
            return None
        data = {key: value for key, value in self.rest().items() if not is_blank(value)} | more
        return Opaque(self.notes.protocol, data) if data else None

    def whole(self) -> Opaque:
        """Return the whole object as opaque data."""
        return self.build("", Opaque, self.notes.protocol, self.raw)

    def as_hint(self, name: str) -> Opaque:
        """Keep the whole object, which other protocols can do without."""
        self.notes.hints.append(name)
        return self.whole()

    def as_content(self) -> Opaque:
        """Keep the whole object as content, which the model must see. See `ServerRole.stand_in`."""
        part = self.whole()
        self.notes.content.append((part, self.path()))
        return part

    def _check_json(self, key: str, value: Any) -> None:
        try:
            freeze("it", {"": value})
        except (TypeError, ValueError):
            # The key is the caller's text, so it stays out of the message.
            error = self.fault("", "has a field that nests too deeply, or is no JSON")
            error.param = self.path(key)
            raise error from None


def read_body(
    read: Callable[[Fields], Request], body: object, protocol: str, earlier: Origin | None = None
) -> Request:
    """Read a body with a protocol's function, and give the request its `origin`."""
    top = Fields(body, notes := Notes(protocol))
    if earlier and earlier.protocol == protocol:
        notes.earlier = earlier.usual
    try:
        request = read(top)
    except (TypeError, ValueError) as refusal:  # from one of svir's values
        raise (notes.last_read or top).fault("", f"is not valid: {refusal}") from None
    finally:
        notes.last_read = None  # it would keep the whole body in memory
    references, model_choices = find_references(top.raw, notes.spell_key, notes.usual)
    origin = Origin(
        protocol=protocol,
        body=notes.unwrapped or top.raw,
        as_read=request,
        history=tuple(notes.history),
        references=(*notes.references, *references),
        model_choices=model_choices,
        hints=tuple(dict.fromkeys(notes.hints)),
        demands=tuple(notes.demands),
        allowed_tools=notes.allowed_tools,
        content_paths=tuple(notes.content),
        usual=notes.usual,
    )
    return request.replace(origin=origin)


def own_copy(body: object) -> object:
    """Copy a body, since its request holds on to it and the program may change the original."""
    try:
        return thaw(body)
    except RecursionError:
        raise Error("invalid_request", "the body nests too deeply", unsent=True) from None
