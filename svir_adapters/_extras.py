"""Turning a failed import of an optional dependency into advice on which extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

# Each of these extras installs anyio, so any of them will do for code that needs only anyio.
STACKS = "aiohttp", "httpx", "httpx2", "trio"


@contextmanager
def needs(*extras: str) -> Iterator[None]:
    """Name these extras if an import in the block fails.

    Where blocks are nested, the outermost one wins, because it is what the user tried to import.
    """
    try:
        yield
    except ModuleNotFoundError as missing:
        choice = " or ".join(f"svir[{extra}]" for extra in extras)
        raise ModuleNotFoundError(
            f"this part of svir needs {missing.name}: install the extra {choice}",
            name=missing.name,
        ) from None
