"""What a backend gets of a caller's body, by the steps that a gateway takes, with no I/O."""

import json
from dataclasses import replace

from svir_core.server import fit_request, refuse_references, role_named

from ..recordings import PROTOCOLS

HISTORY = {"chat": "messages", "messages": "messages", "responses": "input", "gemini": "contents"}
FOUR = tuple(HISTORY)  # the hosted vendors' protocols, which have blocks, references and searches
HISTORY["ollama"] = "messages"
PAIRS = [(front, back) for front in HISTORY for back in HISTORY]


def read(protocol, body, headers=None, model="m"):
    request = role_named(protocol).read(
        json.loads(json.dumps(body)), model if protocol == "gemini" else None, headers or {}
    )
    refuse_references(request)
    return request.replace(origin=replace(request.origin, default_max_tokens=32_000))


def send(request, protocol):
    """Return the body that a backend gets, and the names for `x-svir-dropped`."""
    fitted = fit_request(request, PROTOCOLS[protocol])
    body = PROTOCOLS[protocol].Encoder().encode(fitted.request)
    return json.loads(bytes(body)), fitted.adjustments


def sent(front, back, body):
    return send(read(front, body), back)[0]


def without_transport(protocol, body):
    """Take out what streaming and `store: false` need."""
    body = {key: value for key, value in body.items() if key != "stream"}
    if protocol == "ollama":
        body = {"truncate": False, "shift": False} | body
    if protocol == "responses":
        body.pop("store", None)
        include = body.pop("include", None) or []
        body["include"] = [name for name in include if name != "reasoning.encrypted_content"]
    return body
