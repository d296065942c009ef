"""Naming the extra that an import needs."""

from collections.abc import Iterator
from contextlib import contextmanager

STACKS = "aiohttp", "httpx", "httpx2", "trio"  # for a part that needs only anyio, which each brings


@contextmanager
def needs(*extras: str) -> Iterator[None]:
    """Where one part imports another, the outer one's extras are named: the user asked for it."""
    try:
        yield
    except ModuleNotFoundError as missing:
        choice = " or ".join(f"svir[{extra}]" for extra in extras)
        raise ModuleNotFoundError(
            f"this part of svir needs {missing.name}: install the extra {choice}",
            name=missing.name,
        ) from None
