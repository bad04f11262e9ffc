"""How near the thesis's matchers come to the energy that more work would reach.

    python benchmarks/convergence.py [--preset paper] [--solver NAME]... [--figure FILE]

On 200 pairs of London's faces (it needs DFM_DATA), it compares each solver's mean energy with that
of ten times the iterations, and with plain TRW-S. `--figure` instead plots energy against time for
`rgt` and for matching single pixels directly, like Figure 6.5 of the thesis.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dfm.api.locating import image_of
from dfm.data.manifest import read_manifest
from dfm.methods.configs import expand_configs
from dfm.methods.image_values import SourceImage
from dfm.methods.in_memory import InMemory
from dfm.methods.matching import Matching
from dfm.solvers.trws import multilevel

SOLVERS = ["block", "deformable-block", "heuristic", "rgt"]


def london(people: int) -> tuple[list[SourceImage], list[SourceImage]]:
    """A gallery, and a smiling and a three-quarter probe of each of its people."""
    manifest = read_manifest(Path(os.environ["DFM_DATA"], "london/pose.csv"))
    columns = manifest.columns

    def faces(chosen: np.ndarray) -> list[SourceImage]:
        entries = map(
            manifest.entry, np.flatnonzero(chosen & (columns["split"] == "check"))[:people]
        )
        return list(map(image_of, entries))

    probes = faces(columns["expression"] == "smiling") + faces(columns["view"] == "three-quarter")
    return faces(columns["role"] == "gallery"), probes


def compare(solver: str, preset: str | None) -> None:
    def variant(**settings):
        return expand_configs([solver], preset, {k: [v] for k, v in settings.items()})[0].method

    gallery, probes = london(10)
    work = InMemory(variant()).fit(gallery)
    states = {part: stage.state for part, stage in work.method.stages.items()}
    sides = work.prepare(gallery, "gallery"), work.prepare(probes, "probe")

    def mean_energy(**settings) -> float:
        matching = Matching(variant(**settings).load_states(states))
        found = matching.match(*sides, np.divmod(np.arange(200), 20), fields=False)
        return found.values["energy"].mean()

    usual, plain = mean_energy(), mean_energy(sharpen=False)
    longer = mean_energy(iterations=10 * work.method.solver.settings.iterations)
    print(
        f"{solver}: mean energy {usual:,.0f}; ten times the iterations {longer / usual - 1:+.1%}; "
        f"plain TRW-S {plain / usual - 1:+.1%}",
        flush=True,
    )


def plot(path: Path) -> None:
    """At half the thesis's size, where the single-level table fits in memory."""
    half = {"rows": [104], "columns": [80], "face_height": [120], "warp_range": [18]}
    work = InMemory(expand_configs(["rgt"], "paper", half | {"aligner": ["none"]})[0].method)
    method, (gallery, probes) = work.method.solver, london(32)
    templates = work.prepare(gallery, "gallery")["edges"]
    targets = work.prepare(probes[:32], "probe")["edges"]
    schedules = {"rgt": method.levels(18), "single level": [method.level(1, 18)]}
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, levels in schedules.items():
        for sharpen in (True, False):
            points = []
            for iterations in (1, 1, 2, 4, 8, 16, 32):  # the first also compiles
                steps = [replace(n, iterations=iterations, sharpen=sharpen) for n in levels]
                start, pairs = time.perf_counter(), (np.arange(32), np.arange(32))
                (found,) = multilevel.solve(
                    templates, targets, pairs, method.data, steps, reach=18, origin=(18, 18)
                )
                points.append((1e3 * (time.perf_counter() - start) / 32, found.energy.mean()))
            label = name if sharpen else f"{name}, plain TRW-S"
            axes.plot(*zip(*points[1:], strict=True), "o-" if sharpen else "o:", label=label)
            print(label, ", ".join(f"{energy:,.0f} in {ms:.1f} ms" for ms, energy in points[1:]))
    axes.set(xscale="log", yscale="log", xlabel="ms a pair", ylabel="mean energy")
    axes.set_title("80 x 104 pixels, range 18; 1 to 32 iterations")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    if args.figure:
        plot(args.figure)
    else:
        for solver in args.solver or SOLVERS:
            compare(solver, args.preset)


if __name__ == "__main__":
    main()
