"""Reducing SIFT descriptors to a few signed bytes.

Descriptors and basis are whole numbers whose products sum to less than 2**24. So BLAS multiplies
them exactly in float32, whatever its instruction set and number of threads.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel

UNIT = 127  # the L1 length of a reduced descriptor: two are at most 254 apart, which fits a byte
BASIS_LENGTH = 2**13


class Projection(NamedTuple):
    mean: NDArray[np.int16]  # (channels,)
    basis: NDArray[np.int16]  # (channels, components)

    def apply(self, descriptors: NDArray[np.float32]) -> NDArray[np.int8]:
        basis = self.basis.astype(np.float32)
        reduced = descriptors.reshape(-1, len(basis)) @ basis
        reduced -= self.mean @ basis
        return to_unit_length(reduced).reshape(*descriptors.shape[:-1], -1)


def fit_projection(
    samples: Iterable[NDArray[np.floating]], components: int, whitening: float
) -> Projection:
    """PCA of whole numbers (..., channels). Components are divided by deviation ** `whitening`."""
    count, total, products = 0, np.zeros(1), np.zeros(1)
    for sample in samples:
        rows = sample.reshape(-1, sample.shape[-1]).astype(np.float64)
        count += len(rows)
        total = total + rows.sum(axis=0)
        products = products + rows.T @ rows
    mean = total / count
    variances, vectors = np.linalg.eigh(products / count - np.outer(mean, mean))
    variances, vectors = variances[::-1][:components], vectors[:, ::-1][:, :components]
    # An eigenvector's sign is arbitrary, and a variance below 1 is the descriptors' rounding.
    signs = np.sign(np.cos(np.arange(len(mean))) @ vectors)
    gains = np.maximum(variances, 1) ** (-whitening / 2)
    basis = vectors * signs * gains * (BASIS_LENGTH / gains.max())
    return Projection(np.rint(mean).astype(np.int16), np.rint(basis).astype(np.int16))


def to_unit_length(vectors: NDArray[Any]) -> NDArray[np.int8]:
    """Whole numbers whose magnitudes sum to exactly UNIT along the last axis, or all 0."""
    rows = np.ascontiguousarray(vectors, np.float32).reshape(-1, vectors.shape[-1])
    out = np.empty(rows.shape, np.int8)
    _round_running_sums(rows, out)
    return out.reshape(vectors.shape)


@kernel
def _round_running_sums(rows: NDArray[np.float32], out: NDArray[np.int8]) -> None:
    """Rounding the running sum, not each value, keeps the total."""
    for n in range(len(rows)):
        row, total = rows[n], np.float32(0)
        for c in range(len(row)):
            total += abs(row[c])
        gain, total, before = np.float32(UNIT) / max(total, np.float32(1)), np.float32(0), 0
        for c in range(len(row)):
            total += abs(row[c])
            reached = int(np.rint(total * gain))
            out[n, c] = (reached - before) * (1 - 2 * (row[c] < 0))
            before = reached
