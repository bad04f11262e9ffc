"""A `Gpu` whose kernels run under Numba's CUDA simulator, with the lane operations in plain Python.

Everything but those operations is the product's own: kernels, tables, batches and launches. This is
stricter than hardware: a sum that overflows, a row outside its table and a read of a private table
before its first write all raise. Run it with NUMBA_ENABLE_CUDASIM=1.
"""

import builtins
import operator
import threading
from functools import cache
from types import SimpleNamespace

import numpy as np
from numba import cuda

from dfm.cuda import device
from dfm.cuda.device import Gpu, Hardware
from dfm.cuda.retarget import retarget
from dfm.cuda.tables import Each, Images, Shared
from dfm.solvers.simd.lanes import Constant, Lanes

device.TEAM, device.WARP = 1, 2  # the simulator starts a Python thread for each of a GPU's
thread = threading.local()


class Word:
    def __init__(self, lanes, values):
        self.lanes, self.values = lanes, list(values)

    def apply(self, function, *others):
        return Word(
            self.lanes,
            map(function, self.values, *(other.values for other in others), strict=True),
        )

    def checked(self):
        assert all(-self.lanes.infinity - 1 <= n <= self.lanes.infinity for n in self.values)
        return self

    def __add__(self, other):
        return self.apply(operator.add, other).checked()

    def __sub__(self, other):
        return self.apply(operator.sub, other).checked()

    def __mul__(self, other):
        return self.apply(operator.mul, other)

    def __floordiv__(self, other):
        return self.apply(operator.floordiv, other)

    def __and__(self, other):
        return self.apply(operator.and_, other)

    def __lshift__(self, other):
        return self.apply(operator.lshift, other).checked()

    def __rshift__(self, other):
        return self.apply(operator.rshift, other)


class Wide(np.ndarray):
    """Gives its elements as Numba does: widened to 64 bits."""

    def __getitem__(self, index):
        found = super().__getitem__(index)
        if isinstance(found, np.ndarray):
            return found
        return np.float64(found) if self.dtype.kind == "f" else int(found)


def lanewise(function):
    return lambda first, *rest: (
        first.apply(function, *rest) if isinstance(first, Word) else function(first, *rest)
    )


def first_lane(lanes):
    return (thread.block.y * device.TEAM + thread.index.x) * lanes.width


def member():
    return thread.block.x * thread.size.y + thread.index.y


def cells(lanes, table, row):
    assert row >= 0
    if isinstance(table, Shared):
        size = lanes.width * lanes.bits // 8
        assert table.offset + (row + 1) * size <= table.per_thread
        return thread.private.setdefault(table.offset // size + row, [None] * lanes.width)
    if isinstance(table, list):
        table[row] = table[row] or [None] * lanes.width
        return table[row]
    if table.ndim == 3:
        return table[thread.block.y, row, thread.index.x * lanes.width :][: lanes.width]
    return table[row, first_lane(lanes) :][: lanes.width]


def load(lanes, table, row):
    found = cells(lanes, table, row)
    return Word(lanes, found if isinstance(found, list) else found.tolist())


def store(table, row, word):
    cells(word.lanes, table, row)[:] = word.values


def own(lanes, table):
    if isinstance(table, Images):
        starts = table.starts[first_lane(lanes) :][: lanes.width]
        return [(table.words, int(start)) for start in starts]
    return table.tables[member()] if isinstance(table, Each) else table


def load_descriptor(lanes, images, pixel, words):
    starts = [(source, start + pixel * words.value) for source, start in images]
    assert all(0 <= start <= len(source) - words.value for source, start in starts)
    return lanes, [np.asarray(s)[n : n + words.value].view(np.uint8).tolist() for s, n in starts]


def differences(left, right):
    return [map(operator.sub, a, b, strict=True) for a, b in zip(left[1], right[1], strict=True)]


def local_array(_example, size):
    lengths = {Lanes: lambda: size.width, Constant: lambda: size.value, int: lambda: size}
    return [None] * lengths[type(size)]()


FORMS = {
    "short_range": builtins.range,
    "min": lanewise(builtins.min),
    "max": lanewise(builtins.max),
    "members": lambda: thread.blocks.x * thread.size.y,
    "barrier": lambda: thread.barrier(),
    "workspace": lambda lanes, table, rows: [None] * rows.value if rows.value else table,
    "prefetch": lambda *_: None,
    "window": lambda lanes, patch, images, starts, rows, words, line: (
        [(images, start) for start in starts],
        line,
    ),
    "splat": lambda lanes, number: Word(lanes, [number] * lanes.width),
    "where_equal": lambda a, *rest: a.apply(lambda a, b, yes, no: yes if a == b else no, *rest),
    "fraction_of": lambda word, fraction: word.apply(lambda a, b: a * b >> 16, fraction),
    "extremes": lambda word: (min(word.values), max(word.values)),
    "l1_distance": lambda a, b: Word(a[0], (sum(map(abs, d)) for d in differences(a, b))),
    "squared_distance": lambda a, b, shift: Word(
        a[0], (sum(n * n for n in d) >> shift.values[0] for d in differences(a, b))
    ),
    **{f.__name__: f for f in (first_lane, member, load, store, own, load_descriptor, local_array)},
}


@cache
def simulated(step):
    return retarget(step, FORMS, simulated)


def widened(value):
    if isinstance(value, tuple):
        parts = map(widened, value)
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(value, np.ndarray):
        return value.view(Wide)
    return int(value) if isinstance(value, np.integer) else value


def poisoned(shape, dtype=float):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 77, dtype)


class SimulatedGpu(Gpu):
    def __init__(self, capability=(9, 0), shared_memory=2**15):
        arrays = SimpleNamespace(**vars(np) | {"empty": poisoned})
        super().__init__(arrays, Hardware("simulator", "", capability, 1, 10**9, shared_memory))

    def get(self, array):
        return array

    def launch(self, kernel, args, launch):
        device.numba_type(args)  # it refuses what hardware could not take

        @cuda.jit
        def entry():
            thread.index, thread.block = cuda.threadIdx, cuda.blockIdx
            thread.size, thread.blocks = cuda.blockDim, cuda.gridDim
            thread.barrier, thread.private = cuda.syncthreads, {}
            simulated(kernel)(*widened(args))

        entry[launch.grid, launch.block]()
