"""The `svir` command.

`main` parses the arguments (`_arguments`), and runs the module in `_commands` that has the
command's name. A command reads the user's files through `_inputs`, makes its client with
`_connect`, and shows what comes through `_terminal`. Under those, `_pipes` reads and writes the
standard streams. `main` turns a command's exception into a message (`_advice`) and an exit status.
`_serving` has the parts of `svir serve`.
"""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from svir_core import Error

from .._extras import STACKS, needs
from ._advice import describe
from ._arguments import UsageError, parse_arguments
from ._terminal import note

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's own, and return its exit status."""
    try:
        return _run(parse_arguments(argv))
    except KeyboardInterrupt:
        return 130


def _run(arguments: Namespace) -> int:
    try:
        extras = ["serve"] if arguments.command == "serve" else STACKS
        with needs(*extras):  # every command except `decode` and `key` needs an extra
            command = import_module(f"._commands.{arguments.command}", __name__)
        status: int = command.run(arguments)
        return status
    except UsageError as error:
        note(f"svir: {error}")
        return 2
    except Error as error:
        note(f"svir: {describe(error, arguments)}")
        return 1
    except BrokenPipeError:
        # A reader such as `head` closed the pipe because it has enough, which is not a failure. But
        # if the exit status is a verdict, a command that did not finish must not report a pass.
        gives_verdict = arguments.command == "check" or vars(arguments).get("fail_incomplete")
        return 1 if gives_verdict else 0
    except (ImportError, OSError) as failure:
        note(f"svir: {failure}")
        return 1
