"""Request bodies in gzip and zstd."""

import gzip
import json
import random
import sys

import pytest

from svir_adapters.testing import Reply

from ..server.hosting import HTTP

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESS = {"gzip": gzip.compress, "zstd": zstd.compress}
TEXT = random.Random(0).randbytes(400_000).hex() + "x" * 1_000_000
BODY = json.dumps({"model": "m", "input": TEXT}).encode()

pytestmark = pytest.mark.parametrize("encoding", COMPRESS)


def post(served, encoding, data):
    headers = {"content-encoding": encoding}
    return HTTP.post(f"{served.url}/v1/responses", content=data, headers=headers).status_code


@pytest.mark.parametrize("frames", [[BODY], [BODY[:10], b"", BODY[10:]]], ids=["one", "three"])
def test_a_body_of_exactly_the_limit_is_read(gateway, encoding, frames):
    served = gateway("chat", Reply("Hello."), max_body=len(BODY))
    assert post(served, encoding, b"".join(map(COMPRESS[encoding], frames))) == 200
    assert served.backend.requests[0].json()["messages"][0]["content"] == TEXT


def test_a_body_that_is_too_large_or_damaged_is_refused(gateway, encoding):
    served, compress = gateway("chat", Reply("Hello."), max_body=len(BODY)), COMPRESS[encoding]
    for data in compress(BODY + b" "), compress(b"") * 5000:
        assert post(served, encoding, data) == 413
    for data in b"", BODY, compress(BODY)[:-1], compress(BODY) + b"more":
        assert post(served, encoding, data) == 400
    assert post(served, f"{encoding}, br", b"") == 415 and not served.backend.requests
