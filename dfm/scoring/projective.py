"""The projective motion in a field, by RANSAC and Levenberg-Marquardt.

Written out, because OpenCV's and LAPACK's floats differ between machines and a pair's bits must
not. Points are scaled to about -1..1, and the transform's ninth entry is 1. Arrays of
pairs are on the active device.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.device import active
from dfm.solvers.simd.work import local_array, member, spread

NODE = 4  # pixels: shapes are described by one displacement for each square of this side
HYPOTHESES = 48
MOST_VOTERS = 256
REFINEMENTS = 4
INLIER_SHARE = 0.02  # of the template's longer side: the largest residual of an inlier
TOLERANCE = (2 * INLIER_SHARE) ** 2
# Over the frame the denominator must stay this far above 0, or the transform folds the plane.
LEAST_DENOMINATOR = 0.25
SAMPLES = np.random.RandomState(0).random_sample((HYPOTHESES, 4))  # a stream that NumPy has frozen

Floats = NDArray[np.float64]


def node_means(fields: NDArray[np.int16]) -> Floats:
    """Fields (pairs, y, x, 2), averaged over each node."""
    pairs, rows, columns, _ = fields.shape
    device = active()
    means = device.xp.empty((pairs, -(-rows // NODE), -(-columns // NODE), 2))
    device.run(_average, device.put(fields), means, items=pairs * means.shape[1])
    return means


def projective_motion(nodes: NDArray[Any], *, per_pixel: bool = False) -> Floats:
    """The best transform's displacements at the nodes (pairs, y, x, 2), or at their pixels.

    Where no transform can be fitted, the motion is the mean displacement.
    """
    pairs, rows, columns, _ = nodes.shape
    half = NODE * max(rows, columns) / 2

    def centres(cell: int) -> Floats:
        counts = np.array([rows, columns]) * NODE // cell
        return (np.moveaxis(np.indices(tuple(counts)), 0, -1) - (counts - 1) / 2) * (cell / half)

    device, grid = active(), centres(1 if per_pixel else NODE)
    points, queries = device.put(centres(NODE).reshape(-1, 2)), device.put(grid.reshape(-1, 2))
    motion = device.xp.empty((pairs, *grid.shape))
    device.run(
        _fit_all,
        points,
        device.put(points + nodes.reshape(pairs, -1, 2) / half),
        device.put((SAMPLES * len(points)).astype(np.intp)),
        queries,
        motion.reshape(pairs, -1, 2),
        device.xp.empty((device.members(pairs), len(points)), np.intp),
        items=pairs,
    )
    return motion * half


@kernel
def _average(fields: NDArray[np.int16], means: Floats) -> None:
    pairs, rows, columns, _ = fields.shape
    for item in spread(pairs * means.shape[1]):
        pair, row = divmod(item, means.shape[1])
        for left in range(0, columns, NODE):
            dy, dx, count = 0, 0, 0
            for y in range(row * NODE, min((row + 1) * NODE, rows)):
                for x in range(left, min(left + NODE, columns)):
                    dy, dx = dy + fields[pair, y, x, 0], dx + fields[pair, y, x, 1]
                    count += 1
            means[pair, row, left // NODE, 0] = dy / count
            means[pair, row, left // NODE, 1] = dx / count


@step
def _apply(t: Floats, y: float, x: float) -> tuple[float, float, float]:
    scale = 1 / (t[6] * y + t[7] * x + 1)
    return (t[0] * y + t[1] * x + t[2]) * scale, (t[3] * y + t[4] * x + t[5]) * scale, scale


@step
def _error(t: Floats, points: Floats, moved: Floats, n: int) -> float:
    v, u, _ = _apply(t, points[n, 0], points[n, 1])
    dy, dx = v - moved[n, 0], u - moved[n, 1]
    return dy * dy + dx * dx


@step
def _add_equation(
    system: Floats,
    first: int,
    y: float,
    x: float,
    scale: float,
    predicted: float,
    observed: float,
    linear: bool,
) -> None:
    """One coordinate of a point, whose own three unknowns start at `first`."""
    at = observed if linear else predicted
    terms = (y, x, scale, -y * at, -x * at, observed - predicted)
    for a in range(5):
        row = a + (first if a < 3 else 3)
        for b in range(6):
            if b >= a:
                system[9 * row + b + (first if b < 3 else 3)] += terms[a] * terms[b]


@step
def _improve(
    t: Floats,
    points: Floats,
    moved: Floats,
    chosen: NDArray[np.intp],
    count: int,
    damping: float,
    linear: bool,
    out: Floats,
) -> bool:
    """One damped Gauss-Newton step from t, if it gives a usable transform.

    With `linear`, from t = 0, the derivative is taken at the observed points, which makes the
    step the direct linear solution.
    """
    system = local_array(0.0, 72)  # 8 rows of 9
    for k in range(72):
        system[k] = 0
    for m in range(count):
        n = chosen[m]
        v, u, scale = _apply(t, points[n, 0], points[n, 1])
        y, x = points[n, 0] * scale, points[n, 1] * scale
        _add_equation(system, 0, y, x, scale, v, moved[n, 0], linear)
        _add_equation(system, 3, y, x, scale, u, moved[n, 1], linear)
    for row in range(8):
        system[10 * row] *= 1 + damping
    for pivot in range(8):  # the system is symmetric and positive: only its upper half is kept
        if not system[10 * pivot] > 1e-10:
            return False
        for row in range(pivot + 1, 8):
            factor = system[9 * pivot + row] / system[10 * pivot]
            for column in range(row, 9):
                system[9 * row + column] -= factor * system[9 * pivot + column]
    for row in range(7, -1, -1):
        for column in range(row + 1, 8):
            system[9 * row + 8] -= system[9 * row + column] * system[9 * column + 8]
        system[9 * row + 8] /= system[10 * row]
        out[row] = t[row] + system[9 * row + 8]
    unmirrored = out[0] * out[4] - out[1] * out[3] > 0
    return unmirrored and abs(out[6]) + abs(out[7]) < 1 - LEAST_DENOMINATOR


@step
def _total_error(
    t: Floats, points: Floats, moved: Floats, chosen: NDArray[np.intp], count: int, most: float
) -> float:
    total = 0.0
    for m in range(count):
        total += min(_error(t, points, moved, chosen[m]), most)
    return total


@kernel
def _fit_all(
    points: Floats,
    all_moved: Floats,
    samples: NDArray[np.intp],
    queries: Floats,
    motion: Floats,
    all_chosen: NDArray[np.intp],
) -> None:
    best, trial, zero = local_array(0.0, 8), local_array(0.0, 8), local_array(0.0, 8)
    total = len(points)
    for pair in spread(len(all_moved)):
        moved, chosen = all_moved[pair], all_chosen[member()]
        for k in range(8):
            best[k], zero[k] = 1.0 if k % 4 == 0 else 0.0, 0.0
        for n in range(total):
            best[2] += (moved[n, 0] - points[n, 0]) / total
            best[5] += (moved[n, 1] - points[n, 1]) / total

        voters = min(total, MOST_VOTERS)
        for n in range(voters):
            chosen[n] = n * total // voters
        least = _total_error(best, points, moved, chosen, voters, TOLERANCE)
        for n in range(len(samples)):
            if _improve(zero, points, moved, samples[n], 4, 0.0, True, trial):
                error = _total_error(trial, points, moved, chosen, voters, TOLERANCE)
                if error < least:
                    least = error
                    for k in range(8):
                        best[k] = trial[k]

        inliers = 0
        for n in range(total):
            chosen[inliers] = n
            inliers += _error(best, points, moved, n) < TOLERANCE
        least, damping = _total_error(best, points, moved, chosen, inliers, np.inf), 1e-3
        for _ in range(REFINEMENTS):
            error = np.inf
            if _improve(best, points, moved, chosen, inliers, damping, False, trial):
                error = _total_error(trial, points, moved, chosen, inliers, np.inf)
            damping *= 0.1 if error < least else 10
            if error < least:
                least = error
                for k in range(8):
                    best[k] = trial[k]

        for n in range(len(queries)):
            v, u, _ = _apply(best, queries[n, 0], queries[n, 1])
            motion[pair, n, 0], motion[pair, n, 1] = v - queries[n, 0], u - queries[n, 1]
