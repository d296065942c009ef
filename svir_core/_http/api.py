"""How a protocol uses HTTP: its URLs, the header for its key, and its list of models."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlencode

from .._values.answer import Model
from .._values.errors import Error
from .._values.jsontext import count, well_formed

HAS_VERSION = re.compile(r"/v\d+(?:\.\d+)?(?:(?:alpha|beta)\d*)?(?:/|$)|/deployments/")
_CONTEXT_KEYS = (
    ["context_length"],
    ["context_window"],
    ["max_context_length"],
    ["max_model_len"],
    ["max_input_tokens"],
    ["meta", "n_ctx"],
)


@dataclass(frozen=True, kw_only=True)
class HttpApi:
    """The usual URL layout: one request path for every model, and `/models` beside it.

    A protocol with another layout overrides these methods in its own package.
    """

    path: str  # the request path, which follows the base URL
    vendor: str  # the vendor's name in OpenTelemetry's conventions
    vendor_url: str
    version: str = "/v1"  # added to a base URL that has none
    key_header: str = "authorization"
    headers: Mapping[str, str] = field(default_factory=dict)
    needs_max_tokens: bool = False
    overflow_advice: str = ""  # what to do when the server says that a prompt does not fit

    def base_url(self, given: SplitResult) -> SplitResult:
        """Normalise a URL that may be the server's root, a versioned path or the full endpoint."""
        path = given.path.rstrip("/")
        if path.endswith(self.path):
            path = path.removesuffix(self.path)
        elif not HAS_VERSION.search(path):
            path += self.version
        return given._replace(path=path)

    def request_url(self, base: SplitResult, model: str) -> str:
        return extend_url(base, self.path)

    def names_a_resource(self, model: str) -> bool:
        """Say whether a model's name is a path of its own on the server, as a tuned model's is."""
        return False

    def key_header_at(self, base: SplitResult) -> str:
        return self.key_header

    def vendor_at(self, base: SplitResult) -> str:
        return self.vendor

    def models_url(self, base: SplitResult, cursor: str | None) -> str:
        return extend_url(base, "/models", after_id=cursor)

    def context_sizes_url(self, base: SplitResult) -> str | None:
        """Return the URL of a second list of models, if only that has their context sizes."""
        return None

    def with_advice(self, error: Error) -> Error:
        """Add this protocol's advice to an error's detail, and return the error."""
        if error.kind == "context_overflow" and self.overflow_advice not in error.detail:
            error.detail += f"; {self.overflow_advice}"
        return error

    def read_models(self, page: object) -> tuple[list[Model], str | None]:
        """Return the models on a page of the list, and the cursor of the next page if any."""
        top = page if isinstance(page, dict) else {"data": page}
        entries = top.get("data", False)
        if not isinstance(entries, list | None):  # Ollama sends null when it has no models
            raise no_list_of_models()
        models = [_read_model(entry) for entry in entries or ()]
        if top.get("has_more") is not True:
            return models, None
        if not isinstance(last := top.get("last_id"), str) or not last:
            raise Error("protocol", "the list of models has more pages, but does not say where")
        return models, well_formed(last)


def extend_url(base: SplitResult, path: str, **parameters: str | None) -> str:
    """Add to the path, and add the parameters that have a value to the query."""
    added = urlencode({name: value for name, value in parameters.items() if value})
    query = "&".join(filter(None, [base.query, added]))
    return base._replace(path=base.path + path, query=query).geturl()


def no_list_of_models() -> Error:
    return Error("protocol", "the response is not a list of models")


def _read_model(entry: object) -> Model:
    if not isinstance(entry, dict) or not isinstance(entry.get("id"), str) or not entry["id"]:
        raise no_list_of_models()
    sizes = (count(entry, *path) for path in _CONTEXT_KEYS)
    names = (name for key in ("display_name", "name") if isinstance(name := entry.get(key), str))
    return Model(
        well_formed(entry["id"]),
        context_tokens=next(filter(None, sizes), None),
        name=next(map(well_formed, filter(None, names)), None),
    )
