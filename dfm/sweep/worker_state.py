"""What a worker knows of the configs in hand, and the checks that it passes before it works."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError, DfmError, InputError
from dfm.methods.calibrating import Calibrator
from dfm.methods.keys import ResultKeys
from dfm.methods.matching import SIDE, Matching
from dfm.methods.pair_values import Matches, Pairs
from dfm.methods.pipeline import Pipeline
from dfm.methods.stored import continue_method
from dfm.methods.users.code import Code
from dfm.named_arrays import Arrays
from dfm.remote import io_errors
from dfm.solvers.simd.device import CPU, Device
from dfm.store import location
from dfm.store.cells import Cells
from dfm.store.config import ConfigStore
from dfm.store.schema import Axis, Status
from dfm.sweep.code_checks import check_code
from dfm.sweep.isolation import run_isolated
from dfm.sweep.known_tile import reproduces
from dfm.sweep.loading import ImageFile, worker_name
from dfm.sweep.specs import MOST_JOB_FIELD_BYTES, MOST_JOB_IMAGE_BYTES

MOST_TOGETHER = 32  # configs whose images one task prepares


@dataclass(frozen=True)
class ConfigRun:
    """A config in one run. It travels with each task."""

    config: ConfigStore = field(compare=False)
    key: tuple[str, str]  # the config's folder and the run
    device: str = "cpu"
    is_updated: bool = False  # what a worker read of the config before an update holds no more
    code: Code = field(default_factory=dict, compare=False)  # of its stages that are the user's
    # With such code: the images among which are those to prepare again as a check, by label.
    training_files: Mapping[str, ImageFile] = field(default_factory=dict, compare=False)

    @staticmethod
    def key_of(config: ConfigStore) -> tuple[str, str]:
        return str(config.folder), str(config.run_id)


@dataclass(frozen=True)
class TaskResult:
    pairs: int = 0
    images: int = 0  # that it has prepared
    transient_error: str = ""  # a passing fault that left work pending
    failed_pair: str = ""  # one on which a user's code failed, with the reason
    reached: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))  # by shortlists


@lru_cache(maxsize=2 * MOST_TOGETHER)
def worker_state(run: ConfigRun) -> "WorkerState":
    return WorkerState(run)


@lru_cache(maxsize=2)  # the config in hand, and the one whose last tiles are still coming
def _kept_gallery(key: tuple[str, str]) -> dict[bytes, Arrays]:
    return {}


class WorkerState:
    """What a worker process keeps from task to task."""

    def __init__(self, run: ConfigRun) -> None:
        self.config, self._run = run.config, run
        self.code, self.runner = run.code, partial(run_isolated, run.config.run_id)
        self._lock = threading.Lock()
        self._passed: set[str] = set()

    def unfitted_method(self) -> Pipeline:
        return continue_method(self.config.name, self.config.spec, self.code, runner=self.runner)

    @cached_property
    def method(self) -> Pipeline:
        return self.unfitted_method().load_states(self.config.model.states())

    @cached_property
    def matching(self) -> Matching:
        return Matching(self.method)

    @cached_property
    def calibrator(self) -> Calibrator | None:
        return Calibrator(self.method) if self.method.cohort else None

    @cached_property
    def keys(self) -> ResultKeys:
        links = self.config.model.record.links
        return ResultKeys(self.method, links.keys if links else None)

    @cached_property
    def device(self) -> Device:
        if self._run.device == "cpu":
            return CPU
        from dfm.cuda.discovery import first_gpu

        return first_gpu()

    def check(self, *, matches: bool = True) -> None:
        """Raise unless this worker can be trusted with the config. Each check is made once."""
        with self._lock:
            self._once(self._check_setup)
            if "_check_code" not in self._passed and not self.config.has_model:
                return
            self._once(self._check_code)
            if matches:
                self._once(self._check_known_tile)

    def _once(self, check: Callable[[], None]) -> None:
        if check.__name__ not in self._passed:
            check()
            self._passed.add(check.__name__)

    def _check_setup(self) -> None:
        probe = self.config.folder / "run" / f".{uuid.uuid4().hex}.partial"
        try:
            _ = self.config.run
            location.write(probe, b"")
            probe.unlink()
        except io_errors(DamagedStoreError) as error:
            raise DfmError(f"{worker_name()} cannot write to the store: {error}") from error
        try:
            _ = self.unfitted_method(), self.device
        except InputError as error:
            raise InputError(f"{worker_name()}: {error}") from error

    def _check_code(self) -> None:
        files = self._run.training_files
        if self.method.programs:
            check_code(self.method, self.config, files)

    def _check_known_tile(self) -> None:
        with self.device.in_use():
            if reproduces(self.method, self.config):
                return
        if program := self.method.programs.get("solver") or self.method.programs.get("score"):
            raise InputError(
                f"{worker_name()}: {program.name} no longer gives the scores that it gave "
                f"for {self.config.name}. Restore its code and weights, or use a new store"
            )
        raise DfmError(
            f"{worker_name()} does not reproduce the known tile of {self.config.name} on its "
            f"{self._run.device.upper()}, so its results cannot be trusted"
        )

    def match(self, cells: Cells, *, fields: bool) -> Matches:
        return self.apply(partial(self.matching.match, fields=fields), cells)

    def apply(self, function: Callable[[Arrays, Arrays, Pairs], Matches], cells: Cells) -> Matches:
        """Call a function of `matching` on some pairs of prepared images, on the device."""
        probes, gallery = self.config.layout.images_of(cells)
        enrolled_indices, enrolled = self._gallery_with(_distinct(gallery))
        tried_indices = _distinct(probes)
        tried = self.load("probe", tried_indices)
        pairs = _positions(gallery, enrolled_indices), _positions(probes, tried_indices)
        with self.device.in_use():
            return function(enrolled, tried, pairs)

    def batches(self, cells: Cells) -> list[NDArray[np.intp]]:
        """Of scattered pairs: the indices of some whose images and fields fit in memory."""
        gallery = self.config.layout.images_of(cells)[1]
        order = np.argsort(gallery, kind="stable")
        images = np.unique(gallery[order], return_inverse=True)[1]
        by_images = images // max(1, MOST_JOB_IMAGE_BYTES // self.method.image_bytes)
        by_fields = np.arange(len(order)) // (MOST_JOB_FIELD_BYTES // self.config.spec.field_bytes)
        starts = np.flatnonzero(np.diff(by_images + by_fields)) + 1
        return [np.sort(own) for own in np.split(order, starts) if len(own)]

    def sides(self, probes: NDArray[np.intp]) -> NDArray[np.intp]:
        """Equal for prepared probes whose pairs are matched on the same side of the face."""
        if SIDE not in self.matching.host_arrays("probe"):
            return np.zeros(len(probes), np.intp)
        indices, probe_of = np.unique(probes, return_inverse=True)
        return self.config.images["probe"].load(indices, [SIDE])[SIDE][probe_of].astype(np.intp)

    def _gallery_with(self, wanted: NDArray[np.intp]) -> tuple[NDArray[np.intp], Arrays]:
        """Where most of some blocks is wanted, all of them are kept for the probes to come."""
        if self.config.spec.is_list or self.config.spec.slots or self.method.solver.distance:
            return wanted, self.load("gallery", wanted)
        size = self.config.spec.tile_shape[1]
        span = slice(int(wanted[0]) // size * size, (int(wanted[-1]) // size + 1) * size)
        usable = self.config.images["gallery"].read("status", span) == Status.DONE
        is_dense = 2 * len(wanted) > usable.sum()
        indices = span.start + np.flatnonzero(usable) if is_dense else wanted
        with self._lock:
            kept = _kept_gallery(self._run.key)
            images = kept.get(indices.tobytes()) or self.load("gallery", indices)
            held = sum(array.nbytes for each in (*kept.values(), images) for array in each.values())
            # Tiles pass over the gallery in turn, so evicting old blocks would never give a hit.
            if is_dense and held <= self.device.gallery_bytes:
                kept[indices.tobytes()] = images
        return indices, images

    def load(self, axis: Axis, indices: NDArray[np.intp]) -> Arrays:
        on_device = self.matching.device_arrays(axis)
        loaded = self.config.images[axis].load(indices, on_device + self.matching.host_arrays(axis))
        return loaded | {name: self.device.put(loaded[name]) for name in on_device}


def _distinct(indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Sorting a tile's would take longer than scoring its embeddings."""
    least = indices.min()
    is_present = np.zeros(indices.max() - least + 1, bool)
    is_present[indices - least] = True
    return least + np.flatnonzero(is_present)


def _positions(indices: NDArray[np.intp], among: NDArray[np.intp]) -> NDArray[np.intp]:
    is_run = among[-1] - among[0] == len(among) - 1
    return indices - among[0] if is_run else among.searchsorted(indices)
