"""The key of a request: a hash of all that bears on its answer.

Users' caches outlive a release, so nothing here may change the key of a request that has one. A
new field or option may be added to the hash only where it is not at its default.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import anyio.from_thread
import anyio.to_thread

from svir_core import Endpoint, Error, Request, TextFile
from svir_core._values.origin import Origin
from svir_core._values.parts import Attachment
from svir_core._values.request import map_attachments
from svir_core._values.tokens import parts_of

from ..._attachments import Stamp, read_blocks, stamp_of
from .key_form import key_form

Stamps: TypeAlias = dict[str, Stamp]  # by path

_OPTIONS = "headers", "mode", "think", "include_usage", "lean", "adapt", "extra"
_LONG_TEXT = 1000
# Whole names, since to leave out a parameter that chooses the model would give wrong answers.
_SECRET_PARAMETERS = {
    *("key", "apikey", "xapikey", "xgoogapikey", "subscriptionkey"),
    *("token", "accesstoken", "apitoken", "authtoken"),
    *("auth", "authorization", "password", "secret"),
}


class Key(NamedTuple):
    name: str
    files: Stamps

    async def is_current(self) -> bool:
        """Say whether the files are as they were hashed, so that the server got that content."""
        return not self.files or await anyio.to_thread.run_sync(
            _are_unchanged, self.files, abandon_on_cancel=True
        )


async def key_of(request: Request, endpoint: Endpoint, options: Mapping[str, Any]) -> Key:
    has_files = any(isinstance(part, Attachment) for part in parts_of(request))
    if has_files or (request.origin and request.origin.is_large):
        return await anyio.to_thread.run_sync(
            _key_of, request, endpoint, options, has_files, abandon_on_cancel=True
        )
    return _key_of(request, endpoint, options, has_files)


def _key_of(
    request: Request, endpoint: Endpoint, options: Mapping[str, Any], has_files: bool
) -> Key:
    files: Stamps = {}
    call: dict[str, Any] = {
        "url": _without_secrets(endpoint.url_for(request)),
        "protocol": endpoint.protocol.name,
        "request": key_form(_with_digests(request, files) if has_files else request),
        "headers": request.headers,
        "options": {name: options[name] for name in _OPTIONS if name in options},
        "scope": _scope_of(request),
    }
    if origin := request.origin:  # which decides how the request is fitted to this backend
        call["origin"] = _origin_form(request, origin, endpoint)
    text = json.dumps(_canonical(call, bool(origin)), separators=(",", ":"))
    return Key(f"svir:{hashlib.sha256(text.encode()).hexdigest()}", files)


def _origin_form(request: Request, origin: Origin, endpoint: Endpoint) -> list[object]:
    """On one protocol the backend gets the caller's own JSON, which holds more than the values."""
    form: list[object] = [origin.protocol, origin.default_max_tokens, [*origin.headers]]
    if origin.protocol == endpoint.protocol.name:
        digest = hashlib.sha256()
        limit = request.max_tokens or origin.default_max_tokens
        for piece in endpoint.protocol.Encoder().lay_out(
            dataclasses.replace(request, max_tokens=limit)
        ):
            digest.update(piece if isinstance(piece, bytes) else b"")
        form.append(digest.hexdigest())
    return form


def _canonical(value: Any, shortens: bool, keep_order: bool = False) -> Any:
    """Write equal values alike. But a model follows the order of a schema's `properties`.

    `shortens` puts a digest in the place of each long text. It is for a gateway's requests, since
    `json.dumps` would keep all other callers waiting while it escapes such a text.
    """
    if isinstance(value, str):
        if not shortens or len(value) < _LONG_TEXT:
            return value
        # No request can hold a NaN, so none can pass off a digest as the text.
        return [math.nan, hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()]
    if isinstance(value, dict):
        names = value if keep_order else sorted(value)
        return {name: _canonical(value[name], shortens, name == "properties") for name in names}
    if isinstance(value, list):
        return [_canonical(item, shortens) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _scope_of(request: Request) -> object:
    try:
        return json.loads(json.dumps(request.context.get("cache_scope")))
    except (TypeError, ValueError, RecursionError):
        detail = "cache_scope must be JSON, such as a string or a number; convert it with str()"
        raise Error("config", detail, unsent=True) from None


def _without_secrets(url: str) -> str:
    address, _, query = url.partition("?")
    kept = "&".join(parameter for parameter in query.split("&") if not _is_secret(parameter))
    return f"{address}?{kept}" if kept else address


def _is_secret(parameter: str) -> bool:
    name = parameter.partition("=")[0]
    return name.lower().replace("-", "").replace("_", "") in _SECRET_PARAMETERS


def _with_digests(request: Request, files: Stamps) -> Request:
    """Put a digest in place of each attachment's content, and note the files that were read."""

    def digested(part: Attachment) -> Attachment:
        if isinstance(part, TextFile):
            part = dataclasses.replace(part, escaped_len=None)
        if part.path is not None:
            return dataclasses.replace(part, path=None, data=_hash_file(part.path, files).encode())
        if part.data is not None:
            return dataclasses.replace(part, data=hashlib.sha256(part.data).hexdigest().encode())
        return part

    return request.replace(messages=[map_attachments(each, digested) for each in request.messages])


def _hash_file(path: str, files: Stamps) -> str:
    digest = hashlib.sha256()
    try:
        for block in read_blocks(path, files.setdefault(path, stamp_of(path))):
            anyio.from_thread.check_cancelled()
            digest.update(block)
    except Error as error:
        error.unsent = True
        raise
    return digest.hexdigest()


def _are_unchanged(files: Stamps) -> bool:
    try:
        return all(stamp_of(path) == stamp for path, stamp in files.items())
    except Error:
        return False
