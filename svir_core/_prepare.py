"""From a request as its program or its caller made it, to the one that a protocol is sent."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from ._fitting.fit import fit
from ._fitting.fitted import Adapt, Fitted
from ._fitting.strict import fit_strict
from ._protocol import WireProtocol
from ._values.errors import Error
from ._values.request import Request, with_fields

if TYPE_CHECKING:
    from .server._role import ServerRole


def adapt_level(request: Request, adapt: Adapt) -> Adapt:
    """A program's author can mend a request, but a gateway's caller cannot."""
    return "all" if adapt and request.origin else adapt


def fit_request(request: Request, protocol: WireProtocol, adapt: Adapt = True) -> Fitted:
    """Fit a request to a backend's protocol, or raise `unsupported`.

    A `Client` does this by itself, just before it encodes. A caller's request on its own protocol
    is left as it is.
    """
    if not (origin := request.origin):
        return fit(Fitted(request), protocol.name, adapt)
    adapt = adapt_level(request, adapt)
    _check_model(request, protocol)
    if origin.is_fixed(request, "max_tokens") and "max_tokens" not in origin.fixed:
        # A layer has changed the limit without `replace`. Record it as the operator's now, since
        # svir's own changes will soon make it differ from the caller's too.
        request = request.replace(max_tokens=request.max_tokens)
    if request.max_tokens is None and protocol.api.needs_max_tokens:
        request = with_fields(request, max_tokens=origin.default_max_tokens)
    role_named, translate = _server_functions()
    if origin.protocol == protocol.name:
        overruled = tuple(filter(origin.body.get, protocol.Encoder.format.safeguards))
        return Fitted(
            role_named(protocol.name).for_own_protocol(request, origin.as_read), overruled
        )
    fitted = fit(translate(request, origin, protocol.name, bool(adapt)), protocol.name, adapt)
    return fit_strict(fitted, protocol.name) if adapt else fitted


@cache
def _server_functions() -> tuple[Callable[[str], "ServerRole"], Callable[..., Fitted]]:
    """These are imported late, since most programs play no server, and once, since that is slow."""
    from .server._role import role_named
    from .server._translation import translate

    return role_named, translate


def _check_model(request: Request, protocol: WireProtocol) -> None:
    """Keep a caller from reaching a model that the operator did not choose for it."""
    assert request.origin
    is_fixed, choices = request.origin.is_fixed(request, "model"), request.origin.model_choices
    if is_fixed and choices:
        detail = f"`{choices[0]}` chooses a model, and here the operator does; do without it"
        raise Error("invalid_request", detail, param=choices[0], unsent=True)
    if not is_fixed and protocol.api.names_a_resource(request.model):
        detail = "only the operator may name a tuned model, or a model by its full path"
        raise Error("invalid_request", detail, param="model", unsent=True)
