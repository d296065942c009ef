"""Reading the standard proxy variables, so that they mean the same with every HTTP library."""

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from svir_core import Error
from svir_core._endpoint import is_loopback


def proxy_for(url: SplitResult) -> str | None:
    if is_loopback(url.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass  # here, because it is slow to import

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        parts = urlsplit(proxy)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return proxy
    raise Error(
        "transport",
        "the proxy in the environment is not an http:// or https:// URL; change it, or add the "
        "server to NO_PROXY",
        unsent=True,
        retryable=False,
    )
