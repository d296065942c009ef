"""What people first try, coming from another library, fails with the right way in its message."""

import json

import pytest

from svir_adapters import Client
from svir_adapters.layers import Retry, Timeout
from svir_adapters.typed import Tools, parse
from svir_core import Request

URL = "http://models.test"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Retry(3), "Retry.transient"),
        (lambda: Timeout(3), "Timeout.first_token"),
        (lambda: Client(URL, layers=[Retry]), "Retry.transient"),
        (lambda: aiter(Client(URL).stream(Request("m"))), "async with"),
        (lambda: Request("m", [{"role": "user", "content": "Hi"}]), "from_openai"),
        (lambda: Request("m", tools=[json.dumps]), "Tools"),
        (lambda: Request("m", response_format=int), "schema_of"),
        (lambda: Tools([json.dumps]), "one by one"),
        (lambda: parse("{}", dict), "Completion"),
        (lambda: Request.from_dict(json.dumps(Request("m").to_dict())), "it is a str"),
    ],
)
def test_the_error_for_a_common_mistake_names_the_correct_usage(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
