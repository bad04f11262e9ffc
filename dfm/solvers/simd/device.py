"""Where kernels run, and the memory that they run in. This is the CPU; `dfm.cuda` has the GPU."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dfm.jit import CACHE_LINE
from dfm.solvers.simd.distances import interleave
from dfm.solvers.simd.lanes import Lanes, LaneTable


@dataclass(frozen=True)
class Batch:
    """Room for the pairs that are matched at once."""

    lanes: Lanes
    width: int

    def table(self, rows: int, dtype: DTypeLike | None = None) -> LaneTable:
        """A table of zeros that starts on a cache line, so that no row straddles two."""
        dtype = np.dtype(dtype or self.lanes.dtype)
        size = rows * self.width * dtype.itemsize
        memory = np.zeros(size + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(rows, self.width)

    def bulk(self, rows: int, dtype: DTypeLike | None = None) -> LaneTable:
        """A table that is only loaded and stored, row by row, and written before it is read."""
        return self.table(rows, dtype)

    def private(self, rows: Mapping[str, int], items: int) -> dict[str, LaneTable]:
        """Small tables of which each member of a team has its `own`, for one kernel."""
        return {name: self.table(length) for name, length in rows.items()}

    def each(self, rows: int, items: int, dtype: DTypeLike | None = None) -> LaneTable:
        """A large table of which each member has its `own`."""
        return self.table(rows, dtype)

    def images(self, words: int) -> Callable[[NDArray[Any], NDArray[np.intp]], LaneTable]:
        """Gives the function that makes a table of each lane's image, from where each begins."""
        table = self.table(words + self.width)

        def fill(images: NDArray[Any], starts: NDArray[np.intp]) -> LaneTable:
            interleave(self.lanes, images, starts, table)
            return table

        return fill

    def run(
        self, kernel: Callable[..., None], *args: Any, items: int = 1, in_step: bool = False
    ) -> None:
        """Call a kernel with the lanes and `args`.

        It can `spread` as many `items`. `in_step` says that its members wait at barriers.
        """
        kernel(self.lanes, *args)

    def call(
        self, kernel: Callable[..., None], *, items: int = 1, in_step: bool = False, **named: Any
    ) -> None:
        """`run` with the kernel's arguments by name. A GPU takes them only in order."""
        args = [named.pop(name) for name in _parameters_after_lanes(kernel)]
        if named:
            raise TypeError(f"{kernel.__name__} has no parameter {', '.join(named)}")
        self.run(kernel, *args, items=items, in_step=in_step)


@cache
def _parameters_after_lanes(kernel: Any) -> list[str]:
    return list(signature(kernel.py_func).parameters)[1:]


class Device:
    xp: Any = np  # the module that makes its arrays
    gallery_bytes: float = 2**28  # of prepared images that may stay on it

    def put(self, array: Any) -> NDArray[Any]:
        """An array in this device's memory, contiguous. One that is so already is not copied."""
        return self.xp.ascontiguousarray(self.xp.asarray(array))

    def get(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def lanes(self, on_cpu: Lanes) -> Lanes:
        return on_cpu

    def batch(self, lanes: Lanes, pairs: int, pair_bytes: int) -> Batch:
        return Batch(lanes, lanes.width)

    def run(self, kernel: Callable[..., None], *args: Any, items: int) -> None:
        """Call a kernel that has no lanes, and can `spread` as many `items`."""
        kernel(*args)

    def members(self, items: int) -> int:
        """How many members `run` gives a kernel at most."""
        return 1

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Run this thread's kernels here."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


CPU = Device()
_active: ContextVar[Device] = ContextVar("device")


def as_bytes(table: LaneTable) -> LaneTable:
    """A bulk table's memory, as more rows of one byte for each lane."""
    return table.view(np.uint8).reshape(*table.shape[:-2], -1, table.shape[-1])


def active() -> Device:
    return _active.get(CPU)
