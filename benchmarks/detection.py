"""How well and how quickly faces are found, and how often a crop is refused for holding none.

    python benchmarks/detection.py OUT_FOLDER [clutter|refusals|speed]...

London's faces all sit in one spot, so each photograph is first pasted at a random place and scale
onto clutter. The stores stay in OUT_FOLDER, so a second run only prints. It needs DFM_DATA.
"""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from yardstick import beside_farneback, heading, row, seconds

import dfm
from dfm.api.given_images import given_image
from dfm.api.locating import Poser
from dfm.data.source import open_source
from dfm.errors import ImageError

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
    for n, path in enumerate(table.path.tolist()):
        photograph = cv2.imread(str(data / "london" / path), 0)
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
    """For each image, whether its box is centred within a quarter of a face of the given one."""
    found, given = ds.dfm.faces().set_index("path"), table.set_index("path")
    across, down = (found[a] + found[b] / 2 - given[a] - given[b] / 2 for a, b in ("xw", "yh"))
    is_right = (np.hypot(across, down) < given.h / 4) & (found.h / given.h).between(0.75, 1.33)
    return is_right.groupby(given.view).mean()


def in_clutter(data: Path, out: Path) -> None:
    table = paste_london(data, out / "london").query("role == 'gallery' or split == 'check'")
    views = ["front", "three-quarter", "profile"]
    heading("Detector", *(f"{what}, {view}" for what in ("Found", "Rank-1") for view in views))
    for detector in ("yunet", "builtin"):
        source = table.drop(columns=BOX)
        options = {"data": out / "london", "settings": {"detector": detector}, "fields": "none"}
        ds = dfm.run(source, out / f"{detector}.zarr", quiet=True, **options).isel(config=0)
        rank1 = ds.dfm.rank1("view").squeeze().to_series()
        row(detector, *(100 * on_the_face(ds, table)[views]), *(100 * rank1[views]))


def photographs(data: Path, name: str, count: int) -> tuple[Poser, list]:
    """Some probes' grey levels and boxes."""
    source = data / name / "pose.csv"
    table = pd.read_csv(source).query("role == 'probe'").sample(count, random_state=0)
    boxes = table[BOX].to_numpy(float)
    pixels = [cv2.imread(str(source.parent / path), 0) for path in table.path]
    poser = Poser(open_source(source).manifest, shows_faces=True)
    return poser, list(zip(pixels, boxes, strict=True))


def refusals(data: Path, _: Path) -> None:
    rng = np.random.default_rng(1)

    def covered(pixels, box, top, bottom):
        pixels = pixels.copy()
        pixels[round(box[1] + top * box[3]) : round(box[1] + bottom * box[3])] = 40
        return pixels, box

    def side_lit(pixels, box):
        light = np.clip(1.2 - 2.2 * (np.arange(pixels.shape[1]) - box[0]) / box[2], 0.02, 1)
        return (0.4 * light * pixels + rng.normal(0, 1.5, pixels.shape)).clip(0).round(), box

    changes = {
        "Faces": lambda pixels, box: (pixels, box),
        "... blurred": lambda p, box: (cv2.GaussianBlur(p, (0, 0), box[3] / 25), box),
        "... lit from one side": side_lit,
        "... with the eyes covered": lambda p, box: covered(p, box, 0.3, 0.5),
        "... with the mouth covered": lambda p, box: covered(p, box, 0.6, 1.1),
        "Boxes below the face": lambda p, box: (
            p,
            (box[0], min(box[1] + box[3], len(p) - 0.55 * box[3]), *box[2:]),
        ),
        "Boxes on clutter": lambda _, box: (clutter(data, rng), box),
    }
    sets = [photographs(data, name, 200) for name in ("london", "pointing04")]
    heading("Refused, % of 200", "London", "Pointing'04")
    for name, change in changes.items():
        shares = (
            np.mean([isinstance(poser.align(given_image(*change(*i))), ImageError) for i in images])
            for poser, images in sets
        )
        row(name, *(100 * float(share) for share in shares))


def speed(data: Path, _: Path) -> None:
    heading("Images", "Placed by", "ms", "F")
    for name in ("london", "pointing04"):
        poser, images = photographs(data, name, 100)
        for cue in ("box", "search"):
            given = [
                given_image(pixels, box) if cue == "box" else given_image(pixels, detect=True)
                for pixels, box in images
            ]

            def each(poser=poser, given=given) -> float:
                return seconds(lambda: list(map(poser.align, given))) / len(given)

            time, ratio = beside_farneback(each, repeats=7)
            row(name, cue, 1e3 * float(time), float(ratio))


if __name__ == "__main__":
    parts = {"clutter": in_clutter, "refusals": refusals, "speed": speed}
    for part in sys.argv[2:] or parts:
        parts[part](Path(os.environ["DFM_DATA"]), Path(sys.argv[1]))
