"""An estimate of a request's tokens that errs high: a client believes any count."""

import string

from svir_core import Request, WireProtocol
from svir_core._encoding.body import ImageBytes

# Tokenizers join these into words of four or five. Any other byte may be a token of its own.
_IN_WORDS = (string.ascii_lowercase + " ").encode()
_TOKENS_OF_AN_IMAGE = 6_000  # the vendors scale a larger one down to fewer than these


def estimate_tokens(request: Request, protocol: WireProtocol) -> int:
    tokens = 0
    for piece in protocol.Encoder().lay_out(request):
        if isinstance(piece, ImageBytes):
            tokens += _TOKENS_OF_AN_IMAGE
        elif isinstance(piece, bytes):
            others = len(piece.translate(None, _IN_WORDS))
            tokens += others + (len(piece) - others + 2) // 3
    return tokens
