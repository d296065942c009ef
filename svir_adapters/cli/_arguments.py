"""The commands and their options."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence

from svir_core import anthropic_messages, openai_chat, openai_responses

PROTOCOLS = {
    package.PROTOCOL.name: package.PROTOCOL
    for package in (openai_chat, anthropic_messages, openai_responses)
}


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
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, details: str) -> ArgumentParser:
        description = f"{summary.capitalize()}. {details}"
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    ask = command(
        "ask",
        "stream the answer to a prompt",
        "Reasoning, and a line of tokens and speed, go to standard error.",
    )
    ask.add_argument("prompt", metavar="PROMPT", help="what to ask; - reads standard input")
    ask.add_argument("--system", metavar="TEXT", help="the system prompt")
    ask.add_argument(
        "--attach",
        metavar="FILE",
        action="append",
        default=[],
        help="send an image, a PDF or UTF-8 text with the prompt; may be repeated",
    )
    ask.add_argument(
        "--max-tokens",
        metavar="N",
        type=_positive,
        help="cut the answer after N tokens (on messages, which needs a limit: 4096)",
    )
    _add_json(ask, "print the whole answer, as Completion.to_dict() gives it")
    _add_server(ask, with_model=True)

    command("demo", "replay two recorded answers", "It needs no server and no key.")

    models = command("models", "list a server's models", "One a line, with its context if known.")
    _add_server(models, with_model=False)

    decode = command(
        "decode",
        "read a captured response body",
        "It shows the answer, its finish, usage and repairs, or the error.",
    )
    decode.add_argument("file", metavar="FILE", help="server-sent events; - is standard input")
    decode.add_argument("--strict", action="store_true", help="repair nothing")
    _add_json(decode, "print the whole answer, as Completion.to_dict() gives it")
    _add_protocol(decode)

    check = command(
        "check",
        "hold a server to its protocol",
        "It tries text, usage, a length cut, a tool call, a schema and an unknown model, and exits "
        "with 1 if a row fails.",
    )
    _add_json(check, "print the rows as JSON")
    _add_server(check, with_model=True)
    return parser.parse_args(argv)


def _add_json(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--json", action="store_true", help=help)


def _add_protocol(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--protocol", choices=PROTOCOLS, default="chat", help="the wire protocol (default: chat)"
    )


def _add_server(parser: ArgumentParser, with_model: bool) -> None:
    parser.add_argument(
        "--url",
        default=os.environ.get("SVIR_URL"),
        help="the server, such as http://localhost:8080/v1 (default: $SVIR_URL)",
    )
    if with_model:
        parser.add_argument(
            "--model",
            default=os.environ.get("SVIR_MODEL"),
            help="the model (default: $SVIR_MODEL, else the server's only one)",
        )
    parser.add_argument(
        "--api-key-env", metavar="NAME", help="the environment variable that holds the API key"
    )
    parser.add_argument(
        "--allow-http", action="store_true", help="allow a key over plain HTTP to another host"
    )
    _add_protocol(parser)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)
