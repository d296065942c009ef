"""Separates a server's own statement in an error message from what it quotes of the request.

A message may repeat the user's prompt, and the prompt must not decide how the error is classified.
"""

import re

from .wording import any_of

# A quotation of several words may be the caller's text, unless it is another server's message.
_BEFORE_A_MESSAGE = any_of(
    r"""["'](message|msg|detail|error|raw)\\?["']\s?:""",
    r"\b(error|said|returned|responded with):?|\bmessage=|\A",
)
_WRAPPED_MESSAGE = rf"""{_BEFORE_A_MESSAGE}\s?b?\\?["']"""
# A quotation that is never closed runs to the end, or each quote mark would cost a new scan.
_QUOTATION = r"(?<!\w)" + any_of(
    r'"(?:[^"\\]|\\.?)*+"?',
    r"'(?:[^']|(?<=\w)'(?=\w))*+'?",
    r"`[^`]*+`?",
    r"\u201c[^\u201d]*+\u201d?",
)


def without_quotations(message: str) -> str:
    """Blank out quotations of three or more words, which may come from the user's prompt."""

    def blank(found: re.Match[str]) -> str:
        return "''" if found["quoted"] and found[0].count(" ") >= 2 else found[0]

    return re.sub(rf"(?is){_WRAPPED_MESSAGE}|(?P<quoted>{_QUOTATION})", blank, message)


def first_clause(message: str) -> str:
    """Return the start of a message, up to any punctuation that could introduce a quotation."""
    clause = re.match(
        r"(?i)([\w.]{0,40}(error|exception): ){0,3}([^:\"`{\[\n.]|\.(?! )){0,200}", message
    )
    return without_quotations(clause[0]) if clause else ""
