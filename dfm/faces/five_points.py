"""A face's place and pose from its eye centres, nose tip and mouth corners."""

from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.errors import ImageError
from dfm.faces.transforms import Affine, Pose, similarity

# (x, y) in face units: the named points of landmarks/graph.toml. Their depths before the head's
# pivot were measured on ICT-FaceKit's mean head.
FIVE_POINTS = np.array(
    [
        [-0.181, -0.098, -0.027],
        [0.181, -0.098, -0.027],
        [0, 0.098, 0.182],
        [-0.138, 0.281, 0.027],
        [0.138, 0.281, 0.027],
    ]
)
POSES = [Pose(yaw, pitch) for yaw, pitch in product(range(-90, 91, 3), range(-45, 46, 3))]
PITCHES = np.radians([pose.pitch for pose in POSES])
# In a profile, five points leave pitch, roll and size hard to tell apart. So a square radian of
# either angle costs this share of the points' spread.
PITCH_COST, ROLL_COST = 0.02, 0.1
ORDERS = ([0, 1, 2, 3, 4], [1, 0, 2, 4, 3], [1, 0, 2, 3, 4], [0, 1, 2, 4, 3])
DECIMALS = 4  # so that the last bits of a library's sums do not matter


class Head(NamedTuple):
    placement: Affine
    pose: Pose
    points: NDArray[np.float64]  # as given, in the order of `FIVE_POINTS`
    explained: float  # the share of the points' spread that this head accounts for


@cache
def _views() -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    """The points in each pose about their mean, as x + iy; and that mean."""
    turned = np.array([FIVE_POINTS @ pose.rotation().T for pose in POSES])
    views = turned[..., 0] + 1j * turned[..., 1]
    return views - views.mean(axis=1, keepdims=True), views.mean(axis=1)


def fit_head(points: NDArray[Any]) -> Head:
    """The placement of the turned head that fits best, so that a turn does not change the size.

    Either eye and either corner of the mouth may come first.
    """
    return _fit_head(tuple(np.ravel(points).tolist()))


@lru_cache(maxsize=16)  # a detector's points are fitted again when their face is cropped
def _fit_head(coordinates: tuple[float, ...]) -> Head:
    points = np.reshape(coordinates, (5, 2))
    if not np.ptp(points, axis=0).any():
        raise ImageError("the five points are all in one place")
    views, view_means = _views()
    given = points[:, 0] + 1j * points[:, 1]
    centred = (given - given.mean())[np.array(ORDERS)]
    products = np.einsum("op,vp->ov", centred, views.conj())
    spreads = np.square(np.abs(views)).sum(axis=1)
    explained = np.square(np.abs(products)) / spreads / np.square(np.abs(centred[0])).sum()
    # A picture may lie on its side, so roll counts from the nearest quarter turn.
    down = given[3:].sum() - given[:2].sum()
    quarter_turn = 1j ** round(float(np.angle(down / 1j)) / (np.pi / 2))
    rolls = np.angle(products / quarter_turn)
    costs = PITCH_COST * PITCHES**2 + ROLL_COST * rolls**2 - explained
    order, view = np.unravel_index(costs.round(9).argmin(), costs.shape)
    factor = products[order, view] / spreads[view]
    pivot = given.mean() - factor * view_means[view]
    placement = similarity(abs(factor), pivot.real, pivot.imag, float(np.angle(factor)))
    return Head(
        placement.round(DECIMALS), POSES[view], points[ORDERS[order]], float(explained[order, view])
    )
