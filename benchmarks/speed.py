"""Times all that users call, beside OpenCV's Farneback (1 F) and DIS flow, as Markdown tables.

    python benchmarks/speed.py FOLDER [PART]... [--config NAME]... [--repeats N]

FOLDER keeps the rendered heads for the next time. `--config` replaces a part's own configs, and
takes names like `rgt@paper,iterations=3`. The part `narrowing` needs DFM_DATA.
"""

import argparse
from pathlib import Path

from analysis import analysis
from interface_speed import interfaces, store
from kernel_speed import avx2, kernels
from sweep_speed import galleries, narrowing, shapes, solvers
from yardstick import dis, farneback

PARTS = solvers, shapes, galleries, kernels, avx2, interfaces, store, analysis, narrowing

if __name__ == "__main__":
    named = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(named))
    parser.add_argument("--config", action="append", dest="configs")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(named):
        parser.error(f"there is no part {min(unknown)}")
    for name in args.parts or named:
        peer = farneback()
        print(f"\n## {name}\n\n1 F = {1e3 * peer:.2f} ms; DIS takes {dis() / peer:.2f} F.")
        named[name](args)
