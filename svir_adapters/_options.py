"""The options and the named constructors that `Client` and `SyncClient` share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeAlias, TypedDict, Unpack

from svir_core import Limits, WireProtocol, anthropic_messages, openai_chat, openai_responses
from svir_core._internal import Headers, Mode, Think

from ._client.layering import Layer
from ._transport import Transport

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]


class Options(TypedDict, total=False):
    api_key: ApiKey | None
    api_key_env: str | None
    headers: Headers
    allow_http: bool
    transport: Transport | None
    layers: Sequence[Layer]
    mode: Mode
    limits: Limits
    think: Think
    include_usage: bool
    lean: bool
    adapt: bool
    context_tokens: int | None
    idle_timeout: float | None


class Constructors(ABC):
    @abstractmethod
    def __init__(
        self, base_url: str, *, protocol: WireProtocol, **options: Unpack[Options]
    ) -> None: ...

    @classmethod
    def openai(cls, base_url: str, **options: Unpack[Options]) -> Self:
        """Make a client of Chat Completions."""
        return cls(base_url, protocol=openai_chat.PROTOCOL, **options)

    @classmethod
    def anthropic(cls, base_url: str, **options: Unpack[Options]) -> Self:
        """Make a client of Anthropic's Messages."""
        return cls(base_url, protocol=anthropic_messages.PROTOCOL, **options)

    @classmethod
    def responses(cls, base_url: str, **options: Unpack[Options]) -> Self:
        """Make a client of OpenAI's Responses."""
        return cls(base_url, protocol=openai_responses.PROTOCOL, **options)
