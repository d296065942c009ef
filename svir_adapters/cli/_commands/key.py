"""`svir key` makes a key for a caller of the gateway. It needs no extra."""

import hashlib
import secrets
from argparse import Namespace

from .._arguments import UsageError
from .._terminal import note, result, toml_key


def run(arguments: Namespace) -> int:
    name: str = arguments.name
    if not name or not name.isprintable() or name != name.strip():
        raise UsageError("the name must be printable, with no space at its ends")
    key = f"svir-{secrets.token_urlsafe(32)}"
    digest = hashlib.sha256(key.encode()).hexdigest()
    result(f'{key}\n\n[keys.{toml_key(name)}]\nsha256 = "{digest}"')
    note("Give the first line to its holder, and add only the table to the config file.")
    return 0
