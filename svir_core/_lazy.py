"""Names that a package imports on first use, so that a program pays only for what it uses."""

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_getattr(package: str, **modules: str) -> Callable[[str], object]:
    """Return a `__getattr__` for `package`. Each keyword maps a name to the module that has it."""

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return get
