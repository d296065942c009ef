"""The options and the named constructors that `Client` and `SyncClient` share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Self, TypeAlias, TypedDict, Unpack

from svir_core import Limits, Request, WireProtocol
from svir_core._building.think import Think
from svir_core._decoding.decoder import Mode
from svir_core._fitting.fitted import Adapt
from svir_core._protocol import protocol_named
from svir_core._values.checks import Headers

from ._client.call import Layer
from ._transport import Transport

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]


class Options(TypedDict, total=False):
    api_key: ApiKey | None
    api_key_env: str | None
    key_header: str | None
    headers: Headers
    extra: Mapping[str, Any]
    num_ctx: int | None
    allow_http: bool
    transport: Transport | None
    layers: Sequence[Layer]
    mode: Mode
    limits: Limits
    think: Think
    include_usage: bool
    lean: bool
    adapt: Adapt
    context_tokens: int | None
    idle_timeout: float | None
    count_tokens: Callable[[Request], int] | None


class Constructors(ABC):
    """A constructor for each protocol, with the options of `Client`.

    Only a `base_url` that is left out means the vendor's own. None raises, so that a variable which
    is not set sends nothing anywhere.
    """

    @abstractmethod
    def __init__(
        self, base_url: str, *, protocol: WireProtocol | str, **options: Unpack[Options]
    ) -> None: ...

    @classmethod
    def openai(cls, base_url: str | EllipsisType = ..., **options: Unpack[Options]) -> Self:
        """Make a client of Chat Completions. Without `base_url`, it calls OpenAI."""
        return cls._for_protocol("chat", base_url, options)

    @classmethod
    def anthropic(cls, base_url: str | EllipsisType = ..., **options: Unpack[Options]) -> Self:
        """Make a client of Anthropic's Messages. Without `base_url`, it calls Anthropic."""
        return cls._for_protocol("messages", base_url, options)

    @classmethod
    def responses(cls, base_url: str | EllipsisType = ..., **options: Unpack[Options]) -> Self:
        """Make a client of OpenAI's Responses. Without `base_url`, it calls OpenAI."""
        return cls._for_protocol("responses", base_url, options)

    @classmethod
    def gemini(cls, base_url: str | EllipsisType = ..., **options: Unpack[Options]) -> Self:
        """Make a client of Gemini's own protocol. Without `base_url`, it calls the Gemini API.

        A URL that ends in `/publishers/google` is Vertex. With a project in it, the key is a token.
        """
        return cls._for_protocol("gemini", base_url, options)

    @classmethod
    def ollama(cls, base_url: str = "http://localhost:11434", **options: Unpack[Options]) -> Self:
        """Make a client of Ollama's own protocol. Use `num_ctx` to set the size of the context.

        A prompt that does not fit raises `context_overflow`. Ollama's other endpoints cut it.
        """
        return cls._for_protocol("ollama", base_url, options)

    @classmethod
    def _for_protocol(cls, name: str, base_url: str | EllipsisType, options: Options) -> Self:
        protocol = protocol_named(name)  # imported now, so that no program pays for the others
        url = protocol.api.vendor_url if base_url is ... else base_url
        return cls(url, protocol=protocol, **options)
