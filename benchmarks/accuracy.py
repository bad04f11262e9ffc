"""Rank-1 and the pooled EER on the real faces under DFM_DATA, as a Markdown table.

    python benchmarks/accuracy.py OUT_FOLDER [--solver NAME]... [--preset paper] [--set KEY=V]...

The stores stay in OUT_FOLDER, so a second run only prints. `--masked` puts noise in all that lies
outside each box, and gives each image a random exposure and position. `--boxes jittered`
moves and scales every box by up to 10%, and `--boxes none` leaves the faces to the detector.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import dfm
from dfm.cli.options import assignments

# Each data set's manifest, its probes, and the column that splits them.
SETS = {
    "london": ("london/pose.csv", "split == @args.split", "view"),
    "pointing04": ("pointing04/pose.csv", "abs(pan) <= 60 and abs(tilt) <= 30", "role"),
    "orl": ("orl/one-shot.csv", "role == 'probe'", "role"),
}


def jittered(table: pd.DataFrame) -> pd.DataFrame:
    across, down, growth = np.random.default_rng(0).uniform(-0.1, 0.1, (3, len(table)))
    return table.assign(
        x=table.x + table.w * (across - growth / 2),
        y=table.y + table.h * (down - growth / 2),
        w=table.w * (1 + growth),
        h=table.h * (1 + growth),
    )


def masked(table: pd.DataFrame, source: Path, folder: Path) -> pd.DataFrame:
    table, rng = table.copy(), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for row in table.itertuples():
        image = Image.open(source / row.path).convert("L")
        face = np.asarray(image.crop((row.x, row.y, row.x + row.w, row.y + row.h)))
        canvas = rng.uniform(0, 255, (2 * row.h, 2 * row.h + row.w))
        x, y = rng.integers(row.h // 4, 3 * row.h // 4, 2)
        canvas[y : y + row.h, x : x + row.w] = face
        path = folder.resolve() / f"{row.Index}.pgm"
        Image.fromarray((canvas * rng.uniform(0.5, 1)).round().astype(np.uint8)).save(path)
        table.loc[row.Index, ["path", "x", "y"]] = str(path), x, y
    return table


def in_percent(rate: float, low: float, high: float, *, intervals: bool) -> str:
    return f"{100 * rate:.1f}" + f" ({100 * low:.0f}-{100 * high:.0f})" * intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append")
    parser.add_argument("--boxes", choices=["given", "jittered", "none"], default="given")
    parser.add_argument("--masked", action="store_true")
    parser.add_argument("--split", choices=["check", "tune"], default="check", help="of London")
    parser.add_argument("--intervals", action="store_true", help="of 95%%")
    parser.add_argument("--only", action="append", choices=SETS)
    parser.add_argument("--every", type=int, default=1, help="take every so-manyth probe")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    options = {"solver": args.solver or "p2dw-fose", "settings": assignments("--set", args.set)}
    options |= {"preset": args.preset, "workers": args.workers, "fields": "none", "quiet": True}
    options["device"] = args.device
    args.out.mkdir(parents=True, exist_ok=True)

    columns = {}
    for name in args.only or SETS:
        path, probes, by = SETS[name]
        source = Path(os.environ["DFM_DATA"], path)
        stem = f"{name}-{args.split}-{args.boxes}{'-masked' * args.masked}-{args.every}"
        table = pd.read_csv(source, dtype={"subject": str})
        chosen = table.query(f"role == 'probe' and {probes}")[:: args.every]
        table = pd.concat([table[table.role == "gallery"], chosen])
        if args.masked and "x" in table:
            table = masked(table, source.parent, args.out / stem)
        if args.boxes == "jittered" and "x" in table:
            table = jittered(table)
        if args.boxes == "none":
            table = table.drop(columns=list("xywh"), errors="ignore").assign(detect=True)
        manifest = args.out / f"{stem}.csv"
        if not manifest.exists():
            table.to_csv(manifest, index=False)
        ds = dfm.run(manifest, args.out / f"{stem}.zarr", data=source.parent, **options)
        for group, rate in ds.dfm.rank1(f"probe_{by}", interval=True).groupby(f"probe_{by}"):
            rate = rate.squeeze(f"probe_{by}")
            cells = zip(rate.values, rate.low.values, rate.high.values, strict=True)
            texts = [in_percent(*cell, intervals=args.intervals) for cell in cells]
            heading = f"{name} {group} ({int(rate.probes.max())})"
            columns[heading] = pd.Series(texts, rate.config.values)
        pooled = ds.sel(probe=ds.probe_view != "profile") if name == "london" else ds
        for kind, scores in (("EER", pooled.score), ("raw EER", pooled.raw_score)):
            eer = pooled.assign(score=scores).dfm.eer().to_series()
            columns[f"{name} {kind}"] = (100 * eer).map("{:.1f}".format)
        failed = {config: str(len(ds.dfm.failures(config))) for config in ds.config.values}
        columns[f"{name} failed images"] = pd.Series(failed)

    print("| Config |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for config, *cells in pd.DataFrame(columns).fillna("").itertuples():
        print(f"| `{config}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
