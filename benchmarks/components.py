"""Rank-1 of each score component of the thesis's matchers, as Markdown tables.

    python benchmarks/components.py OUT_FOLDER [--solver NAME]... [--set KEY=VALUE]... [--only SET]

Each solver runs with its defaults, with `--preset paper`, and with that preset but no warping.
The stores stay in OUT_FOLDER, so a second run only prints. It needs DFM_DATA.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

import dfm
from dfm.cli.options import assignments

SOLVERS = ["block", "deformable-block", "heuristic", "rgt"]


def subsets(data: Path) -> dict[str, tuple[Path, dict]]:
    london = pd.read_csv(data / "london/pose.csv").query("view == 'three-quarter'")
    unseen = london.path[london.split == "check"].to_numpy()
    spread = unseen[np.linspace(0, len(unseen) - 1, 64).astype(int)]
    near = {"pan": range(-45, 46, 15), "tilt": [-15, 0, 15]}
    return {
        "pointing04": (data / "pointing04/pose.csv", near),
        "london": (data / "london/pose.csv", {"path": spread}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--solver", action="append")
    parser.add_argument("--set", action="append")
    parser.add_argument("--only", choices=["pointing04", "london"])
    args = parser.parse_args()
    settings = assignments("--set", args.set)
    variants = [(None, settings), ("paper", settings), ("paper", {"warp_range": 0})]

    for name, (manifest, where) in subsets(Path(os.environ["DFM_DATA"])).items():
        if args.only not in (None, name):
            continue
        options = {
            "solver": args.solver or SOLVERS,
            "where": where,
            "fields": "none",
            "quiet": True,
        }
        for preset, changes in variants:
            ds = dfm.run(
                manifest, args.out / f"{name}.zarr", preset=preset, settings=changes, **options
            )
        scores = {
            "score": ds.score,
            "texture": ds.texture,
            **{
                kind: ds[f"shape_{kind}_y"] + ds[f"shape_{kind}_x"]
                for kind in ("euclidean", "mahalanobis", "pca")
            },
            "mahalanobis, y": ds.shape_mahalanobis_y,
            "mahalanobis, x": ds.shape_mahalanobis_x,
        }
        rates = [ds.assign(score=score).dfm.rank1() for score in scores.values()]
        print(f"\n{name}, {int(rates[0].probes.max())} probes\n")
        print("| Config |", " | ".join(scores), "|\n" + "|---" * (len(scores) + 1) + "|")
        for config in ds.config.values:
            cells = (f"{100 * float(rate.sel(config=config)):.1f}" for rate in rates)
            print(f"| `{config}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
