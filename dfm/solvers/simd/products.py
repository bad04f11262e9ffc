"""Matrix products of 16-bit whole numbers, which a CPU multiplies and adds two at a time.

That is twice the work of an instruction on floats. Rows are gathered as they are needed, so that a
filter can slide over an image without a copy of each window.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from dfm.jit import HAS_AVX2, HAS_AVX512, kernel
from dfm.solvers.simd.lanes import Lanes, llvm_type, load, operation, shuffle, splat, store
from dfm.solvers.simd.work import local_array

# The sums in hand fill most of the vector registers: so many rows of so many vectors.
LANES, ROWS, VECTORS = (Lanes(16, 32), 6, 2) if HAS_AVX512 else (Lanes(8, 32), 3, 3)
COLUMNS, SUMS = VECTORS * LANES.width, ROWS * VECTORS

Twins = NDArray[np.int32]  # each holds two 16-bit numbers


def twins(values: NDArray[Any]) -> Twins:
    """Of neighbours along the last axis, whose length must be even."""
    return np.ascontiguousarray(values, np.int16).view(np.int32)


def padded(columns: int) -> int:
    """How many columns a right factor must have room for."""
    return -(-columns // COLUMNS) * COLUMNS


def products(
    left: Twins, starts: NDArray[np.intp], offsets: NDArray[np.intp], right: Twins
) -> NDArray[np.int32]:
    """`[m, n]` is the sum over k of `left[starts[m] + offsets[k]]` times `right[k, n]`."""
    assert right.shape == (len(offsets), padded(right.shape[1]))
    out = np.empty((len(starts), right.shape[1]), np.int32)
    _multiply(LANES, left, starts, offsets, right, out)
    return out


@operation
def _twin_products(_: Any, left: Any, right: Any) -> Any:
    """LLVM loses sight of x86's instruction once a factor is the same in every lane."""
    wide = llvm_type(left.lanes)
    halves = ir.VectorType(ir.IntType(16), 2 * wide.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = [builder.bitcast(twin, halves) for twin in args]
        if HAS_AVX2:
            name = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
            kind = ir.FunctionType(wide, [halves, halves])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), factors)

        def product(which: int) -> Any:
            chosen = (shuffle(builder, f, f, [*range(which, halves.count, 2)]) for f in factors)
            return builder.mul(*(builder.sext(half, wide) for half in chosen))

        return builder.add(product(0), product(1))

    return left(left, right), generate


@kernel
def _multiply(
    lanes: Lanes,
    left: Twins,
    starts: NDArray[np.intp],
    offsets: NDArray[np.intp],
    right: Twins,
    out: NDArray[np.int32],
) -> None:
    line, last = right.shape[1] // lanes.width, len(starts) - 1
    sums, own = local_array(splat(lanes, 0), SUMS), local_array(0, ROWS)
    for column in range(0, line, VECTORS):
        for first in range(0, len(starts), ROWS):
            for r in range(ROWS):
                own[r] = starts[min(first + r, last)]
                for v in range(VECTORS):
                    sums[r * VECTORS + v] = splat(lanes, 0)
            for k in range(len(offsets)):
                for r in range(ROWS):
                    factor = splat(lanes, left[np.uintp(own[r] + offsets[k])])
                    for v in range(VECTORS):
                        other = load(lanes, right, k * line + column + v)
                        sums[r * VECTORS + v] += _twin_products(factor, other)
            for r in range(ROWS):
                for v in range(VECTORS):
                    store(out, min(first + r, last) * line + column + v, sums[r * VECTORS + v])
