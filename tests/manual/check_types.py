"""mypy on the manual's examples: `python -m tests.manual.check_types`. `nox -s types` runs it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from .pages import EXAMPLE, PAGES


def as_module(page):
    """A page's examples, each on the lines that it has in the page, so that errors point there."""
    module = ""
    for example in EXAMPLE.finditer(page):
        line = page.count("\n", 0, example.start(1))
        module += "\n" * (line - module.count("\n")) + example[1]
    return module


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, page in PAGES.items():
            module = Path(folder, f"page_{Path(name).stem.replace('-', '_')}.py")
            module.write_text(as_module(page), encoding="utf-8")
        options = [
            "--config-file=",  # mypy's defaults, as a reader has them, and not our strict ones
            "--check-untyped-defs",
            "--disable-error-code=syntax",  # these three are for `async` at the top of a page
            "--disable-error-code=top-level-await",
            "--disable-error-code=await-not-async",
            "--disable-error-code=import-untyped",
        ]
        return subprocess.call([sys.executable, "-m", "mypy", *options, folder])


if __name__ == "__main__":
    sys.exit(main())
