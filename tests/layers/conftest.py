from ..client.conftest import anyio_backend, mock

__all__ = ["anyio_backend", "mock"]
