"""Making a package show its public names, and nothing of the private modules behind them."""

from collections.abc import Mapping
from importlib import import_module
from types import FunctionType
from typing import Any


def publish(namespace: dict[str, Any], lazy: Mapping[str, str] | None = None) -> None:
    """Call this last in a package's `__init__`, with its `globals()`.

    `dir()` then lists its `__all__`, and `help()`, reprs and pickles name the package as the home
    of each class and function. `lazy` maps names to the modules that they are imported from on
    first use; import those under `TYPE_CHECKING` too.
    """
    package, lazy = namespace["__name__"], lazy or {}

    def get_lazy(name: str) -> object:
        if name not in lazy:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = value = getattr(import_module(lazy[name], package), name)
        _set_home(value, package)
        return value

    for name in namespace["__all__"]:
        _set_home(namespace.get(name), package)
    namespace["__dir__"] = lambda: sorted({*namespace["__all__"], *lazy})
    if lazy:
        namespace["__getattr__"] = get_lazy


def _set_home(value: object, package: str) -> None:
    if isinstance(value, type | FunctionType):
        for item in getattr(value, "__mro__", [value]):  # help() names the base classes too
            if item.__module__.startswith("svir_") and "._" in item.__module__:
                item.__module__ = package
