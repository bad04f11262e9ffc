"""Finding the model's points in a face that has been turned to the front."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.faces.head_model import TurnedFace
from dfm.faces.landmarks.graph import CLIQUES, FRAME, LINES, POINTS, TREES, fit_affine
from dfm.faces.landmarks.training import BASIS_LENGTH, describe
from dfm.faces.transforms import transform_points
from dfm.named_arrays import Arrays
from dfm.solvers.sparse.decomposition import Clique, Decomposition, Shape

CANDIDATES = 50
STRIDE, REACH = 2, 5  # candidates come from a grid around each point's mean place
TEXTURE_WEIGHT = 0.03  # a descriptor's channels overlap, so they are not that many observations
PLACE_WEIGHT = 0.01  # of the squared distance from that place
LINE_WEIGHT = 0.5
ROUNDS, ITERATIONS = 3, 12  # the global transform is fitted anew after each round
OUTLIER = 3.0  # pixels: the residual at which a point has half its say in that transform
SPREAD = 10.0  # pixels: how far a point's motion carries to the face around it


class Located(NamedTuple):
    face: TurnedFace
    points: NDArray[np.float64]  # (x, y) in FRAME

    @property
    def in_image(self) -> NDArray[np.float64]:
        return self.face.project(transform_points(FRAME.to_face, self.points))

    def carry(self, places: NDArray[Any], model: Arrays) -> NDArray[np.float64]:
        """Where places (n, 2) of the mean face lie on this one, both in face units."""
        mean, at = (
            model["landmark_mean"].astype(float),
            transform_points(np.linalg.inv(FRAME.to_face), places),
        )
        overall = fit_affine(mean, self.points)
        weights = 1 / (1 + np.square(at[:, None] - mean).sum(axis=-1) / SPREAD**2)
        weights *= weights
        local = np.einsum("np,pc->nc", weights, self.points - transform_points(overall, mean))
        return transform_points(
            FRAME.to_face,
            transform_points(overall, at) + local / (weights.sum(1, keepdims=True) + 0.5),
        )


def find_landmarks(face: TurnedFace, model: Arrays) -> Located:
    mean, nodes = model["landmark_mean"].astype(float), np.arange(len(POINTS))
    candidates, unary = _candidates(face, model)
    cliques = [
        Clique(members, mean[members], model[f"landmark_clique_{n}"].astype(float))
        for n, members in enumerate(CLIQUES)
    ]
    edges = mean[TREES[..., 1]] - mean[TREES[..., 0]], model["landmark_edges"].astype(float)
    places = (candidates @ [1, FRAME.columns]).astype(np.intp)
    problem = Decomposition(Shape(TREES, *edges, cliques, LINES, LINE_WEIGHT), unary, places)
    to_model = np.eye(3)
    for _ in range(ROUNDS):
        points = candidates[
            nodes, problem.solve(transform_points(to_model, candidates), ITERATIONS)
        ]
        weights = np.ones(len(points))
        for _ in range(3):
            to_model = fit_affine(points, mean, weights)
            weights = 1 / (
                1 + np.square(transform_points(to_model, points) - mean).sum(axis=1) / OUTLIER**2
            )
    return Located(face, points)


def _candidates(face: TurnedFace, model: Arrays) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Each node's likeliest places (node, label, 2), and their costs."""
    size = np.array([FRAME.columns, FRAME.rows]) // STRIDE
    centres = np.rint(model["landmark_mean"] / STRIDE).astype(int).clip(REACH, size - 1 - REACH)
    cells = centres[:, None] + np.argwhere(np.ones((2 * REACH + 1,) * 2)) - REACH
    used, position = np.unique(cells[..., 1] * size[0] + cells[..., 0], return_inverse=True)
    described = describe(face, STRIDE * np.column_stack(np.divmod(used, size[0])[::-1]))

    costs = np.empty(position.shape)
    for node, rows in enumerate(position):
        # Whole numbers with sums below 2**24, which BLAS gives exactly.
        off = described[rows] - model["landmark_texture"][node]
        weights = off @ model["landmark_basis"][node].T.astype(np.float32)
        inside, variances = (
            np.square(weights / BASIS_LENGTH, dtype=float),
            model["landmark_variances"][node],
        )
        outside = np.einsum("nc,nc->n", off, off) - inside.sum(axis=1)
        costs[node] = (inside / variances[:-1]).sum(axis=1) + outside / variances[-1]

    # Where turning has squeezed the face, its crop shows little, and the shape decides.
    places = transform_points(FRAME.to_face, model["landmark_mean"].astype(float))
    across, down = (
        face.project(places + step) - face.project(places - step) for step in 0.02 * np.eye(2)
    )
    seen = ((across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]) / (down**2).sum(axis=1)).clip(
        0, 1
    )
    costs = (
        TEXTURE_WEIGHT * seen.round(3)[:, None] ** 2 * (costs - costs.min(axis=1, keepdims=True))
    )
    costs += PLACE_WEIGHT * np.square(STRIDE * cells - model["landmark_mean"][:, None]).sum(axis=-1)
    best = np.argsort(costs, axis=1, kind="stable")[:, :CANDIDATES]
    nodes = np.arange(len(costs))[:, None]
    return STRIDE * cells[nodes, best].astype(float), costs[nodes, best]
