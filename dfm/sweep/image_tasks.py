"""The tasks that work on images. Each serves several configs, which share all that they can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfm.errors import ImageError, StageFaultError
from dfm.methods.calibration import CALIBRATION, neutral
from dfm.methods.fitting import Fitted, Fitting
from dfm.methods.image_results import Failures, ImageResults
from dfm.methods.image_values import SourceImage
from dfm.methods.keys import key_of
from dfm.methods.matching import PROTOTYPE
from dfm.methods.preparation import Preparation, without
from dfm.methods.prototypes import make_prototypes, no_prototypes
from dfm.named_arrays import Arrays, digest_of
from dfm.store.config import ConfigStore
from dfm.store.images import ADDRESS
from dfm.store.model import Links, ModelRecord
from dfm.store.packs import SharedImages
from dfm.store.schema import AXES, Axis, Outcome, Status, in_pieces
from dfm.sweep.adoption import Donor, lineage_of
from dfm.sweep.code_checks import check_known_images, source_digests
from dfm.sweep.known_tile import choose_known_images, known_results
from dfm.sweep.loading import ImageFile, OpenedFiles
from dfm.sweep.worker_state import ConfigRun, TaskResult, WorkerState, worker_state

DECODED_AT_ONCE = 64  # a face of a large photograph keeps about a megabyte


@dataclass(frozen=True)
class TrainingFiles:
    files: Mapping[int, ImageFile]  # by the manifest's row
    searches: bool  # whether the manifest marks any face to be searched for
    are_gallery: bool  # for want of `train` images
    subjects: Mapping[int, str]  # of the rows whose labels may keep them out of the cohort


def fit_models(
    first: WorkerState, runs: Sequence[ConfigRun], training: TrainingFiles
) -> TaskResult:
    opened = OpenedFiles(training.files)
    for row, subject in training.subjects.items():
        opened.images[row].subject = subject
    results = ImageResults(SharedImages(first.config.shared))
    fitting = Fitting(
        list(opened.images.values()),
        searches=training.searches,
        stored_state=first.config.model.shared.find,
    )
    for worker in map(worker_state, runs):
        worker.check(matches=False)
        if worker.config.has_model:
            continue
        while not _fit(worker, fitting, results, opened, are_gallery=training.are_gallery):
            pass
    return TaskResult()


def _fit(
    worker: WorkerState,
    fitting: Fitting,
    results: ImageResults,
    opened: OpenedFiles,
    *,
    are_gallery: bool,
) -> bool:
    """False if another run has meanwhile stored other states, which must then be taken."""
    config, method = worker.config, worker.unfitted_method()
    preparation = Preparation(method, results)
    preparation.keys.sources = source_digests(method)
    fitted, seen = _fitted(worker, fitting, preparation, opened, are_gallery=are_gallery)
    usable = without(fitted.training.tried, fitted.training.failures)
    known = choose_known_images(preparation, usable)
    samples = {axis: preparation.arrays(known, method.view(axis)) for axis in AXES}
    # They may be an earlier config's, from other weights. Then none of this fit may be shared.
    check_known_images(method, known, samples["gallery"])
    own: dict[Axis, Arrays] = {axis: {ADDRESS: np.zeros((1, 2), np.int64)} for axis in AXES}
    if method.has_prototypes:
        samples["gallery"][PROTOTYPE] = own["gallery"][PROTOTYPE] = no_prototypes(
            method, len(known)
        )
    for axis in AXES if method.cohort else ():
        own[axis][CALIBRATION] = neutral(axis, 1)
    known_values = known_results(method, samples)

    # Nothing is stored before the whole method has worked, so a mended stage starts afresh.
    ours = {key: fitting.states[key] for key in fitted.state_keys.values()}
    fitting.states |= {key: config.model.shared.add(key, state) for key, state in ours.items()}
    if any(digest_of(fitting.states[key]) != digest_of(state) for key, state in ours.items()):
        return False
    # They would only be decoded again, unless no shortlist reaches them.
    if are_gallery and method.descriptor.is_quick and not config.spec.is_shortlist:
        decoded = [image for image in fitted.training.images if image.address]
        preparation.describe(decoded, method.view("gallery"))
    modules = source_digests(method).values()
    record = ModelRecord(
        images=seen,
        known=list(known_values),
        known_images=[image.label for image in known],
        sources={name: digest for digests in modules for name, digest in digests.items()},
        links=_links(config, preparation, fitted, known, samples),
    )
    results.save()
    config.save_model(record, known_values, own)
    return True


def _fitted(
    worker: WorkerState,
    fitting: Fitting,
    preparation: Preparation,
    opened: OpenedFiles,
    *,
    are_gallery: bool,
) -> tuple[Fitted, dict[str, Outcome]]:
    """With the images that the model has seen, by label."""

    def outcomes(fitted: Fitted) -> dict[str, Outcome]:
        tried, failures = fitted.training.tried, fitted.training.failures
        return {image.label: opened.outcome(image, failures.get(image)) for image in tried}

    lineage = worker.config.spec.lineage
    if lineage is None or lineage.source is None:
        fitted = fitting.fit(preparation)
        return fitted, outcomes(fitted)
    donor = Donor.recorded(worker.config, lineage.source)
    states = donor.checked_states(lineage.source.parts, worker.code, worker.runner)
    seen = donor.config.model.record.images
    if not lineage.source.fitted_anew:
        return fitting.adopt(preparation, states), seen
    fitted = fitting.fit(preparation, taken=states)
    if are_gallery:
        return fitted, seen
    # What is recorded may then be no probe, which does not hold for a donor's gallery images.
    is_apart = lineage_of(donor.config, donor.store.manifest).has_train_images
    return fitted, (seen if is_apart else {}) | outcomes(fitted)


def _links(
    config: ConfigStore,
    preparation: Preparation,
    fitted: Fitted,
    known: Sequence[SourceImage],
    samples: Mapping[Axis, Arrays],
) -> Links:
    """It stores the known images too, which configs that prepare alike share."""
    method, keys = preparation.pipeline, preparation.keys
    images = {f"{axis}-{name}": a for axis in AXES for name, a in samples[axis].items()}
    known_key = key_of("known", digest_of(images))
    config.model.shared.add(known_key, images)

    def arrays_by_key(axis: Axis) -> dict[str, list[str]]:
        view = method.view(axis)
        return {
            keys.descriptions(part, view): list(preparation.arrays(known, view, [part]))
            for part in method.descriptors
        }

    return Links(
        states={str(part): key for part, key in fitted.state_keys.items()},
        known_images=known_key,
        arrays={axis: arrays_by_key(axis) for axis in AXES},
        keys=keys.recorded,
        is_learned=any(method.stages[part].state_shapes_results for part in fitted.state_keys),
    )


@dataclass(frozen=True)
class ImageOrder:
    """What one config needs of a block. Both mappings go from places on the axis to rows."""

    run: ConfigRun
    rows: Mapping[int, int]
    mates: Mapping[int, Sequence[int]]


@dataclass(frozen=True)
class ImageBlock:
    axis: Axis
    span: slice
    files: Mapping[int, ImageFile]  # by the manifest's row
    has_train_images: bool  # in the manifest


def prepare_images(
    first: WorkerState, block: ImageBlock, orders: Sequence[ImageOrder]
) -> TaskResult:
    opened, is_shared = OpenedFiles(block.files), first.config.model.record.links is not None
    results = ImageResults(SharedImages(first.config.shared) if is_shared else None)
    workers = [worker_state(order.run) for order in orders]
    batches: list[list[_Batch]] = [[] for _ in orders]
    places = sorted({place for order in orders for place in order.rows})
    for part in in_pieces(len(places), DECODED_AT_ONCE):
        for worker, order, own in zip(workers, orders, batches, strict=True):
            worker.check(matches=False)
            preparation = Preparation(worker.method, results, worker.keys)
            own.append(_prepare(worker, preparation, opened, block, order, places[part]))
            results.save_if_large()
        results.faces.clear()
    results.save()
    for worker, own in zip(workers, batches, strict=True):
        outcomes = {place: outcome for batch in own for place, outcome in batch.outcomes.items()}
        arrays = [batch.prepared for batch in own if batch.prepared]
        prepared = {name: np.concatenate([a[name] for a in arrays]) for name in (arrays or [{}])[0]}
        worker.config.images[block.axis].save(block.span, outcomes, prepared)
    errors = [error for own in batches for batch in own for error in batch.errors]
    return TaskResult(images=len(places), transient_error=str(errors[0]) if errors else "")


class _Batch(NamedTuple):
    outcomes: dict[int, Outcome]  # by place
    prepared: Arrays  # the config's own, of the images that did not fail
    errors: list[OSError]  # the faults of the machine, whose images stay pending


def _prepare(
    worker: WorkerState,
    preparation: Preparation,
    opened: OpenedFiles,
    block: ImageBlock,
    order: ImageOrder,
    places: Sequence[int],
) -> _Batch:
    config, method = worker.config, preparation.pipeline
    stored = config.images[block.axis]
    status = stored.read("status", block.span).tolist()
    places = [n for n in places if n in order.rows and status[n - block.span.start] != Status.DONE]
    images = {n: opened.images[order.rows[n]] for n in places}
    view = method.view(block.axis)
    failures = preparation.describe(list(images.values()), view)
    if block.axis == "probe" and (config.spec.lineage or block).has_train_images:
        failures |= _train_images(config, without(images.values(), failures))
    mates = {
        image: [opened.images[row] for row in order.mates.get(n, ())]
        for n, image in images.items()
        if image not in failures
    }
    mates = _describe_mates(preparation, mates, failures)

    done = list(mates)
    prepared: Arrays = {ADDRESS: np.array([image.address for image in done])}
    if done and ADDRESS not in stored.names:
        prepared = preparation.arrays(done, view)
    if done and PROTOTYPE in stored.names:
        prepared[PROTOTYPE] = make_prototypes(preparation, mates)
    if done and worker.calibrator:
        described = preparation.arrays(done, view) | prepared
        prepared[CALIBRATION], faults = worker.calibrator.calibrate(described, block.axis)
        failures |= {done[n]: StageFaultError(fault) for n, fault in faults.items()}
        prepared = {name: np.delete(rows, list(faults), axis=0) for name, rows in prepared.items()}
    outcomes = {
        n: opened.outcome(image, failures.get(image))
        for n, image in images.items()
        if not isinstance(failures.get(image), OSError)
    }
    errors = [error for error in failures.values() if isinstance(error, OSError)]
    return _Batch(outcomes, prepared if done else {}, errors)


def _train_images(config: ConfigStore, images: Sequence[SourceImage]) -> Failures:
    seen = config.model.record.images.items()
    labels = {outcome.pixels_sha256: label for label, outcome in seen if not outcome.failure}
    return {
        image: ImageError(f"it is the train image {labels[image.pixels_sha256]}")
        for image in images
        if image.pixels_sha256 in labels
    }


def _describe_mates(
    preparation: Preparation, mates: Mapping[SourceImage, list[SourceImage]], failures: Failures
) -> dict[SourceImage, list[SourceImage]]:
    """Less the mates that fail. A face whose mate is out of reach joins the `failures`."""
    everyone = [mate for company in mates.values() for mate in company]
    _, target_view = preparation.pipeline.learning_views
    failed = preparation.describe(everyone, target_view, preparation.pipeline.compared_parts)
    for image, company in mates.items():
        for mate in company:
            if isinstance(failed.get(mate), OSError):
                failures[image] = failed[mate]
    return {image: without(mates[image], failed) for image in without(mates, failures)}
