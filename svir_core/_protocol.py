"""All that a client knows of a wire protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ._decoding.decoder import BaseDecoder
from ._encoding.encoder import BaseEncoder
from ._values.answer import Model
from ._values.errors import Error
from ._values.jsontext import count, mend

_WINDOW_KEYS = (
    ["context_length"],
    ["context_window"],
    ["max_context_length"],
    ["max_model_len"],
    ["max_input_tokens"],
    ["meta", "n_ctx"],
)


@dataclass(frozen=True, repr=False)
class WireProtocol:
    """The type of each protocol package's `PROTOCOL`."""

    name: str
    Encoder: type[BaseEncoder]
    Decoder: type[BaseDecoder]
    _path: str
    # For each adjustment that the encoder can make, a pattern for the refusals that call for it.
    _refusals: Mapping[str, str]
    _key_header: tuple[str, str] = ("authorization", "Bearer ")
    _headers: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<WireProtocol {self.name}>"


def read_models(page: object) -> tuple[list[Model], str | None]:
    """Read a page of a list of models. Also return the id after which the next page starts."""
    top = page if isinstance(page, dict) else {"data": page}
    entries = top.get("data", False)
    if entries is None:  # Ollama, without models
        entries = []
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("id"), str) and entry["id"]
        for entry in entries
    ):
        raise Error("protocol", "the response is no list of models")
    models = []
    for entry in entries:
        windows = (count(entry, *path) for path in _WINDOW_KEYS)
        models.append(Model(mend(entry["id"]), context_tokens=next(filter(None, windows), None)))
    if top.get("has_more") is not True:
        return models, None
    if not isinstance(last := top.get("last_id"), str) or not last:
        raise Error("protocol", "the list of models has more pages, but does not say where")
    return models, mend(last)
