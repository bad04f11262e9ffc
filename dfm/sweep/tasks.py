"""What workers do. Each task reads what is left from the store, so it is safe to repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import Entry
from dfm.errors import DfmError, ImageError, InputError
from dfm.faces.face import Face
from dfm.methods.base import Arrays, Matches
from dfm.methods.locating import training_faces
from dfm.methods.plugins import FAULT_PREFIX, Plugin
from dfm.store.images import Outcome
from dfm.store.schema import AXES, KNOWN, Axis, Status, Tile, Verdict
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.loading import ImageFile, load_face, out_of_reach_error
from dfm.sweep.matcher_checks import choose_known_images, joined, prepare_checked
from dfm.sweep.skipping import apply_shortlist, match_best
from dfm.sweep.worker_state import ConfigRun, WorkerState, known_tile, worker_state


@dataclass(frozen=True)
class TaskResult:
    pairs: int = 0
    transient_error: str = ""  # a passing fault that left work pending
    failed_pair: str = ""  # one on which a user's matcher failed, with the reason


def perform(
    assignment: ConfigRun,
    task: Callable[..., TaskResult],
    arguments: Sequence[Any],
    *_after: TaskResult,
) -> TaskResult:
    """Every task starts here, so a worker that joins late is checked like the first."""
    cv2.setNumThreads(1)  # it ignores the thread limits that Dask sets
    worker = worker_state(assignment)
    worker.check()
    return task(worker, *arguments)


def check_worker(_worker: WorkerState) -> TaskResult:
    return TaskResult()


def fit_model(worker: WorkerState, files: Sequence[ImageFile], detecting: bool) -> TaskResult:
    config, method = worker.config, worker.method
    if config.has_model:
        return TaskResult()

    file_of = {file.entry.label: file for file in files}
    outcomes: dict[str, Outcome] = {}
    if not any(file.digest for file in files):  # the driver has read none: a wrong folder
        file_of = {label: replace(file, must_exist=False) for label, file in file_of.items()}

    def load(entry: Entry) -> Face | None:
        # A fault of the machine ends the task: a model must not be frozen without that image.
        face, outcomes[entry.label] = load_face(file_of[entry.label], None)
        return face

    faces, model = training_faces([file.entry for file in files], load, detecting)
    if not faces:
        entry = files[0].entry
        reason = outcomes[entry.label].failure
        raise InputError(f"no image to fit the model on can be used; {entry.path}: {reason}")
    model |= method.fit(faces)

    samples: dict[Axis, Arrays]
    labels, sources = [], {}
    if isinstance(method, Plugin):
        usable = [label for label, outcome in outcomes.items() if not outcome.failure]
        known = choose_known_images(
            method, usable, lambda label: load_face(file_of[label], model)[0], KNOWN
        )
        samples, labels = dict.fromkeys(AXES, known.prepared), known.labels
        sources = method.source_digests()
    else:
        samples = {axis: method.prepare((faces * KNOWN)[:KNOWN], axis, model) for axis in AXES}
    tile = known_tile(method, samples, model)
    config.save_model(
        model,
        images=outcomes,
        samples=samples,
        known=tile,
        known_labels=labels,
        source_digests=sources,
    )
    return TaskResult()


def prepare_images(
    worker: WorkerState,
    axis: Axis,
    block: slice,
    files: Mapping[int, ImageFile],
    mates: Mapping[int, Sequence[ImageFile]],
    apart_from_model: bool,
) -> TaskResult:
    """With `apart_from_model`, an image fails if it has the pixels of one that the model saw."""
    config, method, model = worker.config, worker.method, worker.model
    status, load = config.images[axis].read("status", block), cache(partial(load_face, model=model))
    faces, companies, outcomes, transient_error = {}, {}, {}, ""
    seen = config.model_images().items() if apart_from_model else ()
    trained_on = {outcome.pixels_sha256: label for label, outcome in seen if not outcome.failure}
    for index, file in sorted(files.items()):
        if status[index - block.start] == Status.DONE:
            continue
        try:
            company = [load(mate)[0] for mate in mates.get(index, ())]
            face, outcomes[index] = load(file)
        except OSError as error:
            transient_error = transient_error or str(error)
            continue
        if twin := trained_on.get(outcomes[index].pixels_sha256):
            outcomes[index] = replace(outcomes[index], failure=f"it is the train image {twin}")
        elif face is not None:
            faces[index], companies[index] = face, list(filter(None, company))

    prepared: Arrays = {}
    if isinstance(method, Plugin):
        rows, others = [], worker.known_images["probe" if axis == "gallery" else "gallery"]
        for index, face in faces.items():
            try:
                rows.append(prepare_checked(method, face, axis, others))
            except ImageError as error:
                outcomes[index] = replace(outcomes[index], failure=str(error))
            except OSError as error:
                transient_error = transient_error or str(
                    out_of_reach_error(files[index].entry, error)
                )
                del outcomes[index]
        prepared = joined(rows) if rows else {}
    elif faces and axis == "gallery":
        prepared = method.enrol(list(faces.values()), list(companies.values()), model)
    elif faces:
        prepared = method.prepare(list(faces.values()), axis, model)
    config.images[axis].save(block, outcomes, prepared)
    return TaskResult(transient_error=transient_error)


def match_tile(
    worker: WorkerState, tile: Tile, probes: NDArray[np.bool_], fields: FieldPolicy
) -> TaskResult:
    """Finish the pairs of the chosen `probes` in a tile, or in a rectangle of tiles.

    It must hold whole rows for a config that keeps its best pairs, and for the best `fields`.
    """
    config, narrowing = worker.config, worker.config.spec.narrowing
    config.check_owner()
    status, images = config.pairs.read("status", tile), config.image_statuses(tile)
    usable = probes[:, None] & (images == Status.DONE).all(axis=0)
    broken = probes[:, None] & (images == Status.FAILED).any(axis=0)
    pending = status == Status.PENDING
    cases = [usable & (pending | (status == Status.FAILED)), broken & pending]
    verdict = np.select(cases, [Status.DONE, Status.FAILED], Status.PENDING).astype(np.uint8)
    verdict[(verdict == Status.DONE) & config.same_faces(tile)] = Status.SAME
    values: Arrays = {}
    failed_pair = ""
    if narrowing and narrowing.by is None:
        verdict[~(usable | broken).all(axis=1)] = Status.PENDING  # a better pair may yet come
        verdict, values = match_best(worker, narrowing.keep, tile, verdict)
    elif narrowing:
        verdict = apply_shortlist(config, narrowing, tile, verdict)

    todo = verdict == Status.DONE
    if todo.any() and not values:
        matches = match_cells(worker, tile, todo, not fields.keeps_none)
        values, kept, field = matches.values, todo, matches.field
        if matches.faults:
            values, failed_pair = _without_faults(worker, tile, verdict, matches)
        if field is not None and not fields.keeps_all:
            scores = config.read_finished("score", tile)
            scores[todo] = values["score"]
            finished = ~(pending & (verdict == Status.PENDING)).any(axis=1, keepdims=True)
            kept = todo & finished & fields.wanted(scores, config.genuine(tile))
            field = field[kept[todo]]
        if field is not None:
            config.save_fields(tile, kept, field)
    config.save_values(tile, verdict, values)
    return TaskResult(int((verdict != Status.PENDING).sum()), failed_pair=failed_pair)


def _without_faults(
    worker: WorkerState, tile: Tile, verdict: Verdict, matches: Matches
) -> tuple[Arrays, str]:
    """Fail the pairs that have no score. Returns the others' values, and the first's reason."""
    faulty = list(matches.faults)
    rows, columns = (cells[faulty] for cells in np.nonzero(verdict == Status.DONE))
    verdict[rows, columns] = Status.FAILED
    probe = worker.config.pairs.read("probe", tile[0].start + int(rows[0]))
    gallery = worker.config.pairs.read("gallery", tile[1].start + int(columns[0]))
    reason = f"{probe} and {gallery}: {FAULT_PREFIX}{matches.faults[faulty[0]].summary}"
    return {name: np.delete(numbers, faulty) for name, numbers in matches.values.items()}, reason


def add_fields(worker: WorkerState, region: Tile, cells: NDArray[np.bool_]) -> TaskResult:
    """Match some finished pairs again, for their fields."""
    config, matches = worker.config, match_cells(worker, region, cells, fields=True)
    if not np.array_equal(matches.values["score"], config.read_finished("score", region)[cells]):
        raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
    assert matches.field is not None
    config.save_fields(region, cells, matches.field)
    return TaskResult()


def match_cells(worker: WorkerState, tile: Tile, cells: NDArray[np.bool_], fields: bool) -> Matches:
    probes, gallery = (n + block.start for n, block in zip(np.nonzero(cells), tile, strict=True))
    match = partial(worker.method.match, model=worker.model, fields=fields)
    return worker.apply(match, gallery, probes)
