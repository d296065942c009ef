"""`nox -s bench`: prints the tables of docs/performance.md. It judges no figure."""

import argparse
import os
import tempfile
from importlib import import_module

PARTS = [
    "decoder",
    "traffic",
    "gemini",
    "client",
    "footprint",
    "growth",
    "peers",
    "gateway",
    "bodies",
    "responses",
    "layers",
]

parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
parser.add_argument("--tiny", action="store_true", help="only show that the benchmarks work")
parser.add_argument("--chart", metavar="FILE", help="draw the decoder's table, as SVG")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as bytecode:
    # A measured process must not compile what it imports: that takes time, and leaves a peak of
    # memory which hides the growth after it. So each kind of process runs once before it counts.
    os.environ.update(PYTHONPYCACHEPREFIX=bytecode, PYTHONDONTWRITEBYTECODE="")
    for part in arguments.only or PARTS:
        for table in import_module(f".{part}", __package__).run(arguments.tiny):
            print(table, flush=True)
            if part == "decoder" and arguments.chart:
                import_module(".chart", __package__).draw(table, arguments.chart)
