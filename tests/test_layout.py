"""Values and helpers that several test modules need belong in a support module."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent


def imported_names(path):
    """Yield each component of every name that the module imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from alias.name.split(".")


def test_no_module_imports_a_test_module():
    offenders = [
        f"{path.relative_to(TESTS)} imports {name}"
        for path in TESTS.rglob("*.py")
        for name in imported_names(path)
        if name.startswith("test_")
    ]
    assert offenders == []
