"""Removing a request's credentials from whatever the server says in return.

Servers and proxies quote keys in their errors: whole, cut short, masked in the middle, or escaped
as JSON, HTML or part of a URL. Errors end up in logs, and a gateway passes them to its callers.

The text is split into tokens, which are runs of the characters that keys and escapes are made of.
A token is replaced as a whole if, once unescaped, it contains a secret or a block of one. The
blocks are the secret's first eight characters, its next eight, and so on, and also its last eight.
So any quotation of the start or the end is found from 8 characters on, and any other from 15.

It would be simpler to look for every run of eight characters, but that would give the key away. A
gateway's caller can make a server echo any text, for example as a model's name. Knowing seven
characters, it could try each possible eighth, see which one is replaced, and so walk along the key.
With blocks, it has to guess eight characters at once.
"""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from svir_core import Error
from svir_core._values.checks import freeze

REDACTED = "[redacted]"

_BLOCK = 8
_SHORTEST_SECRET = 4
# People give these to servers that need no key. Replacing them would only garble messages.
_PLACEHOLDERS = {"none", "empty", "dummy", "ollama", "unused"}
_TOKEN_CHARACTERS = r"A-Za-z0-9_\-+/=.~%\\&#;*•…"
_BACKSLASH_ESCAPE = re.compile(r"\\+(?:u00([0-9a-fA-F]{2})|x([0-9a-fA-F]{2}))?")
# The forms in which servers mask a key: "sk-ab****wxyz", "sk-ab...wxyz" and "sk-ab...".
_MASKED = re.compile(r"[\w-][*•]{4}|[*•]{3}[\w-]*\d|(\.\.\.|…|[*•]{3})[\w-]{4}|-\w+(\.\.\.|…)")
# Headers that hold no secret, and whose values a reader of an error or a response may need.
_PUBLIC_HEADER = re.compile(
    r"(accept|content)(-.+)?|host|origin|user-agent|x-title|traceparent"
    r"|(.+-)?(referer|version|beta|organization|project|request-id|correlation-id)"
)


class Secrets:
    """The credentials that were sent with a request."""

    def __init__(self, values: Iterable[str]) -> None:
        secrets = {
            value
            for value in values
            if len(value) >= _SHORTEST_SECRET and value.lower() not in _PLACEHOLDERS
        }
        self._needles = {needle.lower() for secret in secrets for needle in _needles_of(secret)}
        unusual = re.sub(f"[{_TOKEN_CHARACTERS}]", "", "".join(secrets))
        self._token = f"[{_TOKEN_CHARACTERS}{re.escape(''.join(sorted(set(unusual))))}]+"

    def scrub(self, value: Any) -> Any:
        """Return a copy of any JSON value, without the secrets in its strings, keys and numbers."""
        if not self._needles:
            return value
        if isinstance(value, str):
            is_suspect = self._is_in(value) or _MASKED.search(value)
            return re.sub(self._token, self._scrub_token, value) if is_suspect else value
        if isinstance(value, Mapping):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [*map(self.scrub, value)]
        return REDACTED if type(value) is int and self._is_in(str(value)) else value

    def scrub_headers(self, headers: Sequence[tuple[str, str]]) -> Sequence[tuple[str, str]]:
        """Every response passes through here, so one search over all its headers comes first."""
        text = " ".join(map(" ".join, headers)) if self._needles else ""
        may_be_masked = "***" in text or "..." in text or not text.isascii()
        if not (may_be_masked or (text and self._is_in(text))):
            return headers
        return [(self.scrub(name), self.scrub(value)) for name, value in headers]

    def scrub_error(self, error: Error) -> Error:
        """Remove the secrets from each field of an error that holds text or JSON, and return it."""
        for name, value in vars(error).items():
            is_json = type(value) is str or isinstance(value, Mapping | list)
            if is_json and (clean := self.scrub(value)) != value:
                setattr(error, name, freeze(name, clean) if isinstance(clean, dict) else clean)
        return error

    def _scrub_token(self, token: re.Match[str]) -> str:
        text = token[0]
        if _MASKED.search(text):
            return REDACTED
        without_period = text.rstrip(".")
        return REDACTED + text[len(without_period) :] if self._is_in(text) else text

    def _is_in(self, text: str) -> bool:
        for _ in range(4):  # each proxy on the way may have escaped the text once more
            if any(map(text.lower().__contains__, self._needles)):
                return True
            if (plainer := _unescape(text)) == text:
                break
            text = plainer
        return False


def possible_secrets(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield what looks like a secret in a client's headers, since any name may be a key's.

    That is a run of 16 characters or more, or of 8 or more with a digit. A shorter one is more
    likely a name such as "platform" or "max_tokens", which errors use for other reasons.
    """
    for name, value in headers.items():
        if not _PUBLIC_HEADER.fullmatch(name):
            for run in re.findall(r"""[^\s"',;:/=]{8,}""", value):
                if len(run) >= 16 or re.search(r"\d", run):
                    yield run


def _needles_of(secret: str) -> Iterable[str]:
    """Yield the strings whose presence shows that a text quotes this secret."""
    yield secret
    yield _unescape(secret) or secret
    if len(secret) <= _BLOCK:
        return
    # In a key like "sk-no-key-required", a block may lie in a word that ordinary messages use.
    words = " ".join(re.findall(r"(?<![A-Za-z0-9])[a-z]{8,12}(?![A-Za-z0-9])", secret))
    for start in *range(0, len(secret) - _BLOCK, _BLOCK), len(secret) - _BLOCK:
        if (block := secret[start : start + _BLOCK]) not in words:
            yield block
    # Base64 spells the secret in one of three ways, depending on how much text comes before it.
    for offset in range(3):
        data = secret.encode()[offset:]
        yield b64encode(data[: len(data) // 3 * 3]).decode()


def _unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1] or escape[2]
        return chr(int(code, 16)) if code else ""

    # `html.unescape` raises on a character reference with thousands of digits.
    text = re.sub(r"&#\d{9,}", "", _BACKSLASH_ESCAPE.sub(character, text))
    return html.unescape(unquote(text))
