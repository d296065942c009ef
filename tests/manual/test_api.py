"""The public names and their signatures are listed in api.txt, so that no change is an accident.

`python -m tests.manual.test_api > tests/manual/api.txt` writes it anew.
"""

import dataclasses
import inspect
from enum import Enum
from importlib import import_module
from pathlib import Path

from svir_adapters._options import Options
from svir_core import Request
from svir_core._values.request import _Changes

MODULES = [
    "svir_core",
    "svir_core.openai_chat",
    "svir_core.anthropic_messages",
    "svir_core.openai_responses",
    "svir_core.gemini",
    "svir_core.ollama",
    "svir_core.server",
    "svir_adapters",
    "svir_adapters.httpx",
    "svir_adapters.aiohttp",
    "svir_adapters.h11_trio",
    "svir_adapters.layers",
    "svir_adapters.typed",
    "svir_adapters.testing",
    "svir_adapters.gateway",
    "svir_adapters.gateway.uvicorn",
]
HERE = Path(__file__).parent


def exports():
    for module in map(import_module, MODULES):
        lazy = ["OpenTelemetry"] if module.__name__.endswith("layers") else []
        for name in sorted(module.__all__ + lazy):
            yield module.__name__, name, getattr(module, name)


def signature(function):
    """Without annotations, whose text differs between versions of Python."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    if any(parameter.name.startswith("_") for parameter in parameters):
        return ""
    prefix = " async" if inspect.iscoroutinefunction(function) else ""
    return f"{inspect.Signature(parameters)}{prefix}"


def members(cls):
    """Return each public member's name and signature."""
    if issubclass(cls, Enum):
        return {member.name: f" = {member.value}" for member in cls}
    own = [base for base in cls.__mro__ if base.__module__.startswith("svir")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    values = {name: getattr(cls, name, None) for name in sorted(names) if name[0] != "_"}
    return {name: signature(v) if inspect.isroutine(v) else "" for name, v in values.items()}


# Only svir makes these, so their constructors are no promise.
MADE_BY_SVIR = {"ByteStream", "Call", "EventStream", "SyncStream", "HttpResponse", "Transport"}
MADE_BY_SVIR |= {"Retry", "Timeout"}  # in their named constructors


def describe():
    for module, name, value in exports():
        is_class = inspect.isclass(value) and value.__module__.startswith("svir")
        is_made = is_class and not issubclass(value, Enum) and name not in MADE_BY_SVIR
        yield f"{module}.{name}{signature(value) if is_made or inspect.isfunction(value) else ''}"
        for member, details in members(value).items() if is_class else ():
            yield f"    {member}{details}"


def test_the_api_is_as_promised():
    assert list(describe()) == (HERE / "api.txt").read_text().splitlines()


def test_the_source_of_every_public_class_can_be_found():
    for _, name, value in exports():
        if inspect.isclass(value) and value.__module__.startswith("svir"):
            assert f"class {value.__name__}" in inspect.getsource(value), name


def test_every_constructor_takes_the_clients_options():
    options = inspect.signature(import_module("svir_adapters").Client).parameters
    assert options.keys() - {"base_url", "protocol"} == Options.__annotations__.keys()


def test_a_type_checker_knows_every_field_that_replace_takes():
    assert _Changes.__annotations__.keys() == {field.name for field in dataclasses.fields(Request)}


def test_the_reference_has_every_name():
    reference = (HERE.parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for _, name, _ in exports() if f"`{name}" not in reference] == []


if __name__ == "__main__":
    print("\n".join(describe()))
