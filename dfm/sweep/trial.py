"""What a method costs on this machine and on the user's images, by trying a few of them."""

import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numcodecs
import numpy as np
from rich.filesize import decimal

from dfm.data.names import counted
from dfm.errors import DfmError, InputError
from dfm.faces.framing import evenly_spaced
from dfm.methods.calibrating import Calibrator
from dfm.methods.calibration import COHORT_SIZE
from dfm.methods.fitting import Fitting
from dfm.methods.image_results import ImageResults
from dfm.methods.image_values import Address, SourceImage
from dfm.methods.matching import PROTOTYPE, Matching
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation, without
from dfm.methods.prototypes import no_prototypes
from dfm.named_arrays import Arrays
from dfm.solvers.embeddings import Bounds
from dfm.store.frozen import SharedStates
from dfm.store.location import is_vacant
from dfm.store.pack_file import packed
from dfm.store.schema import AXES, KNOWN, SHARED, Axis, fill_value
from dfm.sweep.estimates import DOUBLE_BYTES, FLOAT_BYTES, Costs, Work
from dfm.sweep.isolation import run_isolated
from dfm.sweep.plan import Plan
from dfm.sweep.sweep import Sweep

TRIED: dict[Axis, int] = {"gallery": 8, "probe": 4}  # as many gallery images are fitted on
MOST_TRIED = 64  # if none of those can be used
TRIAL_SECONDS = 10  # after that, a solver's further configs are judged by its last
# Enough pairs to fill the lanes, or for a matrix product to near its speed.
MOST_TIMED, MOST_TIMED_EMBEDDINGS = (4, 32), (128, 1024)
TIMED_SECONDS = 0.2


def estimate_lines(sweep: Sweep) -> Iterator[str]:
    """For each config, and then for all. What would stop the run raises its error."""
    began, total_bytes, total_seconds = time.monotonic(), 0, 0.0
    tried: dict[str, tuple[Plan, Costs]] = {}  # by solver
    for plan in sweep.plans:
        line = f"{plan.name}: {plan.pairs_left:,} of {plan.pairs_total:,} pairs to compute"
        line += f" in {counted(plan.tiles_left, 'tile')}"
        if not plan.pairs_left:
            yield line
            continue
        work = Work(plan, makes_store=plan is sweep.plans[0] and is_vacant(sweep.path))
        if plan.spec.narrowing:
            line += f", of which it keeps {work.kept_pairs:,.0f}"
        if plan.spec.solver in tried and time.monotonic() - began > TRIAL_SECONDS:
            costs = _scaled(*tried[plan.spec.solver], like=plan)
        else:
            try:
                costs = _Trial(sweep, plan).costs()
            except DfmError, OSError:
                yield line
                raise
            tried[plan.spec.solver] = plan, costs
        total_seconds += work.core_seconds(costs)
        duration = f"{_in_words(work.core_seconds(costs))} on one core"
        total_bytes += work.disk_bytes(costs)
        yield f"{line}; about {decimal(work.disk_bytes(costs))} to store; {duration}"
    if len(sweep.plans) > 1 and total_seconds > 0:
        yield f"In all: about {decimal(total_bytes)}; {_in_words(total_seconds)} on one core"


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _scaled(plan: Plan, costs: Costs, *, like: Plan) -> Costs:
    of_images = like.method.image_bytes / plan.method.image_bytes
    of_pairs = like.method.pair_seconds / plan.method.pair_seconds
    return replace(
        costs,
        image_bytes=costs.image_bytes * of_images,
        field_bytes=costs.field_bytes * like.spec.field_bytes / plan.spec.field_bytes,
        calibration_seconds=costs.calibration_seconds * of_pairs,
        pair_seconds=costs.pair_seconds * of_pairs,
    )


class _Scales:
    """In place of a store, it weighs the results."""

    total = 0

    def holds(self, key: str, addresses: Sequence[Address]) -> set[Address]:
        return set()

    def read(self, key: str, addresses: Sequence[Address]) -> Arrays:
        raise KeyError(key)

    def add(self, key: str, results: Mapping[Address, Arrays]) -> None:
        self.total += len(packed(dict(enumerate(results.values()))))


def _seconds(work: Callable[[], Any]) -> float:
    """The first time may compile, or start a user's process."""
    return min(timeit.repeat(work, number=1, repeat=2))


