"""A GPU as a `Device`: its memory, and the blocks of threads that kernels run in."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dfm.cuda.tables import TEAM, Each, Images, Shared
from dfm.errors import DfmError
from dfm.solvers.simd.device import Batch, Device
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable

PAIRED_FROM = (9, 0)  # the compute capability that adds and compares two 16-bit lanes at once
SCRATCH_SHARE, GALLERY_SHARE = 0.6, 0.15  # of the memory; a job's images and results have the rest
MEMBERS, MEMBERS_IN_STEP = 2, 16  # of a team, in one block
WARP = 32  # the block of a kernel without lanes
MOST_OWNERS = 128  # of tables in the device's memory, in a team


@dataclass(frozen=True)
class Hardware:
    name: str
    identity: str
    capability: tuple[int, int]
    processors: int
    memory: int
    shared_memory: int  # the most for one block


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int]
    block: tuple[int, int]
    most_threads: int  # of any block of this kernel
    shared_bytes: int = 0


class Gpu(Device):
    """`xp` is CuPy. Kernels are Numba's, compiled by `dfm.cuda.compiler`."""

    def __init__(self, xp: Any, hardware: Hardware) -> None:
        self.xp, self.hardware, self.gallery_bytes = xp, hardware, GALLERY_SHARE * hardware.memory
        self._functions: dict[tuple[Any, ...], Any] = {}
        self._turn = threading.Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """One thread at a time, as each sizes its batches to the whole memory."""
        with self._turn, super().in_use():
            yield

    def get(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def lanes(self, on_cpu: Lanes) -> Lanes:
        paired = on_cpu.bits == 16 and self.hardware.capability >= PAIRED_FROM
        return Lanes(2 if paired else 1, on_cpu.bits, threaded=True)

    def batch(self, lanes: Lanes, pairs: int, pair_bytes: int) -> Batch:
        """As few batches as fit, of equal size, with about one team for each processor."""
        team = TEAM * lanes.width
        fitting = int(SCRATCH_SHARE * self.hardware.memory) // (team * pair_bytes)
        if not fitting:
            raise DfmError(f"{team} such pairs do not fit the memory of the {self.hardware.name}")
        teams = -(-pairs // team)
        batches = -(-teams // min(fitting, self.hardware.processors))
        return _Teams(lanes, -(-teams // batches) * team, self)

    def run(self, kernel: Callable[..., None], *args: Any, items: int) -> None:
        self.launch(kernel, args, Launch((self.members(items) // WARP, 1), (1, WARP), WARP))

    def members(self, items: int) -> int:
        return -(-items // WARP) * WARP

    def launch(self, kernel: Any, args: tuple[Any, ...], launch: Launch) -> None:
        key = kernel, tuple(map(numba_type, args)), launch.most_threads
        if key not in self._functions:
            from dfm.cuda.compiler import machine_code

            with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
                file.write(machine_code(*key[:2], self.hardware.capability, launch.most_threads))
                file.flush()
                function = self.xp.RawModule(path=file.name).get_function("kernel")
                function.max_dynamic_shared_size_bytes = self.hardware.shared_memory
            self._functions[key] = function
        flat = tuple(parameters(args, lambda array: array.data.ptr))
        self._functions[key](launch.grid, launch.block, flat, shared_mem=launch.shared_bytes)


@dataclass(frozen=True)
class _Teams(Batch):
    gpu: Gpu

    def table(self, rows: int, dtype: DTypeLike | None = None) -> LaneTable:
        return self.gpu.xp.zeros((rows, self.width), dtype or self.lanes.dtype)

    def bulk(self, rows: int, dtype: DTypeLike | None = None) -> LaneTable:
        team = TEAM * self.lanes.width
        return self.gpu.xp.empty((self.width // team, rows, team), dtype or self.lanes.dtype)

    def private(self, rows: Mapping[str, int], items: int) -> dict[str, Any]:
        sizes = [length * self.lanes.width * self.lanes.dtype.itemsize for length in rows.values()]
        # An odd number of words apart, the threads of a warp meet different banks.
        per_thread = 4 * (-(-sum(sizes) // 4) | 1)
        if TEAM * per_thread > self.gpu.hardware.shared_memory:
            return {name: self.each(length, items) for name, length in rows.items()}
        return {name: Shared(sum(sizes[:n]), per_thread) for n, name in enumerate(rows)}

    def each(self, rows: int, items: int, dtype: DTypeLike | None = None) -> Any:
        shape = min(items, MOST_OWNERS), rows, self.width
        return Each(self.gpu.xp.empty(shape, dtype or self.lanes.dtype))

    def images(self, words: int) -> Callable[[NDArray[Any], NDArray[np.intp]], Any]:
        return Images

    def run(
        self, kernel: Callable[..., None], *args: Any, items: int = 1, in_step: bool = False
    ) -> None:
        most = MEMBERS_IN_STEP if in_step else MEMBERS
        per_thread = max((table.per_thread for table in _find(args, Shared)), default=0)
        owners = [len(table.tables) for table in _find(args, Each)]
        items = min([items, *owners])
        in_block = min(items, most, self.gpu.hardware.shared_memory // (TEAM * per_thread or 1))
        # Members share out any number of items, but there must not be more of them than tables.
        if in_step:
            blocks = 1
        elif owners:
            blocks = items // in_block
        else:
            blocks = -(-items // in_block)
        launch = Launch(
            grid=(blocks, self.width // (TEAM * self.lanes.width)),
            block=(TEAM, in_block),
            most_threads=TEAM * most,
            shared_bytes=TEAM * in_block * per_thread,
        )
        self.gpu.launch(kernel, (self.lanes, *args), launch)


def _find(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _find(part, kind)


def numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types([*map(numba_type, value)], type(value))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return numba.intp
    if not hasattr(value, "strides"):
        return numba.typeof(value)
    if not value.flags.c_contiguous:
        raise ValueError("a kernel's arrays must be contiguous")
    return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C")


def parameters(value: Any, address: Callable[[Any], int]) -> Iterator[Any]:
    """Arguments as Numba's kernels take them: every tuple and array flattened."""
    if isinstance(value, tuple):
        for part in value:
            yield from parameters(part, address)
    elif isinstance(value, Lanes | Constant):
        yield np.intp(0)
    elif isinstance(value, bool):
        yield np.uint8(value)
    elif isinstance(value, int | np.integer):
        yield np.intp(value)
    else:  # no owner and no parent, then what an array's header holds
        header = 0, 0, value.size, value.itemsize, address(value), *value.shape, *value.strides
        yield from map(np.intp, header)
