"""Rank-1 on the real faces under DFM_DATA, as a Markdown table.

    python benchmarks/accuracy.py OUT_FOLDER [--solver NAME]... [--preset paper] [--mask]

The stores stay in OUT_FOLDER, so a second run only prints. `--mask` is a control: it replaces all
that lies outside each face box with noise, and gives each image a random exposure and position.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import dfm

MANIFESTS = {
    "london": "london/pose.csv",
    "pointing04": "pointing04/pose.csv",
    "orl": "orl/one-shot.csv",
}
SUBSETS = {
    "London smiling": ("london", lambda ds: ds.probe_view == "front"),
    "London three-quarter": ("london", lambda ds: ds.probe_view == "three-quarter"),
    "... `check` half": (
        "london",
        lambda ds: (ds.probe_view == "three-quarter") & (ds.probe_split == "check"),
    ),
    "London profile": ("london", lambda ds: ds.probe_view == "profile"),
    "Pointing'04 near": (
        "pointing04",
        lambda ds: (abs(ds.probe_pan) <= 60) & (abs(ds.probe_tilt) <= 30),
    ),
    "Pointing'04 all": ("pointing04", lambda ds: ds.probe_role == "probe"),
    "ORL": ("orl", lambda ds: ds.probe_role == "probe"),
}


def masked_copy(manifest: Path, folder: Path) -> Path:
    table, rng = pd.read_csv(manifest, dtype={"subject": str}), np.random.default_rng(0)
    if "x" not in table:
        return manifest
    folder.mkdir(parents=True, exist_ok=True)
    for n, row in enumerate(table.itertuples()):
        image = Image.open(manifest.parent / row.path).convert("L")
        face = np.asarray(image.crop((row.x, row.y, row.x + row.w, row.y + row.h)))
        canvas = rng.uniform(0, 255, (2 * row.h, 2 * row.h + row.w))
        x, y = rng.integers(row.h // 4, 3 * row.h // 4, 2)
        canvas[y : y + row.h, x : x + row.w] = face
        exposed = (canvas * rng.uniform(0.5, 1)).round().astype(np.uint8)
        Image.fromarray(exposed).save(folder / f"{n}.pgm")
        table.loc[n, ["path", "x", "y"]] = f"{n}.pgm", x, y
    table.to_csv(folder / "faces.csv", index=False)
    return folder / "faces.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset")
    parser.add_argument("--mask", action="store_true")
    args = parser.parse_args()
    solvers = args.solver or ["none", "p2dw", "p2dw-fose"]

    sweeps = {}
    for name, path in MANIFESTS.items():
        manifest, stem = Path(os.environ["DFM_DATA"], path), name + "-masked" * args.mask
        if args.mask:
            manifest = masked_copy(manifest, args.out / stem)
        out = args.out / f"{stem}.zarr"
        sweeps[name] = dfm.run(manifest, out, solver=solvers, preset=args.preset, fields="none")

    print("\n| Config |", " | ".join(SUBSETS), "|\n" + "|---" * (len(SUBSETS) + 1) + "|")
    rates = [
        sweeps[name].sel(probe=pick(sweeps[name])).dfm.rank1() for name, pick in SUBSETS.values()
    ]
    print("| probes |", " | ".join(str(int(rate.probes.max())) for rate in rates), "|")
    for config in rates[0].config.values:
        cells = (f"{100 * float(rate.sel(config=config)):.1f}" for rate in rates)
        print(f"| `{config}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