class _Trial:
    def __init__(self, sweep: Sweep, plan: Plan) -> None:
        self._plan = plan
        runner = partial(run_isolated, sweep.run_id)
        self._method = Pipeline(plan.method.spec, sweep.code, runner)
        if plan.stored and plan.has_model:
            self._method.load_states(plan.stored.model.states())
            return
        stored = SharedStates(sweep.path / SHARED)
        manifest = plan.inputs.manifest

        def fit(most: int) -> None:
            fitting = Fitting(
                self._images(manifest.training_rows(), most),
                searches=manifest.detects,
                stored_state=lambda key: sweep.supplies.get(key) or stored.find(key),
            )
            fitting.fit(Preparation(self._method, ImageResults()))

        try:
            fit(TRIED["gallery"])
        except InputError:  # it may only be these few that cannot be used
            fit(len(manifest))

    def _images(self, rows: np.ndarray, most: int) -> list[SourceImage]:
        files = map(self._plan.inputs.file, rows[evenly_spaced(len(rows), most)].tolist())
        pinned = (replace(file, digest="", must_exist=False).pinned() for file in files)
        return [file.source_image() for file in pinned]

    def costs(self) -> Costs:
        method, plan = self._method, self._plan
        prepared: dict[Axis, Arrays] = {}
        counts = np.array([np.count_nonzero(plan.unprepared[axis]) + 1 for axis in AXES])
        counts[AXES.index("gallery")] += min(plan.unreached_images, plan.shape[0])
        each = [self._image_costs(axis, prepared) for axis in AXES]
        image_bytes, image_seconds, calibration = np.average(each, axis=0, weights=counts).tolist()

        rows, columns = MOST_TIMED_EMBEDDINGS if method.solver.distance else MOST_TIMED
        columns = max(1, min(columns, int(TIMED_SECONDS / method.pair_seconds)))
        rows = max(1, min(rows, int(TIMED_SECONDS / method.pair_seconds / columns)))
        gallery, probes = (
            _repeated(prepared["gallery"], columns),
            _repeated(prepared["probe"], rows),
        )
        probe_of, gallery_of = np.divmod(np.arange(rows * columns), columns)
        match = partial(Matching(method).match, gallery, probes, (gallery_of, probe_of))
        found, screening = match(fields=True), None
        if method.distance:
            array, limits = method.descriptor.array, np.zeros(rows)
            screening = _seconds(lambda: Bounds(gallery[array], probes[array]).may_reach(limits))
        energy = found.values["energy"]
        return Costs(
            image_bytes=image_bytes,
            energy_bytes=FLOAT_BYTES if (energy == energy.round()).all() else DOUBLE_BYTES,
            field_bytes=0 if found.field is None else self._compressed(found.field),
            model_bytes=0 if plan.has_model else self._model_bytes(image_bytes),
            image_seconds=image_seconds,
            calibration_seconds=calibration,
            pair_seconds=_seconds(partial(match, fields=plan.fields.keeps_all)) / len(energy),
            screening_seconds=screening and screening / len(energy),
        )

    def _image_costs(self, axis: Axis, prepared: dict[Axis, Arrays]) -> tuple[float, float, float]:
        """Bytes, seconds, and seconds with the cohort. It adds to `prepared`."""
        method, view, scales = self._method, self._method.view(axis), _Scales()
        rows = self._plan.rows[axis]
        for count in (1, TRIED[axis], MOST_TRIED):  # first one, as in `_seconds`
            scales.total, began = 0, time.perf_counter()
            preparation = Preparation(method, ImageResults(scales))
            tried = self._images(rows, count)
            failures = preparation.describe(tried, view)
            images = without(tried, failures)
            prepared[axis] = arrays = preparation.arrays(images, view) if images else {}
            preparation.results.save()
            seconds = time.perf_counter() - began
            if images and count > 1:
                break
        else:
            first = f"{tried[0].label}: {failures[tried[0]]}"
            raise InputError(f"none of {len(tried)} {axis} images that were tried works; {first}")
        if axis == "gallery" and method.has_prototypes:
            arrays[PROTOTYPE] = no_prototypes(method, len(images))
        calibration = 0.0
        if method.cohort and method.cohort.state:
            cohort = len(method.cohort.images(axis)[method.descriptor.array])
            calibrate = partial(Calibrator(method).calibrate, arrays, axis)
            calibration = _seconds(calibrate) * self._cohort_size / cohort
        return scales.total / len(images), seconds / len(images), calibration / len(images)

    @property
    def _cohort_size(self) -> int:
        """In the run. The trial's is smaller."""
        faces = len(self._plan.inputs.manifest.training_rows())
        return min(COHORT_SIZE, faces) if self._method.cohort else 0

    def _model_bytes(self, image_bytes: float) -> float:
        """With its spare copy. Its images are kept in both roles."""
        states = (stage.state for part, stage in self._method.stages.items() if part != "cohort")
        fitted = sum(values.nbytes for state in states for values in state.values())
        return 2 * (fitted + len(AXES) * (self._cohort_size + KNOWN) * image_bytes)

    def _compressed(self, fields: np.ndarray) -> float:
        dtype, codec = np.dtype(self._plan.spec.field_dtype), numcodecs.Zstd(level=1)
        narrow = fields.clip(fill_value(dtype)).astype(dtype)
        return float(np.mean([len(codec.encode(field)) for field in narrow]))


def _repeated(images: Arrays, count: int) -> Arrays:
    return {name: rows[np.arange(count) % len(rows)] for name, rows in images.items()}
