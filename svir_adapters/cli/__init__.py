"""The `svir` command."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from svir_core import Error

from .._extras import STACKS, needs
from ._arguments import UsageError, parse_arguments
from ._terminal import describe, note

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = parse_arguments(argv)
    try:
        with needs(*STACKS):  # which every command but `decode` does
            command = import_module(f"._{arguments.command}", __name__)
        status: int = command.run(arguments)
        return status
    except UsageError as error:
        note(f"svir: {error}")
        return 2
    except (Error, ImportError) as error:
        note(f"svir: {describe(error) if isinstance(error, Error) else error}")
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as failure:
        # Python would report it once more, when it flushes at the exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(failure, BrokenPipeError):
            return 1 if arguments.command == "check" else 0  # a check that was cut has not passed
        note(f"svir: {failure}")
        return 1
