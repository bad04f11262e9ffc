"""The statistical model of what is left of a field once its projective motion is removed.

Vertical and horizontal displacements have a model each: a few principal modes, and one variance
for all that they leave out, so that the covariance is never singular.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel
from dfm.solvers.simd.device import active
from dfm.solvers.simd.work import spread

KINDS = ("euclidean", "mahalanobis", "pca")
ROUNDING_VARIANCE = 1 / 12  # of displacements in whole pixels: no mode can be surer than that


class ShapeModel(NamedTuple):
    modes: NDArray[np.float32]  # (2, modes, nodes): orthonormal, or 0 where none could be learned
    variances: NDArray[np.float32]  # (2, modes + 1): of each mode, then of a node outside them

    def measure(self, residuals: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The distances (pairs, kind, 2) of residuals (pairs, y, x, 2), and their projections.

        Each distance is a mean, over the nodes or the modes, so that halves and wholes compare.
        """
        device = active()
        by_axis = device.put(_by_axis(residuals).astype(np.float64, copy=False))
        distances = device.xp.empty((len(by_axis), len(KINDS), 2))
        projected, model = device.xp.zeros_like(by_axis), map(device.put, self)
        device.run(_measure, by_axis, *model, distances, projected, items=2 * len(by_axis))
        return distances, projected.swapaxes(1, 2).reshape(residuals.shape)

    def covariance(self, axis: int) -> NDArray[np.float64]:
        """Between the nodes, for dy (0) or dx (1)."""
        modes, (*inside, outside) = self.modes[axis], self.variances[axis].tolist()
        along_modes = modes.T * (np.array(inside) - outside) @ modes
        return np.asarray(along_modes + outside * np.eye(modes.shape[1]))


def fit_shape_model(residuals: NDArray[Any], modes: int) -> ShapeModel:
    """From the residuals of some pairs. Pairs have no order, so their mean is taken as 0."""
    samples = _by_axis(residuals).swapaxes(0, 1)
    _, count, nodes = samples.shape
    basis, variances = np.zeros((2, modes, nodes)), np.ones((2, modes + 1))
    kept = min(modes, count // 2, nodes // 2)
    if kept:
        _, singular, vectors = np.linalg.svd(samples, full_matrices=False)
        # Rounded, so that the last bits of LAPACK's result do not matter.
        basis[:, :kept] = np.round(vectors[:, :kept] * np.sign(vectors[:, :kept, :1] + 1e-9), 6)
        variances[:, :kept] = singular[:, :kept] ** 2 / count
        variances[:, -1] = (singular[:, kept:] ** 2).sum(axis=1) / ((count - kept) * (nodes - kept))
    floored = np.maximum(variances, ROUNDING_VARIANCE)
    return ShapeModel(basis.astype(np.float32), floored.astype(np.float32))


def _by_axis(residuals: NDArray[Any]) -> NDArray[Any]:
    pairs, rows, columns, _ = residuals.shape
    return residuals.reshape(pairs, rows * columns, 2).swapaxes(1, 2)


@kernel
def _measure(
    residuals: NDArray[np.float64],
    modes: NDArray[np.float32],
    variances: NDArray[np.float32],
    distances: NDArray[np.float64],
    projected: NDArray[np.float64],
) -> None:
    pairs, _, nodes = residuals.shape
    count = modes.shape[1]
    for item in spread(2 * pairs):
        pair, axis = divmod(item, 2)
        residual, out = residuals[pair, axis], projected[pair, axis]
        total, inside, energy = 0.0, 0.0, 0.0
        for n in range(nodes):
            total += residual[n] * residual[n]
        for m in range(count):
            mode, weight = modes[axis, m], 0.0
            for n in range(nodes):
                weight += mode[n] * residual[n]
            for n in range(nodes):
                out[n] += weight * mode[n]
            inside += weight * weight
            energy += weight * weight / variances[axis, m]
        outside = max(0.0, total - inside) / variances[axis, count]
        distances[pair, 0, axis] = total / nodes
        distances[pair, 1, axis] = (energy + outside) / nodes
        distances[pair, 2, axis] = energy / count
