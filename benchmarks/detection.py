"""Rank-1 when faces are searched for, beside rank-1 with the given boxes.

    python benchmarks/detection.py OUT_FOLDER

London's faces all sit in one spot, so each photograph is first pasted at a random place and scale
onto clutter. The stores stay in OUT_FOLDER, so a second run only prints. It needs DFM_DATA.
"""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import dfm

CANVAS = (600, 800)
BOX = ["x", "y", "w", "h"]


def clutter(data: Path, rng: np.random.Generator) -> np.ndarray:
    """Overlapping pieces of scenes without people."""
    scenes = [cv2.imread(str(p), 0) for p in sorted(data.glob("middlebury/*/frame10.png"))]
    canvas = cv2.resize(scenes[rng.integers(len(scenes))], CANVAS[::-1])
    for _ in range(12):
        piece = np.rot90(scenes[rng.integers(len(scenes))], rng.integers(4))
        height, width = rng.integers(100, 400, 2)
        y, x = rng.integers(0, np.subtract(CANVAS, (height, width)))
        canvas[y : y + height, x : x + width] = cv2.resize(piece, (width, height))
    return canvas


def paste_london(data: Path, folder: Path) -> pd.DataFrame:
    table = pd.read_csv(
        data / "london/pose.csv", dtype={"subject": str} | dict.fromkeys(BOX, float)
    )
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for n, row in enumerate(table.itertuples()):
        photograph = cv2.imread(str(data / "london" / row.path), 0)
        side = rng.integers(220, 540)
        canvas, (y, x) = clutter(data, rng), rng.integers(0, np.subtract(CANVAS, side))
        canvas[y : y + side, x : x + side] = cv2.resize(
            photograph, (side, side), interpolation=cv2.INTER_AREA
        )
        cv2.imwrite(str(folder / f"{n}.pgm"), canvas)
        table.loc[n, BOX] = table.loc[n, BOX] * side / len(photograph) + [x, y, 0, 0]
        table.loc[n, "path"] = f"{n}.pgm"
    return table


def on_the_face(ds, table: pd.DataFrame) -> pd.Series:
    """For each probe, whether its crop is centred within half a face of the given box's."""
    failed, found = set(ds.dfm.failures().path), {}
    for row in table[table.path.isin(ds.probe.values)].itertuples():
        found[row.Index] = row.path not in failed
        if found[row.Index]:
            transform = ds.dfm.prepared(probe=row.path)["transform"]
            x, y, _ = transform @ [
                25.5,
                24,
                1,
            ]  # between the eyes and the mouth: off a profile's centre
            near = np.hypot(x - row.x - row.w / 2, y - row.y - row.h / 2) < row.h / 2
            found[row.Index] = near and 2 / 3 < 92 * transform[1, 1] / row.h < 3 / 2
    return pd.Series(found)


def empty_scenes_refused(data: Path, store: Path, scenes: int = 30) -> str:
    rng, refused, gallery = np.random.default_rng(1), 0, dfm.open(store).gallery.values[0]
    for _ in range(scenes):
        try:
            dfm.match(gallery, clutter(data, rng), model=store)
        except dfm.InputError as error:
            refused += "no face found" in str(error)
    return f"{refused} of {scenes} scenes without a face are refused"


def main() -> None:
    data, out = Path(os.environ["DFM_DATA"]), Path(sys.argv[1])
    london = paste_london(data, out / "london")
    pointing = pd.read_csv(data / "pointing04/pose.csv", dtype={"subject": str})
    pointing = pointing[(pointing.pan.abs() <= 60) & (pointing.tilt.abs() <= 30)].assign(
        view="near"
    )
    for name, table, folder in (
        ("london", london, out / "london"),
        ("pointing04", pointing, data / "pointing04"),
    ):
        rates = {}
        for detect in (False, True):
            stem = out / f"{name}-{'detected' if detect else 'boxes'}"
            table.drop(columns=BOX if detect else []).to_csv(f"{stem}.csv", index=False)
            ds = dfm.run(
                f"{stem}.csv", f"{stem}.zarr", data=folder, detect=detect, fields="none", quiet=True
            )
            rates["detected" if detect else "boxes"] = (
                ds.dfm.rank1("view").isel(config=0).to_series()
            )
        if name == "london":  # Pointing'04's boxes follow another convention
            rates["face found"] = on_the_face(ds, table).groupby(table.view).mean()
        print(
            f"\n{name}: {len(ds.dfm.failures())} failures\n{(100 * pd.DataFrame(rates)).round(1)}",
            flush=True,
        )
    print(empty_scenes_refused(data, out / "london-detected.zarr"))


if __name__ == "__main__":
    main()
