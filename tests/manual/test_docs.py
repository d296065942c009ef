"""The manual's examples run, and its tables are the code's."""

import ast
import asyncio
import inspect
import json
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import MockServer, Reply
from svir_core import ErrorKind, Repair, ToolCall, Usage, error_for
from svir_core._http.status import STATUS_TABLE
from svir_core._values.repairs import STRICT_ERRORS

from ..server.hosting import Host
from .pages import EXAMPLE, PAGES, ROOT

SOURCE = {"url": "https://example.com/oslo", "title": "Oslo today"}
SEARCHED = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", "text": "The library has reopened.", "citations": [SOURCE]}],
    "stop_reason": "end_turn",
}


def model(request):
    """Stands in for the model of every example."""
    body = request.json()
    if body.get("model") == "no-such-model":
        return Reply("No such model.", status=404)
    if b'"weather"' in request.body and b"call_1" not in request.body:
        return Reply(calls=[ToolCall("call_1", "weather", '{"city": "Oslo"}')])
    if b'"weather"' in request.body:
        return Reply("It rains in Oslo.")
    if b"web_search" in request.body and request.path.endswith("/messages"):
        return Reply(body=json.dumps(SEARCHED).encode())
    if b"json_schema" in request.body:
        return Reply(json.dumps({"name": "Oslo", "sights": ["The opera"]}))
    return Reply("The capital is Oslo.", usage=Usage(12, 5))


def gateway_before(server, stack):
    host, client = stack.enter_context(Host()), Client(server.url)
    stack.callback(host.run, client.aclose)
    return f"{host.mount(Gateway(client))}/v1"


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if EXAMPLE.search(page)])
def test_the_manuals_examples_run_and_print_what_is_shown(name, capsys, monkeypatch, tmp_path):
    """The examples of a page share their names, and may `await`, as in a notebook."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setitem(sys.modules, "page", page := ModuleType("page"))
    for file in "photo.png", "notes.txt", "paper.pdf":
        Path(file).write_text("content")
    with MockServer(model) as server, asyncio.Runner() as runner, ExitStack() as stack:
        url = gateway_before(server, stack) if name == "responses.md" else server.url
        for source, shown in EXAMPLE.findall(PAGES[name]):
            source = re.sub(r'(?<!f)"https?://[^"]+"', repr(url), source)
            code = compile(source, name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(running := eval(code, vars(page))):
                runner.run(running)
            assert capsys.readouterr().out.strip() == shown.strip() or not shown, source
        for test in [value for key, value in vars(page).items() if key.startswith("test_")]:
            test()


@pytest.mark.parametrize("name", PAGES)
def test_every_page_is_linked_and_every_link_resolves(name):
    folder = ROOT if name in ("README.md", "CHANGELOG.md") else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[name]):
        assert (folder / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(target).name or name], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
    assert name == "README.md" or f"{name})" in PAGES["README.md"]


def rows(name, heading):
    section = PAGES[name].split(f"## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| `")]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]


def test_the_documented_status_table_matches_the_code():
    table = rows("errors.md", "The status table")
    assert [row[0] for row in table] == [row.kind for row in STATUS_TABLE]
    for kind, retryable, statuses, _ in table:
        for status in re.findall(r"\d[\dx]{2}", statuses):
            error = error_for(int(status.replace("xx", "99")), {}, b'{"error": "No."}')
            assert (error.kind, error.retryable) == (kind, retryable == "yes")
    assert {row[0] for row in table + rows("errors.md", "The other kinds")} == set(ErrorKind)


def test_the_documented_repairs_match_the_code():
    shown = {repair: strict for repair, _, _, strict in rows("dialects.md", "Repairs")}
    assert list(shown) == list(Repair)
    assert {r: kind for r, kind in shown.items() if r in STRICT_ERRORS} == {
        repair: kind for repair, (kind, _) in STRICT_ERRORS.items()
    }
