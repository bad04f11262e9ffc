"""Reducing SIFT descriptors to a few signed bytes.

Descriptors and basis are whole numbers whose products sum to less than 2**24. So the projection is
exact, also as float32.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.features.sift import RUN_PIXELS
from dfm.jit import kernel
from dfm.solvers.simd.products import Twins, products, twins

UNIT = 127  # the L1 length of a reduced descriptor: two are at most 254 apart, which fits a byte
BASIS_LENGTH = 2**13


class Projection(NamedTuple):
    mean: NDArray[np.int16]  # (channels,)
    basis: NDArray[np.int16]  # (channels, components)

    def apply(self, runs: Iterable[tuple[slice, Twins]], out: NDArray[np.int8]) -> None:
        """From runs of descriptors (channel, pixel) to their rows of `out`."""
        basis, centre = twins(self.basis.T), self.mean.astype(np.int32) @ self.basis
        starts, offsets = basis.shape[1] * np.arange(len(basis)), np.arange(basis.shape[1])
        for pixels, descriptors in runs:
            reduced = products(basis.ravel(), starts, offsets, descriptors)
            reduced -= centre[:, None]
            _planes_to_unit_length(reduced.astype(np.float32), out[pixels])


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
    rows = vectors.reshape(-1, vectors.shape[-1])
    out = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), RUN_PIXELS):
        run = slice(start, start + RUN_PIXELS)
        _planes_to_unit_length(rows[run].T.astype(np.float32, order="C"), out[run])
    return out.reshape(vectors.shape)


def _planes_to_unit_length(planes: NDArray[np.float32], out: NDArray[np.int8]) -> None:
    _round_running_sums(planes, np.zeros((3, len(out)), np.float32), out)


@kernel
def _round_running_sums(
    planes: NDArray[np.float32], zeros: NDArray[np.float32], out: NDArray[np.int8]
) -> None:
    """Rounding the running sum, not each value, keeps the total. It spoils the planes."""
    pixels, (gains, totals, before) = len(out), (zeros[0], zeros[1], zeros[2])
    for c in range(len(planes)):
        plane = planes[c]
        for n in range(pixels):
            gains[n] += abs(plane[n])
    for n in range(pixels):
        gains[n] = np.float32(UNIT) / max(gains[n], np.float32(1))
    for c in range(len(planes)):
        plane = planes[c]
        for n in range(pixels):
            totals[n] += abs(plane[n])
            reached = np.rint(totals[n] * gains[n])
            plane[n] = before[n] - reached if plane[n] < 0 else reached - before[n]
            before[n] = reached
    for n in range(pixels):
        for c in range(len(planes)):
            out[n, c] = np.int8(planes[c, n])
