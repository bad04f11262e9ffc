"""The status that a task will give each pair of a region.

A verdict holds DONE for the pairs to match, and PENDING for those that stay as they are. It is made
of bytes and masks alone, since an embedding's pair takes only a few nanoseconds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dfm.errors import Fault
from dfm.methods.pair_values import Faults
from dfm.store.cells import Cells, Mask, cells_of, joined, mask_of, some, within
from dfm.store.config import ConfigStore
from dfm.store.schema import PAIR_DIMENSIONS, Status, Tile, Verdict, is_unfinished
from dfm.sweep.worker_state import TaskResult

Faulty = list[tuple[tuple[int, ...], Fault]]  # the cells on which a user's code has failed


def having(status: NDArray[np.uint8], wanted: Status) -> Mask:
    return np.asarray(status == wanted.value)


def give(verdict: Verdict, status: Status, *, where: Mask) -> None:
    np.copyto(verdict, status.value, where=where)


@dataclass(frozen=True)
class RegionImages:
    """How the images of a region's pairs have fared."""

    region: Tile
    probes: NDArray[np.uint8]  # their statuses, in shapes that broadcast
    gallery: NDArray[np.uint8]
    same: Cells  # the pairs of one face

    @classmethod
    def of(cls, config: ConfigStore, region: Tile) -> "RegionImages":
        probes, gallery = config.image_statuses(region)
        return cls(region, probes, gallery, same=cells_of(region, config.same_faces(region)))

    def verdict(self, status: NDArray[np.uint8], chosen: Mask) -> Verdict:
        is_todo = is_unfinished(status, retryable=True)
        is_todo &= having(self.gallery, Status.DONE)
        is_todo[~(chosen & having(self.probes, Status.DONE)).ravel()] = False
        verdict = is_todo.view(np.uint8)
        failed = [having(side, Status.FAILED) for side in (self.probes, self.gallery)]
        if any(side.any() for side in failed):
            broken = chosen & (failed[0] | failed[1])
            give(verdict, Status.FAILED, where=broken & having(status, Status.PENDING))
        same = within(self.region, self.same)
        verdict[some(same, having(verdict[same], Status.DONE))] = Status.SAME
        return verdict


def faulty_cells(cells: Cells, faults: Faults) -> Faulty:
    return [(tuple(int(own[n]) for own in cells), fault) for n, fault in faults.items()]


def fail(verdict: Verdict, region: Tile, faulty: Faulty) -> None:
    if faulty:
        cells = tuple(np.transpose([cell for cell, _ in faulty]))
        give(verdict, Status.FAILED, where=mask_of(region, cells))


def task_result(config: ConfigStore, pairs: int, faulty: Faulty) -> TaskResult:
    if not faulty:
        return TaskResult(pairs)
    cell, fault = faulty[0]
    region = tuple(slice(place, place + 1) for place in cell)
    probe, gallery = (config.layout.cells(axis, "path", region).item() for axis in PAIR_DIMENSIONS)
    return TaskResult(pairs, failed_pair=f"{probe} and {gallery}: {fault}")


def withdraw_others(config: ConfigStore, band: slice, displaced: Cells) -> None:
    """While their rows are still unfinished. It also clears what a stopped task left."""
    results = config.results
    results.withdraw(displaced)
    scored = joined([results.scored(region) for region in config.regions_of(band)])
    results.clear(some(scored, ~having(results.take("status", scored), Status.DONE)))


def skip_others(
    config: ConfigStore, band: slice, decide: Callable[[Tile], Verdict], kept: Cells, faulty: Faulty
) -> TaskResult:
    """Finish some whole rows, of whose pairs to match only the `kept` have got values."""
    decided = 0
    for region in config.regions_of(band):
        verdict = decide(region)
        give(verdict, Status.SKIPPED, where=having(verdict, Status.DONE) & ~mask_of(region, kept))
        fail(verdict, region, faulty)
        config.results.save_status(region, verdict)
        decided += int(np.count_nonzero(verdict))
    return task_result(config, decided, faulty)
