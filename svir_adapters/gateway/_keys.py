"""The callers' keys, of which a gateway needs to know only the digests."""

import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence
from typing import Any


class Keys:
    """An `authenticate` function for a `Gateway`, which admits the holders of some named keys.

        keys = Keys({"ada": ADAS_DIGEST, "ci": CI_DIGEST}, models={"ci": ["small"]})

    digests: the SHA-256 of each key in hexadecimal, by the name that the log is to show.
    models: for some of those names, the only models of a `Router` that the key may use.

    The request's context gets `key_name`, and for a key with a list, `models`.
    """

    def __init__(
        self, digests: Mapping[str, str], *, models: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        models = models or {}
        if not all(re.fullmatch(r"[0-9a-fA-F]{64}", digest) for digest in digests.values()):
            raise ValueError("a digest must be a SHA-256, as 64 hexadecimal digits")
        if len({digest.lower() for digest in digests.values()}) < len(digests):
            raise ValueError("two names have the same digest")
        if models.keys() - digests.keys():
            raise ValueError("models has a name that digests lacks")
        if any(isinstance(names, str) for names in models.values()):
            raise TypeError("the models of a key must be a list of names")
        self._contexts: list[tuple[bytes, dict[str, Any]]] = []
        for name, digest in digests.items():
            limit = {"models": tuple(models[name])} if name in models else {}
            self._contexts.append((bytes.fromhex(digest), {"key_name": name, **limit}))

    def __call__(self, key: str | None) -> dict[str, Any] | None:
        if not key:
            return None
        given = hashlib.sha256(key.encode()).digest()
        # Every digest is compared, so the time taken does not depend on which one matches.
        found = [context for known, context in self._contexts if hmac.compare_digest(known, given)]
        return dict(found[0]) if found else None
