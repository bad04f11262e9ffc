"""What workers do. Each task reads what is left from the store, so it is safe to repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.faces import Face
from dfm.data.manifest import Entry
from dfm.errors import DfmError, ImageError, InputError
from dfm.methods.base import Arrays, Matches
from dfm.methods.locating import locate, training_faces
from dfm.store.config import ConfigStore
from dfm.store.images import Outcome
from dfm.store.schema import AXES, Axis, Status, Tile
from dfm.sweep.inputs import changed_images_error
from dfm.sweep.specs import stored_method

Source = tuple[Entry, str]  # and the digest that its file must have, or ""


@dataclass(frozen=True)
class Receipt:
    pairs: int = 0
    setback: str = ""  # a passing fault that left work pending


def _read(source: Source) -> tuple[images.Grey | None, Outcome]:
    cv2.setNumThreads(1)  # it ignores the thread limits that Dask sets
    entry, expected = source
    digest = ""
    try:
        content = images.read_bytes(entry.path)
        digest = images.digest(content)
        if expected and digest != expected:
            raise changed_images_error([entry.label])
        pixels = images.decode(content, entry.label)
    except ImageError as error:
        return None, Outcome(digest, failure=str(error))
    return pixels, Outcome(digest, images.pixel_digest(pixels))


def _load(source: Source, model: Arrays | None) -> tuple[Face | None, Outcome]:
    pixels, outcome = _read(source)
    try:
        return None if pixels is None else locate(pixels, source[0], model), outcome
    except ImageError as error:
        return None, replace(outcome, failure=str(error))


def fit_model(
    config: ConfigStore, sources: Sequence[Source], detecting: bool, *_after: Receipt
) -> Receipt:
    if config.has_model:
        return Receipt()
    method, outcomes = stored_method(config), {}

    def load(source: Source) -> Face | None:
        # A passing I/O error ends the task: a model must not be frozen without that image.
        face, outcomes[source[0].label] = _load(source, None)
        return face

    faces, model = training_faces(sources, [entry for entry, _ in sources], load, detecting)
    if not faces:
        entry = sources[0][0]
        reason = outcomes[entry.label].failure
        raise InputError(f"no image to fit the model on can be used; {entry.path}: {reason}")
    model |= method.fit(faces)
    config.save_model(
        model, outcomes, {axis: method.prepare(faces[:1], axis, model) for axis in AXES}
    )
    return Receipt()


def prepare_images(
    config: ConfigStore,
    axis: Axis,
    block: slice,
    sources: Mapping[int, Source],
    mates: Mapping[int, Sequence[Source]],
    *_after: Receipt,
) -> Receipt:
    method, model = stored_method(config), config.load_model()
    status, load = config.images[axis].read("status", block), cache(partial(_load, model=model))
    faces, companies, outcomes, setback = [], [], {}, ""
    for index, source in sorted(sources.items()):
        if status[index - block.start] == Status.DONE:
            continue
        try:
            company = [load(mate)[0] for mate in mates.get(index, ())]
            face, outcomes[index] = load(source)
        except OSError as error:
            setback = f"{source[0].label}: {error}"
            continue
        if face is not None:
            faces.append(face)
            companies.append([mate for mate in company if mate is not None])
    prepared = {}
    if faces:
        if axis == "gallery":
            prepared = method.enrol(faces, companies, model)
        else:
            prepared = method.prepare(faces, axis, model)
    config.images[axis].save(block, outcomes, prepared)
    return Receipt(setback=setback)


def match_tile(
    config: ConfigStore, tile: Tile, probes: NDArray[np.bool_], fields: bool, *_after: Receipt
) -> Receipt:
    """Finish the pairs of the chosen `probes` in a tile."""
    config.check_owner()
    status = config.pairs.read("status", tile)
    rows = config.images["probe"].read("status", tile[0])[:, None]
    columns = config.images["gallery"].read("status", tile[1])
    usable = probes[:, None] & (rows == Status.DONE) & (columns == Status.DONE)
    broken = probes[:, None] & ((rows == Status.FAILED) | (columns == Status.FAILED))
    todo = usable & ((status == Status.PENDING) | (status == Status.FAILED))
    failed = broken & (status == Status.PENDING)
    values: dict[str, Any] = {}
    if todo.any():
        matches = match_cells(config, tile, todo, fields)
        values = matches.values
        if matches.field is not None:
            config.save_fields(tile, todo, matches.field)
    config.save_values(tile, todo, values, failed)
    return Receipt(int(todo.sum() + failed.sum()))


def add_fields(config: ConfigStore, tile: Tile, cells: NDArray[np.bool_]) -> Receipt:
    """Match some finished pairs again, for their fields."""
    matches = match_cells(config, tile, cells, fields=True)
    if not np.array_equal(matches.values["score"], config.read_finished("score", tile)[cells]):
        raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
    assert matches.field is not None
    config.save_fields(tile, cells, matches.field)
    return Receipt()


def match_cells(config: ConfigStore, tile: Tile, cells: NDArray[np.bool_], fields: bool) -> Matches:
    (probes, probe_of), (gallery, gallery_of) = (
        np.unique(indices + block.start, return_inverse=True)
        for indices, block in zip(np.nonzero(cells), tile, strict=True)
    )
    return stored_method(config).match(
        config.images["gallery"].load(gallery),
        config.images["probe"].load(probes),
        (gallery_of, probe_of),
        config.load_model(),
        fields=fields,
    )
