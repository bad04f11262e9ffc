"""Any number of small generated faces, and a cheap embedding of them.

Rendering a head takes too long for a million. So each person is a blend of two rendered heads,
under a pattern of light and dark that is that person's own.
"""

import csv
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from dfm.synthetic.heads import Head, Pose

RENDERED = 64
SIZE = (64, 80)  # columns and rows: half a rendered view's
BOX = (13, 16, 38, 48)
FOLDER_PEOPLE = 1000
# Chosen so that `Thumbnail` misses some probes in a large gallery.
PATTERN, SHOT_PATTERN = 0.06, 0.11


class Thumbnail:
    """Small differences of grey levels, of unit length."""

    version = 1

    def __init__(self, rows=32, columns=16):
        self.rows, self.columns = rows, columns

    def prepare(self, photograph):
        levels = photograph.crop(self.rows + 1, self.columns, face_height=self.rows)
        slopes = np.diff(np.log1p(levels), axis=0).ravel()
        slopes /= np.sqrt(np.abs(slopes) + 1e-3)
        return slopes / np.linalg.norm(slopes)


@cache
def _rendered() -> list[np.ndarray]:
    views = (Head(person).render(Pose()).pixels for person in range(RENDERED))
    return [cv2.resize(view.astype("f4"), SIZE, interpolation=cv2.INTER_AREA) for view in views]


def _pattern(rng: np.random.Generator, strength: float) -> np.ndarray:
    return cv2.resize(1 + strength * rng.standard_normal((20, 16), np.float32), SIZE)


def _photograph(person: int, shot: int) -> bytes:
    rng = np.random.default_rng(person)
    first, second = (_rendered()[n] for n in rng.integers(RENDERED, size=2))
    levels = (first + rng.uniform() * (second - first)) * _pattern(rng, PATTERN)
    if shot:
        levels *= _pattern(np.random.default_rng((person, shot)), SHOT_PATTERN)
    return cv2.imencode(".jpg", levels.clip(0, 255).astype(np.uint8))[1].tobytes()


def _name(person: int, shot: int) -> str:
    return f"{person // FOLDER_PEOPLE:04}/{person:07}-{shot}.jpg"


def _fill_folder(folder: Path, shot: int, people: range) -> None:
    last = folder / _name(people[-1], shot)
    last.parent.mkdir(parents=True, exist_ok=True)
    for person in () if last.exists() else people:
        (folder / _name(person, shot)).write_bytes(_photograph(person, shot))


def write_crowd(folder: Path, gallery: int, probes: int) -> Path:
    """The first people have a probe each. Images that are there are kept. Returns the manifest."""
    manifest = folder / f"{gallery}x{probes}.csv"
    if manifest.exists():
        return manifest
    with ProcessPoolExecutor() as pool:
        for shot, count in enumerate((gallery, probes)):
            people = range(count)
            parts = [people[n : n + FOLDER_PEOPLE] for n in people[::FOLDER_PEOPLE]]
            list(pool.map(partial(_fill_folder, folder, shot), parts))
    with manifest.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "subject", "role", "x", "y", "w", "h"])
        for shot, (role, count) in enumerate((("gallery", gallery), ("probe", probes))):
            writer.writerows([_name(n, shot), f"p{n:07}", role, *BOX] for n in range(count))
    return manifest
