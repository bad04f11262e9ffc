"""What a worker knows of the config in hand, and the checks that it passes before it works."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError, DfmError, InputError
from dfm.methods.base import Arrays, Matches, Method, Pairs
from dfm.methods.configs import continue_method
from dfm.methods.plugins import Plugin
from dfm.solvers.simd.device import CPU, Device
from dfm.store import location
from dfm.store.config import ConfigStore
from dfm.store.schema import AXES, Axis, Status
from dfm.sweep.isolation import IsolatedRunner, matcher_error
from dfm.sweep.loading import ImageFile, worker_name
from dfm.sweep.matcher_checks import check_known_features

# The prepared arrays that no kernel reads.
ON_HOST = ("picture", "transform", "side", "lean", "pose", "landmarks")


@dataclass(frozen=True)
class ConfigRun:
    """A config in one run. It travels with each task."""

    config: ConfigStore = field(compare=False)
    key: tuple[str, str]  # the config's folder and the run
    device: str = "cpu"
    plugins: tuple[str, ...] = ()  # the user's own solvers, as named for this run
    # For a user's matcher: the images that its model may have been fitted on, by label.
    training_files: Mapping[str, ImageFile] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, config: ConfigStore, **options: Any) -> "ConfigRun":
        return cls(config, (str(config.folder), str(config.run_id)), **options)


@lru_cache(maxsize=2)
def worker_state(assignment: ConfigRun) -> "WorkerState":
    return WorkerState(assignment)


class WorkerState:
    """What a worker process keeps from task to task."""

    def __init__(self, assignment: ConfigRun) -> None:
        self.config, self._assignment = assignment.config, assignment
        self._gallery: dict[bytes, Arrays] = {}
        self._lock, self._set_up, self._proven = threading.Lock(), False, False

    @cached_property
    def method(self) -> Method[Any]:
        method = continue_method(self.config.name, self.config.spec, self._assignment.plugins)
        if isinstance(method, Plugin):
            method.runner = IsolatedRunner(method)
        return method

    @cached_property
    def model(self) -> Arrays:
        return self.config.load_model()

    @cached_property
    def known_images(self) -> dict[Axis, Arrays]:
        """The prepared images of the known tile."""
        known = self.config.known_tile()
        return {
            axis: {n.partition("-")[2]: v for n, v in known.items() if n.startswith(f"{axis}-")}
            for axis in AXES
        }

    @cached_property
    def device(self) -> Device:
        if self._assignment.device == "cpu":
            return CPU
        from dfm.cuda.discovery import first_gpu

        return first_gpu()

    def check(self) -> None:
        """Raise unless this worker can be trusted with the config. Each check is made once."""
        with self._lock:
            if not self._set_up:
                self._check_setup()
                self._set_up = True
            if not self._proven and self.config.has_model:
                self._check_known_tile()
                self._check_known_features()
                self._proven = True

    def _check_setup(self) -> None:
        probe = self.config.folder / "run" / f".{uuid.uuid4().hex}.partial"
        try:
            _ = self.config.run
            location.write(probe, b"")
            probe.unlink()
        except location.io_errors(DamagedStoreError) as error:
            raise DfmError(f"{worker_name()} cannot write to the store: {error}") from error
        try:
            _ = self.method, self.device
        except InputError as error:
            raise InputError(f"{worker_name()}: {error}") from error

    def _check_known_tile(self) -> None:
        known = self.config.known_tile()
        with self.device.in_use():
            found = known_tile(self.method, self.known_images, self.model)
        if not all(np.array_equal(found[name], known[name]) for name in known):
            if isinstance(self.method, Plugin):
                raise InputError(
                    f"{worker_name()}: {self.method.name} no longer gives the scores that it gave "
                    f"for {self.config.name}. Restore its code and weights, or use a new store"
                )
            raise DfmError(
                f"{worker_name()} does not reproduce the known tile of {self.config.name} on its "
                f"{self._assignment.device.upper()}, so its results cannot be trusted"
            )

    def _check_known_features(self) -> None:
        files = self._assignment.training_files
        if isinstance(self.method, Plugin) and files:
            labels = self.config.known_labels()
            check_known_features(self.method, self.config, [files[label] for label in labels])

    def apply(
        self,
        function: Callable[[Arrays, Arrays, Pairs], Matches],
        gallery: NDArray[np.intp],
        probes: NDArray[np.intp],
    ) -> Matches:
        """Call a method's function on the pairs of these prepared images, on the device."""
        wanted, (tried, probe_of) = np.unique(gallery), np.unique(probes, return_inverse=True)
        # Where most of some blocks is wanted, all of them are kept for the probes to come.
        size = self.config.spec.tile_shape[1]
        span = slice(int(wanted[0]) // size * size, (int(wanted[-1]) // size + 1) * size)
        usable = self.config.images["gallery"].read("status", span) == Status.DONE
        dense = 2 * len(wanted) > usable.sum()
        wanted = span.start + np.flatnonzero(usable) if dense else wanted
        with self._lock:
            enrolled = self._gallery.get(wanted.tobytes()) or self._load("gallery", wanted)
            held = (a.nbytes for kept in (*self._gallery.values(), enrolled) for a in kept.values())
            # Tiles pass over the gallery in turn, so evicting old blocks would never give a hit.
            if dense and sum(held) <= self.device.gallery_bytes:
                self._gallery[wanted.tobytes()] = enrolled
        images = enrolled, self._load("probe", tried)
        with self.device.in_use():
            return function(*images, (wanted.searchsorted(gallery), probe_of))

    def _load(self, axis: Axis, indices: NDArray[np.intp]) -> Arrays:
        loaded = self.config.images[axis].load(indices)
        return {n: array if n in ON_HOST else self.device.put(array) for n, array in loaded.items()}


def known_tile(method: Method[Any], images: dict[Axis, Arrays], model: Arrays) -> Arrays:
    """Some prepared images, and the results of all their pairs."""
    count = len(images["gallery"]["transform"])
    pairs = np.divmod(np.arange(count * count), count)
    found = method.match(images["gallery"], images["probe"], pairs, model, fields=True)
    for fault in found.faults.values():
        raise matcher_error(f"{method.name} fails on a pair of the known tile", fault)
    results = found.values | ({} if found.field is None else {"field": found.field.clip(-999)})
    named = {"result": results} | {str(axis): arrays for axis, arrays in images.items()}
    return {f"{kind}-{name}": a for kind, arrays in named.items() for name, a in arrays.items()}
