"""How near the thesis's matchers come to the energy that more work would reach.

    python benchmarks/convergence.py [--preset paper] [--solver NAME]...

On 200 pairs of London's faces (it needs DFM_DATA), it compares each solver's mean energy with that
of ten times the iterations, and with plain TRW-S.
"""

import argparse
import os
from pathlib import Path

import numpy as np

from dfm.api.locating import image_of
from dfm.data.manifest_reading import read_manifest
from dfm.methods.configs import expand_configs
from dfm.methods.image_values import SourceImage
from dfm.methods.in_memory import InMemory
from dfm.methods.matching import Matching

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset")
    args = parser.parse_args()
    for solver in args.solver or SOLVERS:
        compare(solver, args.preset)


if __name__ == "__main__":
    main()
