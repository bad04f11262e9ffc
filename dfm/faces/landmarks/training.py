"""Learning the model from frontal faces, whose points come from dense matching."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from dfm.errors import InputError
from dfm.faces.face import Face
from dfm.faces.framing import subsample, with_mirror_images
from dfm.faces.landmarks.graph import CLIQUES, FRAME, POINTS, TREES, fit_affine
from dfm.faces.posing import find_pose, fit_poses
from dfm.faces.transforms import transform_points
from dfm.features import geometric_blur
from dfm.features.pca import UNIT, to_unit_length
from dfm.features.pca_sift import PcaSift
from dfm.features.photometric import remove_shading, unit_exposure
from dfm.named_arrays import Arrays
from dfm.solvers.trws import multilevel
from dfm.solvers.trws.problem import DataTerm, Level

LEAST_FACES, MOST_FACES = 4, 64
DESCRIPTORS = PcaSift()
REACH = 10
LEVELS = [Level(block, radius, 6, 6 * block, sharpen=True) for block, radius in ((4, 8), (2, 2))]
DATA = DataTerm(round(1.3 * UNIT))
FIELD_BLUR = 2.0
TEXTURE_MODES, BASIS_LENGTH = 12, 2**12
LEAST_VARIANCE = 1.0  # of a point's place, in square pixels: candidates lie on a grid


def fit_landmarks(faces: Sequence[Face]) -> Arrays:
    if len(faces) < LEAST_FACES:
        raise InputError(f"landmarks need at least {LEAST_FACES} training faces, not {len(faces)}")
    model = fit_poses(faces)
    both = with_mirror_images(subsample(faces, MOST_FACES))
    frontal = [find_pose(face, model).frontal(model) for face in both]
    points = carry_points(frontal)
    pixels = np.rint(points).astype(int).clip(0, [FRAME.columns - 1, FRAME.rows - 1])
    textures = np.stack([describe(face, at) for face, at in zip(frontal, pixels, strict=True)], 1)
    learned = _fit_textures(textures) | _fit_shape(points)
    return model | {f"landmark_{name}": values for name, values in learned.items()}


def describe(face: Face, points: NDArray[Any]) -> NDArray[np.float32]:
    levels = remove_shading(unit_exposure(FRAME.crop(face, geometric_blur.BORDER)), 6.0)
    return geometric_blur.geometric_blur(geometric_blur.blurred_channels(levels), points)


def carry_points(faces: Sequence[Face]) -> NDArray[np.float64]:
    """Each face's points (face, point, 2), by registering it to the faces' mean."""
    crops = [FRAME.crop(face, DESCRIPTORS.border + REACH) for face in faces]
    model = DESCRIPTORS.fit(subsample(crops, 32))
    targets = np.stack([DESCRIPTORS.describe(crop, model) for crop in crops])
    everyone, (y, x) = np.arange(len(faces)), REACH + np.indices((FRAME.rows, FRAME.columns))
    fields = np.zeros((len(faces), FRAME.rows, FRAME.columns, 2))
    for _ in range(2):  # the second mean is of registered faces, and sharper
        dy, dx = np.moveaxis(np.rint(fields).astype(int).clip(-REACH, REACH), -1, 0)
        mean = to_unit_length(targets[everyone[:, None, None], y + dy, x + dx].sum(axis=0))
        solutions = multilevel.solve(
            mean[None, None],
            targets[:, None],
            (0 * everyone, everyone),
            DATA,
            LEVELS,
            reach=REACH,
            origin=(REACH, REACH),
        )
        found = np.concatenate([solution.field for solution in solutions]).astype(float)
        fields = scipy.ndimage.gaussian_filter(found - found.mean(axis=0), FIELD_BLUR, axes=(1, 2))
    at = POINTS.T[::-1]
    moves = [
        [scipy.ndimage.map_coordinates(f[..., n], at, order=1, mode="nearest") for n in (1, 0)]
        for f in fields
    ]
    return np.asarray(POINTS + np.swapaxes(moves, 1, 2))


def _fit_textures(textures: NDArray[np.float32]) -> Arrays:
    """For each node (node, face, channel), a few modes and one variance for what they leave out."""
    mean = np.rint(textures.mean(axis=1, dtype=float))
    _, singular, vectors = np.linalg.svd(textures - mean[:, None], full_matrices=False)
    modes, variances = min(TEXTURE_MODES, textures.shape[1] // 4), singular**2 / textures.shape[1]
    rest = variances[:, modes:].sum(axis=1, keepdims=True) / (textures.shape[2] - modes)
    basis = vectors[:, :modes] * np.sign(vectors[:, :modes, :1] + 1e-9)
    return {
        "texture": mean.astype(np.int16),
        "basis": np.rint(BASIS_LENGTH * basis).astype(np.int16),
        "variances": np.hstack([variances[:, :modes], rest]).clip(1).astype(np.float32),
    }


def _fit_shape(points: NDArray[np.float64]) -> Arrays:
    aligned = np.array([transform_points(fit_affine(each, POINTS), each) for each in points])
    mean, edges = aligned.mean(axis=0), aligned[:, TREES[..., 1]] - aligned[:, TREES[..., 0]]
    learned = {"mean": mean, "edges": _precision(edges)}
    for n, nodes in enumerate(CLIQUES):
        learned[f"clique_{n}"] = _precision(aligned[:, nodes].reshape(len(aligned), -1))
    return {name: values.round(5).astype(np.float32) for name, values in learned.items()}


def _precision(samples: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of (sample, ..., coordinate). The least variance stands in for modes that were not seen."""
    centred = samples - samples.mean(axis=0)
    covariance = np.einsum("n...i,n...j->...ij", centred, centred) / len(samples)
    return np.linalg.inv(covariance + LEAST_VARIANCE * np.eye(samples.shape[-1]))
