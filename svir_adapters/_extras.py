"""Naming the extra that an import needs."""

from collections.abc import Iterator
from contextlib import contextmanager

STACKS = "aiohttp", "httpx", "httpx2", "trio"  # for a part that needs only anyio, which each brings


@contextmanager
def needs(*extras: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        choice = " or ".join(f"svir[{extra}]" for extra in extras)
        raise ImportError(
            f"this part of svir needs {missing.name}: install the extra {choice}",
            name=missing.name,
        ) from None
