"""Where each image's face was placed, in which pose, and how well it fits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dfm.data.geometry import BOX
from dfm.data.manifest import Manifest
from dfm.data.names import some_of
from dfm.faces.framing import Side
from dfm.faces.posing import appearing_placement
from dfm.faces.transforms import Pose, square_of
from dfm.methods.default_detector import YUNET
from dfm.methods.pipeline import Pipeline
from dfm.methods.spec import MethodSpec
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import AXES, Axis, Status

WIDTH = 0.75  # of a usual face, in face units
DOUBTFUL_FIT = 0.35  # between that of no face, 0.25, and the least of most faces, 0.4
MEASURES = [*BOX, "yaw", "pitch", "roll", "fit"]


def face_table(
    manifest: Manifest, config: ConfigStore, method: Pipeline, axis: Axis, places: NDArray[np.intp]
) -> pd.DataFrame:
    """Of the images at some ascending places on an axis."""
    rows, length = manifest.rows(axis)[places], len(manifest.rows(axis))
    status = config.image_notes(axis, "status", length)[places]
    placed_by = manifest.placed_by(*method.spec.searches)[rows]
    table = pd.DataFrame(
        {name: manifest.columns[name][rows].tolist() for name in ("path", "subject", "role")}
        | {"placed_by": placed_by.tolist()}
        | dict.fromkeys(MEASURES, np.nan)
        | {"side": "", "faces": np.nan}
        | {"failure": config.image_notes(axis, "failure", length)[places].tolist()}
    )
    if (is_done := status == Status.DONE).any():
        prepared = config.images[axis].load(
            places[is_done], ["transform", "pose", "lean", "fit", "side"]
        )
        for name, values in _measures(prepared, method).items():
            table.loc[is_done, name] = values
    for name in BOX if (boxed := placed_by == "box").any() else ():
        table.loc[boxed, name] = manifest.columns[name][rows[boxed]]
    if (found := is_done & (placed_by == "search")).any():
        table.loc[found, "faces"] = _face_counts(config, axis, places[found])
    return table


def crowded_lines(store: Store, names: Sequence[str]) -> Iterator[str]:
    """On the pictures in which some configs' detector saw several faces."""
    manifest = store.manifest
    labels: dict[str, None] = {}
    counting = {_counts_key(config): config for config in map(store.configs().__getitem__, names)}
    for config in (config for key, config in counting.items() if key):
        assert config.spec.method is not None
        placed_by = manifest.placed_by(*MethodSpec(**config.spec.method).searches)
        for axis in AXES:
            rows = manifest.rows(axis)
            is_done = config.image_notes(axis, "status", len(rows)) == Status.DONE
            if len(places := np.flatnonzero(is_done & (placed_by[rows] == "search"))):
                crowded = places[_face_counts(config, axis, places) > 1]
                labels |= dict.fromkeys(manifest.labels(axis)[crowded].tolist())
    if labels:
        yield (
            "Pictures with several faces, of which the large, central one is taken: "
            f"{len(labels):,} ({some_of(list(labels))})"
        )


def doubtful_lines(store: Store, names: Sequence[str]) -> Iterator[str]:
    """On the crops that were matched although they fit a face badly."""
    fits: dict[str, float] = {}
    for config in _one_for_each_alignment(store, names):
        for axis in AXES:
            if not config.images[axis].offers("fit"):
                continue
            labels = store.manifest.labels(axis)
            places = np.flatnonzero(config.image_notes(axis, "status", len(labels)) == Status.DONE)
            if len(places):
                found = config.images[axis].load(places, ["fit"])
                is_low = found["fit"] < DOUBTFUL_FIT
                fits |= zip(labels[places[is_low]].tolist(), found["fit"][is_low], strict=True)
    if fits:
        yield (
            f"Crops that fit a face badly, which ds.dfm.plot.faces() shows: {len(fits):,} "
            f"({some_of(sorted(fits, key=fits.__getitem__))})"
        )


def _one_for_each_alignment(store: Store, names: Sequence[str]) -> list[ConfigStore]:
    fitted = (config for config in map(store.configs().__getitem__, names) if config.has_model)
    links = ((config.model.record.links, config) for config in fitted)
    return list({own.keys.get("alignments probe"): config for own, config in links if own}.values())


def _counts_key(config: ConfigStore) -> str | None:
    """Of its detector's results, if that counts the faces."""
    method = config.spec.method
    if not (config.has_model and method and method["parts"]["detector"]["name"] == YUNET):
        return None
    links = config.model.record.links
    return links.keys["faces"] if links else None


def _face_counts(config: ConfigStore, axis: Axis, places: NDArray[np.intp]) -> NDArray[Any]:
    """Of prepared images that were searched."""
    if key := _counts_key(config):
        return config.images[axis].load_shared(key, places, ["faces"])["faces"]
    return np.full(len(places), np.nan)


def _measures(prepared: dict[str, Any], method: Pipeline) -> dict[str, Any]:
    placements = prepared["transform"] @ np.linalg.inv(method.frame.to_face)
    angles = prepared.get("pose", np.zeros((len(placements), 2))).tolist()
    shown = placements
    if "lean" in prepared:
        shown = np.array(
            list(map(appearing_placement, placements, (Pose(*a) for a in angles), strict=True))
        )
    x, y, _, height = np.transpose(list(map(square_of, shown)))
    box = np.round([x + height * (1 - WIDTH) / 2, y, WIDTH * height, height], 1)
    roll = np.degrees(np.arctan2(shown[:, 1, 0], shown[:, 0, 0])).round(1)
    found = dict(zip(BOX, box, strict=True)) | {"roll": roll}
    if "pose" in prepared:
        found |= zip(("yaw", "pitch"), np.transpose(angles).round(1), strict=True)
    if "fit" in prepared:
        found["fit"] = prepared["fit"].astype(float).round(3)
    if "side" in prepared:
        found["side"] = [Side(side).name.lower() for side in prepared["side"]]
    return found
