"""The commands and their options."""

import math
import os
import re
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import get_args

from svir_core._protocol_table import PROTOCOL_NAMES
from svir_core._values.request import Effort

DEFAULT_MAX_TOKENS = 4096  # on a protocol that needs a limit
_GATEWAY_MAX_TOKENS = 32_000  # an agent's tool call may hold a whole file

_AS_TO_DICT = "print the whole answer, in the form that svir stores"


class UsageError(Exception):
    """The command cannot be run as it was typed."""


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="svir",
        description="Stream answers from language-model servers.",
        epilog="Results go to standard output, and all else to standard error. The exit status is "
        "1 for a failure, 2 for wrong usage and 130 for Ctrl-C. Try: svir demo",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, details: str) -> ArgumentParser:
        description = f"{summary.capitalize()}. {details}"
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    ask = command(
        "ask",
        "stream the answer to a prompt",
        "Reasoning, and a line of tokens and speed, go to standard error.",
    )
    _add_request_options(ask)
    _add_script_options(ask)
    _add_server_options(ask)

    command("demo", "replay two recorded answers", "It needs no server and no key.")

    models = command("models", "list a server's models", "One a line, with its context if known.")
    models.add_argument("--json", action="store_true", help="print the list as JSON")
    _add_server_options(models, model_help=None)

    decode = command(
        "decode",
        "read a captured response body",
        "It shows the answer, its finish, usage and repairs, or the error.",
    )
    decode.add_argument(
        "file", metavar="FILE", help="a stream or a whole answer; - is standard input"
    )
    decode.add_argument("--strict", action="store_true", help="repair nothing")
    decode.add_argument("--json", action="store_true", help=_AS_TO_DICT)
    decode.add_argument(
        "--protocol",
        choices=PROTOCOL_NAMES,
        help="the wire protocol (default: that in a name such as x.messages.sse, else chat)",
    )

    check = command(
        "check",
        "check that a server follows its protocol",
        "It tries text, usage, a length cut, a tool call, a schema and an unknown model, and exits "
        "with 1 if a row fails.",
    )
    check.add_argument("--json", action="store_true", help="print the rows as JSON")
    _add_server_options(check)

    serve = command(
        "serve",
        "serve the clients of every protocol from one server or from several",
        "It logs a line for each request, with no content. It needs the extra svir[serve].",
    )
    _add_gateway_options(serve)
    _add_server_options(serve, "replaces the model of every request (default: $SVIR_MODEL)")

    key = command(
        "key",
        "make a key for a caller of the gateway",
        "It prints the key on the first line, and then the table for the config file.",
    )
    key.add_argument("name", metavar="NAME", type=_text, help="who holds it, as the log will say")
    return parser.parse_args(argv)


def server_options_given(arguments: Namespace) -> list[str]:
    """Return the flags that name a server and are not at their defaults."""
    parser = ArgumentParser()
    _add_server_options(parser)
    defaults = vars(parser.parse_args([]))
    given = (name for name, default in defaults.items() if getattr(arguments, name) != default)
    return [f"--{name.replace('_', '-')}" for name in given]


def _add_request_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the request").add_argument
    add("prompt", metavar="PROMPT", type=_text, help="what to ask; - reads standard input")
    add("--system", metavar="TEXT", type=_text, help="the system prompt")
    add(
        "--attach",
        metavar="FILE",
        action="append",
        default=[],
        help="send UTF-8 text, an image, or any other file that the protocol carries; - is text on "
        "standard input; may be repeated",
    )
    add(
        "--max-tokens",
        metavar="N",
        type=_number(int, least=1),
        help=f"cut the answer after N tokens ({DEFAULT_MAX_TOKENS} if the protocol needs a limit)",
    )
    add("--temperature", metavar="T", type=_number(float, least=0), help="how freely to sample")
    add("--seed", metavar="N", type=int, help="the seed for sampling")
    add("--effort", choices=get_args(Effort), help="how much the model should think first")
    add("--search", action="store_true", help="let the server search the web, and list the sources")
    add("--schema", metavar="FILE", help="a JSON Schema that the answer is to follow")


