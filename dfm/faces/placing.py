"""Moving a face onto the view that it is most like: a wide search, then steps by its patches.

No paper gives the constants. They were set by trial: see docs/accuracy.md. Costs are in units of
likeness, which is about 300 for a face.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dfm.faces.face import Cue, Face
from dfm.faces.transforms import Affine, similarity
from dfm.faces.views import CELL, PATCH_CENTRES, POSES, Views, about_centre, centre_of, peak

SEARCHED_HEIGHT = 72  # pixels of a face that its many crops are taken from
MOST_FORESHORTENED = 55  # degrees of yaw: past it, the far eye is marked at the bridge of the nose
SEARCH_SLACK_COST = 2  # for a patch that lies one descriptor off, down or across

STEPS, STEP_REACH = 4, 2  # the reach is in descriptors
STEP_COST = 1  # for the square of a patch's move
DOUBT = 2  # of a patch's likeness: places within about this of its best are averaged
LEAST_VARIANCE = 0.3  # of a patch's place, in square descriptors
OVERSHOOT = 1.2  # makes up for the cost and the averaging, which shorten every move
STIFFNESS = np.diag([0, 0, 0.02, 0.02])  # against a change of x, y, scale and roll
DECIMALS = 4  # of a step, so that the last bits of a library's sums do not matter

# (y, x, 2): each move that a patch tries, as (across, down).
_MOVES = np.stack(np.meshgrid(*[np.arange(-STEP_REACH, STEP_REACH + 1)] * 2), axis=-1)
# (patch, 2, 4): how each patch moves with x, y, scale and roll.
_MOTIONS = np.array([[[1, 0, x, -y], [0, 1, y, x]] for x, y in PATCH_CENTRES])


@dataclass(frozen=True)
class Search:
    """How far a face may lie from where it is said to be."""

    scales: Sequence[float]
    reach: tuple[int, int]  # in descriptors, down and across
    # What a likeness loses for the squares of a log scale, and of shifts down and across.
    scale_cost: float = 1000
    shift_costs: tuple[float, float] = (400, 200)


def place(face: Face, known: Views, search: Search) -> tuple[Face, NDArray[np.float64]]:
    """The moved face, and its likeness to each view."""
    coarse = face.coarser(SEARCHED_HEIGHT)
    tries = (_best_shift(coarse, known, search, scale) for scale in search.scales)
    _, placed = max(tries, key=lambda found: found[0])
    costs = STEP_COST * np.square(_MOVES).sum(axis=-1, keepdims=True)
    for _ in range(STEPS):
        merits = known.likeness(placed, reach=(STEP_REACH, STEP_REACH)) - costs
        likeness = merits.max(axis=(1, 2)).sum(axis=0)
        placed = about_centre(placed, _step(merits[..., likeness.argmax()]))
    return replace(face, placement=placed.placement), likeness


def _best_shift(face: Face, known: Views, search: Search, scale: float) -> tuple[float, Face]:
    """Its merit, and the face at that scale and place."""
    scaled, reach = face.moved(similarity(scale)), np.array(search.reach)
    down, across = CELL * (np.indices(tuple(2 * reach + 1))[..., None] - reach[:, None, None, None])
    usual_scale = np.ones(len(POSES))
    if face.cue == Cue.EYES:  # which lie at the pivot's depth
        yaws = np.minimum([abs(pose.yaw) for pose in POSES], MOST_FORESHORTENED)
        usual_scale = 1 / np.cos(np.radians(yaws))
        across = across - [centre_of(pose)[0, 2] for pose in POSES]

    merit = _with_slack(known.likeness(scaled, (reach + 1).tolist())).sum(axis=0)
    merit -= search.shift_costs[0] * down**2 + search.shift_costs[1] * across**2
    merit -= search.scale_cost * np.log(scale / usual_scale) ** 2
    y, x, view = np.unravel_index(merit.argmax(), merit.shape)
    shift = CELL * (peak(merit[y, :, view]) - reach[1]), CELL * (peak(merit[:, x, view]) - reach[0])
    return float(merit.max()), scaled.moved(similarity(1, *shift))


def _with_slack(likeness: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each patch's best within one descriptor. The outermost places go."""
    for _ in ("down", "across"):
        beside = np.maximum(likeness[:, :-2], likeness[:, 2:]) - SEARCH_SLACK_COST
        likeness = np.maximum(likeness[:, 1:-1], beside).swapaxes(1, 2)
    return likeness


def _step(merits: NDArray[np.float64]) -> Affine:
    """The similarity that agrees best with where each patch would go, from (patch, y, x).

    A patch counts in the directions in which it is sure: one on an edge can slide along it.
    """
    weights = np.exp((merits - merits.max(axis=(1, 2), keepdims=True)) / DOUBT)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    moves = np.einsum("pyx,yxi->pi", weights, _MOVES)
    others = _MOVES - moves[:, None, None]
    spreads = np.einsum("pyx,pyxi,pyxj->pij", weights, others, others)
    sureness = np.linalg.inv(spreads + LEAST_VARIANCE * np.eye(2))
    pulls = _MOTIONS.swapaxes(1, 2) @ sureness
    motion = np.linalg.solve(
        (pulls @ _MOTIONS).sum(axis=0) + STIFFNESS, np.einsum("pai,pi->a", pulls, CELL * moves)
    )
    x, y, growth, roll = (OVERSHOOT * motion).round(DECIMALS).tolist()
    return similarity(1 + growth, x, y, roll)
