"""Callers keep the histories that an earlier release's gateway gave them, signatures included.

The file has the next turn of one conversation for each pair of protocols, as 0.2.0 wrote it.
"""

import json
from pathlib import Path

import pytest

from svir_adapters.testing import Reply

from .relaying import relay

HISTORIES = json.loads((Path(__file__).parent / "stored" / "v2-histories.json").read_bytes())


@pytest.mark.parametrize("history", HISTORIES, ids="{0[caller]}-{0[backend]}".format)
def test_a_signature_that_an_earlier_gateway_gave_out_reaches_its_backend(history):
    received = []

    def backend(request):
        received.append(request.body)
        return Reply("Done.")

    (response,) = relay(history["caller"], history["backend"], backend, **history["body"])
    assert response.status_code == 200
    assert b'"c2lnbmF0dXJl"' in received[0] and b"svir0001" not in received[0]
