"""Reducing any channels of floats to the few signed bytes that the solvers compare.

The channels are first rounded to whole numbers, which BLAS multiplies exactly in double precision.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.features.pca import UNIT, fit_projection, to_unit_length
from dfm.features.sift import LENGTH
from dfm.named_arrays import Arrays

FULL_LENGTH = 95  # where lengths are kept, this percentile of them becomes UNIT, as for edge maps
LARGEST = 2**24  # of a rounded channel: sums of its products with the basis then stay exact


class Reduction(NamedTuple):
    centre: NDArray[np.float32]  # (channels,)
    scale: float  # which gives the centred channels about the length of a SIFT descriptor
    basis: NDArray[np.int16]  # (channels, components)
    gain: float  # from the components to bytes; 0 to scale each pixel to unit length

    def apply(self, channels: NDArray[np.float32]) -> NDArray[np.int8]:
        components = self.project(channels)
        if not self.gain:
            return to_unit_length(components)
        lengths = np.abs(components).sum(axis=-1, keepdims=True)
        gains = np.minimum(self.gain, UNIT / np.maximum(lengths, 1))
        return np.asarray(components * gains).astype(np.int8)  # towards 0, so no length passes UNIT

    def project(self, channels: NDArray[np.float32]) -> NDArray[np.float64]:
        return _rounded(channels, self.centre, self.scale) @ self.basis.astype(np.float64)

    def as_arrays(self) -> Arrays:
        gains = np.array([self.scale, self.gain])
        return {"pca_mean": self.centre, "pca_basis": self.basis, "pca_gains": gains}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Reduction":
        scale, gain = arrays["pca_gains"].tolist()
        return cls(arrays["pca_mean"], scale, arrays["pca_basis"], gain)


def fit_reduction(
    samples: NDArray[np.float32], *, components: int, whitening: float, unit_length: bool
) -> Reduction:
    """From samples (pixels, channels) that are not all the same."""
    centre = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
    parts = np.array_split(samples, 1 + samples.size // 2**20)
    squares = sum(np.square(part - centre, dtype=np.float64).sum() for part in parts)
    scale = LENGTH / float(np.sqrt(squares / len(samples)))
    rounded = (_rounded(part, centre, scale) for part in parts)
    basis = fit_projection(rounded, components, whitening).basis
    reduction = Reduction(centre, scale, basis, gain=0)
    if unit_length:
        return reduction
    lengths = np.concatenate([np.abs(reduction.project(part)).sum(axis=-1) for part in parts])
    return reduction._replace(gain=UNIT / max(1.0, float(np.percentile(lengths, FULL_LENGTH))))


def _rounded(channels: NDArray[Any], centre: NDArray[np.float32], scale: float) -> NDArray[Any]:
    centred = np.subtract(channels, centre, dtype=np.float64)
    return np.asarray(np.rint(centred * scale).clip(-LARGEST, LARGEST))
