"""Which two images each of a config's results is of: in a matrix, or in a list of pairs.

What is known of one side's images comes in a shape that broadcasts to the region's.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.geometry import BOX, boxes_apart
from dfm.store.arrays import ArrayGroup, is_group
from dfm.store.cells import Cells
from dfm.store.coordinates import places_name
from dfm.store.images import PreparedImages
from dfm.store.schema import PAIR_DIMENSIONS, Axis, Tile

Places = NDArray[np.intp]


def equal_labels(probes: NDArray[Any], gallery: NDArray[Any]) -> NDArray[np.bool_]:
    """Of texts, in shapes that broadcast. Each is looked at once, not once for each pair."""
    codes = {label: code for code, label in enumerate(probes.ravel().tolist()) if label}

    def coded(labels: NDArray[Any], unknown: int) -> NDArray[np.int32]:
        found = [codes.get(label, unknown) for label in labels.ravel().tolist()]
        return np.array(found, np.int32).reshape(labels.shape)

    theirs = coded(gallery, unknown=-1)
    if theirs.max(initial=-1) < 0:
        return np.zeros(np.broadcast_shapes(probes.shape, gallery.shape), bool)
    return np.asarray(coded(probes, unknown=-2) == theirs)


@lru_cache(maxsize=16)  # those of two configs
def _coordinate(pairs: ArrayGroup, name: str) -> NDArray[Any]:
    """It is one chunk, which a part of it would have to decode whole."""
    return pairs.read(name)


class Layout(ABC):
    def __init__(self, pairs: ArrayGroup, images: Mapping[Axis, PreparedImages]) -> None:
        self._pairs, self._images = pairs, images

    @abstractmethod
    def places(self, region: Tile) -> tuple[Places, Places]:
        """Of the probes, and of the gallery images."""

    @abstractmethod
    def notes(self, axis: Axis, name: str, region: Tile) -> NDArray[Any]:
        """The images' "status", or one of their notes."""

    @abstractmethod
    def cells(self, axis: Axis, column: str, region: Tile) -> NDArray[Any]:
        """Of one of the manifest's columns."""

    @abstractmethod
    def place_of(self, axis: Axis, position: int) -> int:
        """From a position in the coordinate of that axis."""

    @abstractmethod
    def images_of(self, cells: Cells) -> tuple[Places, Places]:
        """The probe and the gallery image of each of some pairs."""

    def same_faces(
        self, region: Tile, probes: NDArray[Any], gallery: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """The pairs whose digests are equal, unless their boxes show two faces in that picture."""
        same = equal_labels(probes, gallery)

        def boxes(axis: Axis) -> NDArray[Any]:
            columns = (np.broadcast_to(self.cells(axis, name, region), same.shape) for name in BOX)
            return np.column_stack([cells[same] for cells in columns])

        if same.any() and is_group(self._pairs.folder / f"probe_{BOX[0]}"):
            same[same] = ~boxes_apart(boxes("probe"), boxes("gallery"))
        return same


class MatrixLayout(Layout):
    def places(self, region: Tile) -> tuple[Places, Places]:
        probes, gallery = (np.arange(side.start, side.stop) for side in region)
        return probes[:, None], gallery[None]

    def notes(self, axis: Axis, name: str, region: Tile) -> NDArray[Any]:
        return _along(axis, self._images[axis].notes(name, _side(axis, region)))

    def cells(self, axis: Axis, column: str, region: Tile) -> NDArray[Any]:
        return _along(axis, _coordinate(self._pairs, f"{axis}_{column}")[_side(axis, region)])

    def place_of(self, axis: Axis, position: int) -> int:
        return position

    def images_of(self, cells: Cells) -> tuple[Places, Places]:
        return cells[0], cells[1]


def _side(axis: Axis, region: Tile) -> slice:
    return region[PAIR_DIMENSIONS.index(axis)]


def _along(axis: Axis, values: NDArray[Any]) -> NDArray[Any]:
    return values[:, None] if axis == "probe" else values[None]


class ListLayout(Layout):
    """A tile's images lie all over their axes, so each array is read once, whole.

    A run therefore prepares all of a list's images before it matches any pair.
    """

    def __init__(self, pairs: ArrayGroup, images: Mapping[Axis, PreparedImages]) -> None:
        super().__init__(pairs, images)
        self._coordinate = cache(pairs.read)
        self._notes = cache(lambda axis, name: images[axis].notes(name, slice(None)))

    def places(self, region: Tile) -> tuple[Places, Places]:
        probes, gallery = (self._coordinate(places_name(axis)) for axis in PAIR_DIMENSIONS)
        return probes[region[0]], gallery[region[0]]

    def notes(self, axis: Axis, name: str, region: Tile) -> NDArray[Any]:
        return np.asarray(self._notes(axis, name)[self._coordinate(places_name(axis))[region[0]]])

    def cells(self, axis: Axis, column: str, region: Tile) -> NDArray[Any]:
        return self._coordinate(f"{axis}_{column}")[region[0]]

    def place_of(self, axis: Axis, position: int) -> int:
        return int(self._coordinate(places_name(axis))[position])

    def images_of(self, cells: Cells) -> tuple[Places, Places]:
        probes, gallery = self.places((slice(None),))
        return probes[cells], gallery[cells]
