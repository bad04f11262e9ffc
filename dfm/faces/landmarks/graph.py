"""The model's points and cliques, and the crop in which they are sought."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.framing import Frame
from dfm.faces.transforms import transform_points

FRAME = Frame(rows=116, columns=104, face_height=128, drop=0.14)

_FILE = tomllib.loads(Path(__file__).with_name("graph.toml").read_text())
PARTS = [name for name, points in _FILE["parts"].items() for _ in points]
NAMED: dict[str, int] = _FILE["named"]
CLIQUES = [np.array(nodes) for nodes in _FILE["cliques"]]
LINES = np.array(_FILE["lines"])
TREES = np.array([_FILE["first_tree"], _FILE["second_tree"]])


def fit_affine(points: NDArray[Any], goals: NDArray[Any], weights: Any = 1.0) -> NDArray[Any]:
    """By weighted least squares. Rounded, so that LAPACK's last bits do not matter."""
    roots = np.sqrt(np.broadcast_to(weights, len(points)))[:, None]
    design = np.column_stack([points, np.ones(len(points))])
    return np.linalg.lstsq(roots * design, roots * goals)[0].T.round(6)


POINTS = transform_points(
    np.linalg.inv(FRAME.to_face), np.concatenate(list(_FILE["parts"].values()))
).round(3)
