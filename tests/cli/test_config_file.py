"""How `svir serve` reads its config file, and `svir key`."""

import hashlib
import re
import tomllib

import pytest

from ..manual.pages import PAGES
from .teams import ADA, key_table

GOOD = """
[backends.local]
url = "http://127.0.0.1:1/v1"

[models.big]
targets = ["local/org/model:8b"]
"""


@pytest.fixture
def check(svir, tmp_path):
    def check(content, *options):
        path = tmp_path / "svir.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return svir("serve", "--config", path, "--check", *options)

    return check


@pytest.mark.parametrize("content", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n")])
def test_check_shows_the_routes_of_a_valid_file(check, content):
    assert check(content) == (0, "The file is valid.\nmodel big: local/org/model:8b\n", "")


def test_all_mistakes_are_reported_at_once_by_their_paths(check):
    status, _, message = check("""
        cach = "answers.db"
        store = "no/such/folder/x.db"
        [backends.a]
        protocol = "anthropic"
        url = "localhost:8080"
        concurrency = true
        api_key_env = "SVIR_NOT_SET"
        [backends.b]
        extra = { since = 2020-01-01 }
        num_ctx = 8192
        [models."*haiku*"]
        targets = ["c/x", "a/"]
        max_tokens = "100"
        [models.gpt-4.1]
        targets = ["a"]
        [models.empty]
        targets = []
        [keys.ada]
        sha256 = "abc"
        models = ["huge"]
    """)
    assert status == 2
    assert {line.strip().split(": ")[0] for line in message.splitlines()[1:]} == {
        *("cach", "store", "keys.ada.sha256", "keys.ada.models"),
        *(f"backends.a.{key}" for key in ("protocol", "url", "concurrency", "api_key_env")),
        *(f"backends.b.{key}" for key in ("url", "extra", "num_ctx")),
        *('models."*haiku*".targets', 'models."*haiku*".max_tokens'),
        *("models.gpt-4", "models.empty.targets"),
    }
    for advice in "did you mean cache?", "SVIR_NOT_SET is not set", 'needs quotes: "gpt-4.1"':
        assert advice in message


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"backends = 1\nmodels = []\nkeys = 2",
        b"[backends]\nurl = 'x'",
        b"a = ",
        b"\xff\xfea\0",
    ],
)
def test_a_file_of_the_wrong_shape_is_status_2(check, content):
    status, _, message = check(content)
    assert status == 2 and "svir.toml" in message


@pytest.mark.parametrize(
    ("top", "backend"),
    [
        ("", 'url = "https://a.test"\napi_key = "hunter2-x"'),
        ("", 'url = "https://a.test"\napi_key_env = "hunter2-x"'),
        ("", 'url = "https://a.test?key=hunter2-x"'),
        ("", 'url = "https://me:hunter2-x@a.test"'),
        ("", 'url = "https://a.test"\nheaders = { Authorization = "Bearer hunter2-x" }'),
        ('cache = "redis://:hunter2-x@127.0.0.1:1"', 'url = "https://a.test"'),
    ],
)
def test_a_secret_is_refused_in_the_file_and_is_not_repeated(check, top, backend):
    status, _, message = check(f'{top}\n[backends.a]\n{backend}\n[models.m]\ntargets = ["a"]')
    assert status == 2 and "hunter2" not in message and len(message.splitlines()) == 2


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ('cache = "svir.toml"' + GOOD, "cache"),
        (GOOD.replace("127.0.0.1", "a.test/${HOST:-localhost}"), "backends.local.url"),
        (GOOD.replace("org/model:8b", "*"), "models.big.targets"),
        (GOOD + '[models." big"]\ntargets = ["local"]', 'models." big"'),
    ],
)
def test_a_value_that_could_only_fail_later_is_a_mistake(check, content, path):
    status, _, message = check(content)
    assert status == 2 and [line.split(": ")[0] for line in message.split("\n  ")[1:]] == [path]


@pytest.mark.parametrize(
    ("target", "allowed", "status"),
    [
        ("local", "*sonnet*", 0),
        ("local", "claude-sonnet-*", 0),
        ("local", "gpt-*", 2),
        ("local/one", "c*", 0),
        ("local/one", "claude-sonnet-5", 0),
        ("local/one", "claude-sonnet-*", 2),
    ],
)
def test_each_of_a_keys_models_must_allow_some_request(check, target, allowed, status):
    route = f'[models."claude-*"]\ntargets = ["{target}"]\n'
    assert check(GOOD + route + key_table("ada", ADA, f'models = ["{allowed}"]'))[0] == status


def test_an_invisible_character_that_breaks_the_file_is_named(check):
    assert "Line 3 has a no-break space" in check(GOOD.replace("url = ", "url =\u00a0"))[2]


def test_secrets_come_from_variables(check, monkeypatch):
    content = """
        cache = "redis://:${PASSWORD}@127.0.0.1:1/0"
        [backends.a]
        url = "https://a.test?key=${PASSWORD}"
        headers = { authorization = "Basic ${PASSWORD}" }
        [models.m]
        targets = ["a"]
    """
    assert check(content)[2].count("PASSWORD is not set") == 3
    monkeypatch.setenv("PASSWORD", "a/b@c")
    assert check(content)[0] == 0


def test_listening_beyond_this_machine_needs_keys(check):
    assert check(GOOD, "--host", "0.0.0.0")[0] == 2
    assert check(GOOD + key_table("ada", ADA), "--host", "0.0.0.0")[0] == 0


def test_flags_for_a_backend_are_refused_beside_a_file_but_variables_are_not(check, monkeypatch):
    assert "leave out --url, --model" in check(GOOD, "--url", "http://a", "--model", "m")[2]
    monkeypatch.setenv("SVIR_URL", "http://a")
    assert check(GOOD)[0] == 0


@pytest.mark.parametrize("name", ["ada", 'José "J" a.b'])
def test_key_prints_a_new_key_and_its_table(svir, check, name):
    key, table = svir("key", name)[1].split("\n", 1)
    digest = hashlib.sha256(key.encode()).hexdigest()
    assert tomllib.loads(table) == {"keys": {name: {"sha256": digest}}}
    assert len(key) > 40 and key not in svir("key", name)[1]
    assert f"key {name}: *" in check(GOOD + table)[1]


def test_the_manuals_file_is_valid(check, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    content = "\n".join(re.findall(r"```toml\n(.*?)```", PAGES["team-gateway.md"], re.DOTALL))
    assert check(content)[0] == 0