def _add_script_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for scripts")
    group.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_number(float, least=0.001),
        help="fail if the answer is not whole by then, retries included",
    )
    group.add_argument(
        "--retries",
        metavar="N",
        type=_number(int, least=0),
        default=0,
        help="try up to N more times after a temporary failure (default: 0)",
    )
    group.add_argument(
        "--fail-incomplete",
        action="store_true",
        help="fail, with status 1, if the answer is cut, filtered or refused, or with --schema "
        "is not JSON",
    )
    group.add_argument("--quiet", action="store_true", help="write only errors to standard error")
    output = group.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help=_AS_TO_DICT)
    output.add_argument(
        "--jsonl",
        action="store_true",
        help="print one flat line of JSON: the text, finish and usage, or the error and the text "
        "so far",
    )


def _add_gateway_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the gateway").add_argument
    add(
        "--config",
        metavar="FILE",
        help="a TOML file of backends, models and keys, in place of the options for the server",
    )
    add("--check", action="store_true", help="check the file and the options, and exit")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add(
        "--port",
        metavar="N",
        type=_number(int, least=0),
        default=8000,
        help="the port to listen on; 0 takes a free one (default: %(default)s)",
    )
    add(
        "--client-key-env",
        metavar="NAME",
        help="the environment variable that holds the key which callers must give; needed to "
        "listen beyond this machine",
    )
    add(
        "--max-tokens",
        metavar="N",
        type=_number(int, least=1),
        default=_GATEWAY_MAX_TOKENS,
        help="the limit, if the server needs one and the caller gave none (default: %(default)s)",
    )
    add(
        "--max-body",
        metavar="SIZE",
        type=_size,
        default="64MiB",
        help="the largest request body: a number of bytes, or of KiB, MiB or GiB "
        "(default: %(default)s)",
    )
    add(
        "--workers",
        metavar="N",
        type=_number(int, least=1),
        default=1,
        help="the number of serving processes (default: %(default)s)",
    )
    add(
        "--grace",
        metavar="SECONDS",
        type=_number(float, least=0),
        default=30,
        help="how long requests in progress may go on after SIGTERM or Ctrl-C "
        "(default: %(default)s)",
    )
    add(
        "--log-format",
        choices=["text", "json"],
        default="text",
        help="the form of the log's lines (default: %(default)s)",
    )
    add(
        "--record",
        metavar="FOLDER",
        help="save each request and response there, with its content and without keys",
    )


def _add_server_options(
    parser: ArgumentParser,
    model_help: str | None = "the model (default: $SVIR_MODEL, else the server's only one)",
) -> None:
    """Add what `_connect` reads. Without `model_help`, the command takes no model."""
    add = parser.add_argument_group("the server").add_argument
    add(
        "--url",
        default=os.environ.get("SVIR_URL"),
        help="the server, such as http://localhost:8080/v1 (default: $SVIR_URL)",
    )
    if model_help:
        add("--model", default=os.environ.get("SVIR_MODEL"), help=model_help)
    add(
        "--protocol",
        choices=PROTOCOL_NAMES,
        default="chat",
        help="the wire protocol (default: %(default)s)",
    )
    add(
        "--num-ctx",
        metavar="N",
        type=_number(int, least=1),
        help="the size of the context in tokens, with --protocol ollama",
    )
    add("--api-key-env", metavar="NAME", help="the environment variable that holds the API key")
    add(
        "--key-header",
        metavar="NAME",
        help="the header for the key, if not the protocol's own; authorization is a bearer token",
    )
    add("--allow-http", action="store_true", help="allow a key over plain HTTP to another host")


def _text(text: str) -> str:
    """Python keeps an argument's undecodable bytes as lone surrogates, which no model can read."""
    try:
        text.encode()
    except UnicodeError:
        raise ArgumentTypeError("is not UTF-8 text") from None
    return text


def _number(kind: type[int] | type[float], *, least: float) -> Callable[[str], float]:
    what = "a whole number" if kind is int else "a number"

    def convert(text: str) -> float:
        with suppress(ValueError):
            if least <= (number := kind(text)) < math.inf:
                return number
        raise ArgumentTypeError(f"must be {what}, {least} or more")

    return convert


def _size(text: str) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,17}) ?(?:([kmg])(?:i?b)?)?", text.lower())
    if not found:
        raise ArgumentTypeError("must be a size above 0, such as 1000000 or 16MiB")
    return int(found[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[found[2]]


class _ShowVersion(Action):
    """Unlike argparse's own, this looks the version up only when asked, since that is slow."""

    def __call__(self, parser: ArgumentParser, *unused: object, **more: object) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print("svir", version("svir"))
        except PackageNotFoundError:
            print("svir (not installed, so of no known version)")
        parser.exit()
