"""Landmarks outside a sweep: training the model, keeping it, and locating its points."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dfm.api.pairs import Image, given_face, given_pixels
from dfm.data.manifest import Entry
from dfm.data.source import PathLike, open_source
from dfm.errors import ImageError, InputError
from dfm.faces.face import Box, Face
from dfm.faces.finder import find_face
from dfm.faces.landmarks.graph import NAMED, PARTS, TREES
from dfm.faces.landmarks.search import find_landmarks
from dfm.faces.landmarks.training import fit_landmarks
from dfm.faces.posing import find_pose
from dfm.files import staged_files
from dfm.methods.locating import locate, training_faces
from dfm.named_arrays import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIX, FORMAT = ".npz", 1


@dataclass(frozen=True)
class LandmarkModel:
    arrays: Arrays

    def locate(self, image: Image, box: Box | None = None) -> pd.DataFrame:
        """The 92 points: `x` and `y` in the image, each one's `part`, and a `name` for five.

        Without a box, the face is sought if the training faces were, or else is the image.
        """
        if box is None and "finder_filters" in self.arrays:
            return self._points(find_face(given_pixels(image), self.arrays))
        return self._points(given_face(image, box))

    def locate_all(self, source: PathLike) -> Iterator[tuple[Entry, pd.DataFrame | ImageError]]:
        """For each row of a manifest, its points or why there are none."""
        manifest = open_source(source).manifest
        if manifest.detects and "finder_filters" not in self.arrays:
            raise InputError(f"{source} needs a face finder, and this model was trained without")
        for entry in map(manifest.entry, range(len(manifest))):
            try:
                yield entry, self._points(locate(given_pixels(entry.path), entry, self.arrays))
            except ImageError as error:
                yield entry, error

    def figure(self, image: Image, points: pd.DataFrame) -> "Figure":
        from dfm.analysis.pair_figure import points_figure

        return points_figure(given_pixels(image), points[["x", "y"]].to_numpy(), TREES[0])

    def save(self, path: PathLike) -> None:
        target = Path(path).expanduser()
        if target.suffix != SUFFIX:
            raise InputError(f"a landmark model's file ends in {SUFFIX}, unlike {path}")
        content: dict[str, Any] = self.arrays | {"dfm_landmarks": np.array(FORMAT)}
        with staged_files(target.parent) as staged:
            np.savez_compressed(staged / target.name, **content)

    def _points(self, face: Face) -> pd.DataFrame:
        frontal = find_pose(face, self.arrays).frontal(self.arrays)
        table = pd.DataFrame(find_landmarks(frontal, self.arrays).in_image, columns=["x", "y"])
        names = pd.Series({n: name for name, n in NAMED.items()}).reindex(
            table.index, fill_value=""
        )
        return table.assign(part=PARTS, name=names).rename_axis("point")


def landmarks(source: PathLike, *, data: PathLike | None = None) -> LandmarkModel:
    """Train on the frontal `train` or gallery faces of a source, or load a saved model."""
    path = Path(source).expanduser()
    if path.suffix == SUFFIX:
        return _load(path)
    manifest = open_source(source, data).manifest
    entries = [manifest.entry(row) for row in manifest.training_rows()]

    def load(entry: Entry) -> Face | None:
        pixels = given_pixels(entry.path)
        try:
            return locate(pixels, entry, None)
        except ImageError as error:
            if entry.detect:
                return None
            raise ImageError(f"{entry.label}: {error}") from error

    faces, finder = training_faces(entries, load, manifest.detects)
    return LandmarkModel(finder | fit_landmarks(faces))


def _load(path: Path) -> LandmarkModel:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as a landmark model: {error}") from error
    if arrays.pop("dfm_landmarks", None) != FORMAT:
        raise InputError(f"{path} is not a landmark model of format {FORMAT}")
    return LandmarkModel(arrays)
