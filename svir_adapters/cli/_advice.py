"""Rewording an error for the command line, so that it names flags instead of Python arguments."""

import re
from argparse import Namespace

from svir_core import Error

_REWORDINGS = {
    r" The server's [\w ]+ in server_message\.": "",
    r", as Retry\.\w+ does": "",
    r"; raise (Limits\.\w+|the limits)[^.]*": "",
    r"Timeout\.\w+": "--timeout",
    r"allow_http=True": "--allow-http",
    r"as api_key or in headers": "with --api-key-env",
    r"\bapi_key_env\b": "--api-key-env",
    r"\bkey_header\b": "--key-header",
    r"\bClient\.ollama\b": "--protocol ollama",
    r"\bnum_ctx\b": "--num-ctx",
    r', or pass adapt="all" to ask for it in the prompt': "",
    r"\bmax_tokens\b": "--max-tokens",
    r"; look at `finish` first": "",
    r"`(seed|temperature)`": r"--\1",
    r"`?\breasoning_effort\b`?": "--effort",
    r"`?\bweb_search\b`?": "--search",
}

# The flags that may help with each kind of error.
_FLAGS = {
    "authentication": ["--api-key-env", "--key-header"],
    "invalid_request": ["--url", "--model", "--protocol"],
    "protocol": ["--protocol"],
    "rate_limited": ["--retries"],
    "timeout": ["--timeout"],
    "transport": ["--url", "--retries"],
    "truncated_stream": ["--retries"],
    "unavailable": ["--retries"],
}


def describe(error: Error, arguments: Namespace) -> str:
    # A code or a field's name would read as Python, and the server's message follows anyway.
    text = re.sub(r" \[(code|param) \S+( param \S+)?\]", "", str(error))
    if error.kind != "attachment":  # that quotes a file's name, which must not be reworded
        for python, plain in _REWORDINGS.items():
            text = re.sub(python, plain, text)
    flags = [flag for flag in _FLAGS.get(error.kind, []) if _takes(arguments, flag)]
    if unnamed := [flag for flag in flags if flag not in text]:
        text += f" See {', '.join(unnamed)}."
    if error.server_message:
        text += f"\nThe server said: {error.server_message}"
    return text


def _takes(arguments: Namespace, flag: str) -> bool:
    """Say whether the command that was run has this flag."""
    return flag.removeprefix("--").replace("-", "_") in arguments
