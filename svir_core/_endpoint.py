"""Where a request goes, and the headers that go with it."""

import ipaddress
import re
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from ._encoding.body import Body
from ._protocol import WireProtocol, protocol_named
from ._values.checks import Headers, check, header_dict
from ._values.errors import Error
from ._values.request import Request

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_NAMES_A_SECRET = re.compile(
    r"(api.?key|jwt)$|authoriz|authentic|(^|[^a-z])auth($|[^a-z])|secret|passw|credential"
)
_NOT_A_SECRET = re.compile(r"idempotency|cache|routing|shard|partition|affinity")
_SIGNED_URL_PARAMETERS = ("sig", "signature", "code")
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}
_OWN_HEADERS = {"accept", "content-type", "host", *_FRAMING_HEADERS}
_URL_PUNCTUATION = "%/?:@!$&'()*+,;="


class Endpoint:
    """The URL and headers for requests to one server. Invalid settings raise a `config` error.

    >>> endpoint = Endpoint("https://example.com", protocol="messages", api_key="secret")
    >>> endpoint.url_for(Request("my-model").user("Hello"))
    'https://example.com/v1/messages'
    >>> endpoint.headers(b"{}")["x-api-key"]
    'secret'

    base_url: the server's root, its path with the API version, or the full endpoint.
    protocol: the server's protocol, as a name such as "messages" or a package's `PROTOCOL`.
    api_key: the key, which is sent in the protocol's usual header or in `key_header`.
    key_header: the name of the header for the key. "authorization" sends a bearer token.
    headers: extra headers for every request.
    allow_http: whether a key may be sent unencrypted to another machine.
    """

    def __init__(
        self,
        base_url: str,
        *,
        protocol: WireProtocol | str = "chat",
        api_key: str | None = None,
        headers: Headers = (),
        allow_http: bool = False,
        key_header: str | None = None,
    ) -> None:
        check("base_url", base_url, str)
        check("protocol", protocol, WireProtocol | str)
        check("allow_http", allow_http, bool)
        check("key_header", key_header, str | None)
        self._protocol = protocol_named(protocol) if isinstance(protocol, str) else protocol
        self._api = self._protocol.api
        self._base = base = self._api.base_url(_split(base_url.strip()))
        self._key_header = (
            self._api.key_header_at(base) if key_header is None else key_header.lower()
        )
        if not _HEADER_NAME.fullmatch(self._key_header) or self._key_header in _OWN_HEADERS:
            raise Error("config", "key_header is not a valid header name, or is reserved")
        self._may_send_key = (
            allow_http or base.scheme == "https" or is_loopback(base.hostname or "")
        )
        self._api_key = api_key
        self._headers = header_dict(headers)
        self.headers(None)

    def __repr__(self) -> str:
        return f"<Endpoint {self._base._replace(query='').geturl()}{self._api.path}>"

    @property
    def protocol(self) -> WireProtocol:
        """The protocol that the server speaks."""
        return self._protocol

    @property
    def vendor(self) -> str:
        """Whose protocol the server speaks, as OpenTelemetry's conventions name the vendor."""
        return self._api.vendor_at(self._base)

    def url_for(self, request: Request) -> str:
        """Where to POST the body of this request."""
        return self._api.request_url(self._base, request.model)

    def models_url(self, cursor: str | None = None) -> str:
        """Where to GET the list of models, or the page that follows `cursor`."""
        return self._api.models_url(self._base, cursor)

    def context_sizes_url(self) -> str | None:
        """Where to GET a second list of models, on a server that gives context sizes only there."""
        return self._api.context_sizes_url(self._base)

    def headers(
        self, body: Body | bytes | None, extra: Headers = (), *, api_key: str | None = None
    ) -> dict[str, str]:
        """Return the headers for a POST of `body`, or for a GET if it is None.

        `extra` (a request's own headers) and `api_key` override those of the endpoint.
        """
        headers = {"accept": "application/json"}
        if body is not None:
            headers = {
                "content-type": "application/json",
                "accept": self._protocol.framing.media_type,
                "content-length": str(len(body)),
            }
        headers |= self._api.headers
        if (key := self._api_key if api_key is None else api_key) is not None:
            check("api_key", key, str)
            if not key.strip():
                raise Error("config", "the API key is empty; give none if the server needs none")
            scheme = "Bearer " if self._key_header == "authorization" else ""
            headers[self._key_header] = scheme + key.strip()
        given = self._headers | header_dict(extra)
        if given.keys() & _FRAMING_HEADERS:
            raise Error(
                "config", "do not set Content-Length or Transfer-Encoding; svir handles them"
            )
        headers |= {name: value.strip(" \t") for name, value in given.items()}
        self._check(headers)
        return headers

    def secrets_in(self, headers: Headers) -> list[str]:
        """Return the credentials in a request with these headers, and those in the URL's query."""
        secrets = []
        for name, value in header_dict(headers).items():
            if name == "cookie":
                secrets += [pair.split("=", 1)[-1].strip() for pair in value.split(";")]
            elif name == self._key_header or is_key_header(name):
                secrets += value.split(maxsplit=1)[-1:]  # without a scheme such as "Bearer"
        # A plus sign in a key is seldom escaped, and must not be read as a space.
        for name, values in parse_qs(self._base.query.replace("+", "%2B")).items():
            if is_key_header(name) or name.lower().endswith(_SIGNED_URL_PARAMETERS):
                secrets += values
        return secrets

    def _check(self, headers: dict[str, str]) -> None:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise Error("config", "a header name is empty or has a character that HTTP forbids")
            if not _HEADER_VALUE.fullmatch(value):
                raise Error(
                    "config",
                    f"the {name} header has a line break or another character that is not "
                    "printable ASCII; take it out",
                )
        if not self._may_send_key and self._has_key(headers):
            raise Error(
                "config",
                "a key would cross the network unencrypted; use https, or pass allow_http=True",
            )

    def _has_key(self, headers: dict[str, str]) -> bool:
        names = [*headers, *parse_qs(self._base.query)]
        return self._key_header in headers or any(map(is_key_header, names))


def is_key_header(name: str) -> bool:
    """Guess from its name whether a header or a query parameter holds a secret."""
    name = name.lower()
    if _NAMES_A_SECRET.search(name):
        return True
    return name.endswith(("key", "token")) and not _NOT_A_SECRET.search(name)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _split(url: str) -> SplitResult:
    """Split a URL into ASCII parts. Errors never quote the URL, because it may hold a key."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = "" if parts.port is None else f":{parts.port}"
        path, query = quote(parts.path, _URL_PUNCTUATION), quote(parts.query, _URL_PUNCTUATION)
    except ValueError:
        host = ""
    if not url.isprintable() or not re.fullmatch(r"[\w.:%-]+", host):
        raise Error("config", "the URL is not valid; give one like http://localhost:8080/v1")
    if parts.scheme not in ("http", "https"):
        raise Error("config", "the URL must start with https:// or http://")
    if "@" in parts.netloc:
        raise Error("config", "the URL holds credentials; pass them as api_key or in headers")
    return SplitResult(parts.scheme, (f"[{host}]" if ":" in host else host) + port, path, query, "")
