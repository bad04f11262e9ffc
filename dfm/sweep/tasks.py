"""What workers do. Each task reads what is left from the store, so it is safe to repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.faces import Face
from dfm.data.manifest import Entry
from dfm.errors import DfmError, ImageError, InputError
from dfm.methods.base import Arrays, Matches, Method
from dfm.methods.locating import locate, training_faces
from dfm.store.images import Outcome
from dfm.store.schema import AXES, Axis, Status, Tile
from dfm.sweep.assignment import Assignment, Bench, bench_for, known_tile
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import changed_images_error
from dfm.sweep.skipping import apply_shortlist, match_best

KNOWN = 2  # images on each side of the known tile

Source = tuple[Entry, str]  # and the digest that its file must have, or ""


@dataclass(frozen=True)
class Receipt:
    pairs: int = 0
    setback: str = ""  # a passing fault that left work pending


def perform(
    assignment: Assignment, task: Callable[..., Receipt], arguments: Sequence[Any], *_after: Receipt
) -> Receipt:
    """Every task starts here, so a worker that joins late is checked like the first."""
    cv2.setNumThreads(1)  # it ignores the thread limits that Dask sets
    bench = bench_for(assignment)
    bench.check()
    return task(bench, *arguments)


def check_worker(_bench: Bench) -> Receipt:
    return Receipt()


def _read(source: Source) -> tuple[images.Grey | None, Outcome]:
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


def fit_model(bench: Bench, sources: Sequence[Source], detecting: bool) -> Receipt:
    config, method, outcomes = bench.config, bench.method, {}
    if config.has_model:
        return Receipt()

    digests = {entry.label: digest for entry, digest in sources}

    def load(entry: Entry) -> Face | None:
        # A passing I/O error ends the task: a model must not be frozen without that image.
        face, outcomes[entry.label] = _load((entry, digests[entry.label]), None)
        return face

    faces, model = training_faces([entry for entry, _ in sources], load, detecting)
    if not faces:
        entry = sources[0][0]
        reason = outcomes[entry.label].failure
        raise InputError(f"no image to fit the model on can be used; {entry.path}: {reason}")
    model |= method.fit(faces)

    def prepared(chosen: list[Face]) -> dict[Axis, Arrays]:
        return {axis: method.prepare((chosen * KNOWN)[:KNOWN], axis, model) for axis in AXES}

    try:
        samples = prepared(faces[:KNOWN])
    except ImageError as error:  # the solver refuses some of them
        usable = list(islice((f for f in faces if not _refusal(method, f, model)), KNOWN))
        if not usable:
            raise InputError(f"no image to fit the model on can be used: {error}") from error
        samples = prepared(usable)
    config.save_model(model, outcomes, samples, known_tile(method, samples, model))
    return Receipt()


def _refusal(method: Method[Any], face: Face, model: Arrays) -> str:
    try:
        method.prepare([face], "gallery", model)
    except ImageError as error:
        return str(error)
    return ""


def prepare_images(
    bench: Bench,
    axis: Axis,
    block: slice,
    sources: Mapping[int, Source],
    mates: Mapping[int, Sequence[Source]],
) -> Receipt:
    config, method, model = bench.config, bench.method, bench.model
    status, load = config.images[axis].read("status", block), cache(partial(_load, model=model))
    faces, companies, outcomes, setback = {}, {}, {}, ""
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
            faces[index], companies[index] = face, list(filter(None, company))

    def prepare() -> Arrays:
        if faces and axis == "gallery":
            return method.enrol(list(faces.values()), [companies[n] for n in faces], model)
        return method.prepare(list(faces.values()), axis, model) if faces else {}

    try:
        prepared = prepare()
    except ImageError:  # the solver refuses some of them
        for index in list(faces):
            if reason := _refusal(method, faces[index], model):
                outcomes[index] = replace(outcomes[index], failure=reason)
                del faces[index]
        prepared = prepare()
    config.images[axis].save(block, outcomes, prepared)
    return Receipt(setback=setback)


def match_tile(bench: Bench, tile: Tile, probes: NDArray[np.bool_], fields: FieldPolicy) -> Receipt:
    """Finish the pairs of the chosen `probes` in a tile, or in a rectangle of tiles.

    It must hold whole rows for a config that keeps its best pairs, and for the best `fields`.
    """
    config, narrowing = bench.config, bench.config.spec.narrowing
    config.check_owner()
    status, images = config.pairs.read("status", tile), config.image_statuses(tile)
    usable = probes[:, None] & (images == Status.DONE).all(axis=0)
    broken = probes[:, None] & (images == Status.FAILED).any(axis=0)
    pending = status == Status.PENDING
    cases = [usable & (pending | (status == Status.FAILED)), broken & pending]
    verdict = np.select(cases, [Status.DONE, Status.FAILED], Status.PENDING).astype(np.uint8)
    values: Arrays = {}
    if narrowing and narrowing.by is None:
        verdict[~(usable | broken).all(axis=1)] = Status.PENDING  # a better pair may yet come
        verdict, values = match_best(bench, narrowing.keep, tile, verdict)
    elif narrowing:
        verdict = apply_shortlist(config, narrowing, tile, verdict)

    todo = verdict == Status.DONE
    if todo.any() and not values:
        matches = match_cells(bench, tile, todo, not fields.keeps_none)
        values, kept, field = matches.values, todo, matches.field
        if field is not None and not fields.keeps_all:
            scores = config.read_finished("score", tile)
            scores[todo] = values["score"]
            finished = ~(pending & (verdict == Status.PENDING)).any(axis=1, keepdims=True)
            kept = todo & finished & fields.wanted(scores, config.genuine(tile))
            field = field[kept[todo]]
        if field is not None:
            config.save_fields(tile, kept, field)
    config.save_values(tile, verdict, values)
    return Receipt(int((verdict != Status.PENDING).sum()))


def add_fields(bench: Bench, region: Tile, cells: NDArray[np.bool_]) -> Receipt:
    """Match some finished pairs again, for their fields."""
    config, matches = bench.config, match_cells(bench, region, cells, fields=True)
    if not np.array_equal(matches.values["score"], config.read_finished("score", region)[cells]):
        raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
    assert matches.field is not None
    config.save_fields(region, cells, matches.field)
    return Receipt()


def match_cells(bench: Bench, tile: Tile, cells: NDArray[np.bool_], fields: bool) -> Matches:
    probes, gallery = (n + block.start for n, block in zip(np.nonzero(cells), tile, strict=True))
    match = partial(bench.method.match, model=bench.model, fields=fields)
    return bench.apply(match, gallery, probes)
