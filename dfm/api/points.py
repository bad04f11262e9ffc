"""Landmarks outside a sweep: training the model, keeping it, and locating its points."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dfm.api.given_images import Image, given_image, given_pixels, naming
from dfm.api.locating import Locator, image_of
from dfm.data.geometry import Box
from dfm.data.manifest import Entry
from dfm.data.source import PathLike, open_source
from dfm.errors import ImageError, InputError
from dfm.faces.face import Face
from dfm.faces.landmarks.graph import NAMED, PARTS, TREES
from dfm.faces.landmarks.search import find_landmarks
from dfm.faces.landmarks.training import fit_landmarks
from dfm.faces.posing import find_pose, shipped_model
from dfm.files import staged_files
from dfm.methods.detectors.yunet import WEIGHTS
from dfm.named_arrays import Arrays
from dfm.remote import as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIX, FORMAT = ".npz", 2


@dataclass(frozen=True)
class LandmarkModel:
    """What `dfm.landmarks` gives: the sparse face model of 92 points."""

    arrays: Arrays
    has_finder: bool

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.arrays)

    def locate(self, image: Image, box: Box | None = None) -> pd.DataFrame:
        """Find the points on one face.

        Parameters
        ----------
        image
            A path, a Pillow image or an array.
        box
            The face's (x, y, w, h). Without one, the face is searched for if the training faces
            were. Otherwise the whole image is taken as the face.

        Returns
        -------
        pandas.DataFrame
            Each point's `x` and `y` in the image, its `part`, and a `name` for five of them.

        Examples
        --------
        >>> model = dfm.landmarks(faces)
        >>> model.locate("heads/0000-2.png", box=(28, 32, 72, 96)).shape
        (92, 4)
        """
        with naming(image):
            return self._points(self._locator.face(given_image(image, box, detect=self.has_finder)))

    def locate_all(self, source: PathLike) -> Iterator[tuple[Entry, pd.DataFrame | ImageError]]:
        """For each row of a manifest, its points or why there are none."""
        manifest = open_source(source).manifest
        if manifest.detects and not self.has_finder:
            raise InputError(f"{source} needs a face finder, and this model was trained without")
        for entry in map(manifest.entry, range(len(manifest))):
            try:
                yield entry, self._points(self._locator.face(image_of(entry)))
            except ImageError as error:
                yield entry, error

    def figure(self, image: Image, points: pd.DataFrame) -> "Figure":
        """Draw the points on their image.

        Parameters
        ----------
        image
            A path, a Pillow image or an array.
        points
            What `locate` gave.

        Examples
        --------
        >>> model = dfm.landmarks(faces)
        >>> points = model.locate("heads/0000-2.png", box=(28, 32, 72, 96))
        >>> model.figure("heads/0000-2.png", points).savefig("points.png")
        """
        from dfm.analysis.pair_figure import points_figure

        return points_figure(given_pixels(image), points[["x", "y"]].to_numpy(), TREES[0])

    def save(self, path: PathLike) -> None:
        """Write the model to a file, which `dfm.landmarks` loads.

        Parameters
        ----------
        path
            It must end in `.npz`.

        Examples
        --------
        >>> dfm.landmarks(faces).save("model.npz")
        """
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
    """Train the sparse face model, or load a saved one.

    Parameters
    ----------
    source
        A manifest, a protocol or a folder, whose frontal `train` or gallery faces are used; or
        a model's `.npz` file.
    data
        As for `dfm.run`.

    Examples
    --------
    >>> model = dfm.landmarks(faces)
    >>> list(model.locate("heads/0000-2.png", box=(28, 32, 72, 96)).columns)
    ['x', 'y', 'part', 'name']
    """
    path = as_path(source)
    if path.suffix == SUFFIX:
        return _load(path)
    locator = Locator()
    faces, failures = locator.fit(open_source(source, data).manifest)
    for image, failure in failures.items():
        if not (image.detect and image.pixels_sha256):  # else the search found no frontal face
            raise ImageError(f"{image.label}: {failure}") from failure
    return LandmarkModel(locator.state | fit_landmarks(faces), has_finder=bool(locator.state))


def _load(path: Path) -> LandmarkModel:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as a landmark model: {error}") from error
    version = arrays.pop("dfm_landmarks", None)
    if version not in range(1, FORMAT + 1):
        raise InputError(f"{path} is not a landmark model of a format up to {FORMAT}")
    if version == 1:  # its views were laid out otherwise
        arrays |= shipped_model(arrays["convention"])
    return LandmarkModel(arrays, has_finder=bool(arrays.keys() & {"finder_filters", WEIGHTS}))
