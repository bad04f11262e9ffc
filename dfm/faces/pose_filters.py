"""Linear detectors of a face at several poses, learned from frontal faces alone.

The frontal faces are painted onto a rendered head and turned. Each pose's mean is then whitened
against generated clutter (linear discriminant analysis), which discounts what any scene has, such
as long straight edges. A response is in standard deviations of that clutter's responses.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.framing import Frame, subsample, with_mirror_images
from dfm.faces.head_model import PAINT, turn
from dfm.faces.transforms import Pose
from dfm.features.correlation import correlate
from dfm.features.pca_sift import PcaSift
from dfm.named_arrays import Arrays

FRAME = Frame(rows=40, columns=32, face_height=44)
DESCRIPTORS = PcaSift(components=16)
STRIDE = 2
POSES = [
    *(Pose(yaw, pitch) for yaw in (0, -28, 28, -50, 50) for pitch in (0, -22, 22)),
    *(Pose(yaw) for yaw in (-72, 72)),
]
MOST_FACES = 32
FOLLOWED_DEPTH = 0.3  # before the head's axis: the frame follows eyes and mouth, not the skull
CLUTTER_SCENES, CLUTTER_SIDE = 200, 32  # descriptors on a side
RIDGE = 3  # of the mean power: damps what the clutter hardly has


def box_offset(pose: int) -> NDArray[np.float64]:
    """From the centre of a pose's filter to that of the face box, in face heights."""
    return np.array([-0.35 * FOLLOWED_DEPTH * POSES[pose].rotation()[0, 2], 0.0])


def fit_filters(faces: Sequence[Face]) -> Arrays:
    faces = with_mirror_images(subsample(faces, MOST_FACES))
    model = DESCRIPTORS.fit((FRAME.crop(f, DESCRIPTORS.border) for f in faces), "finder")
    rng, paints = np.random.default_rng(0), [PAINT.crop(face, 0) for face in faces]

    def turned(paint: Grey, pose: Pose) -> NDArray[np.int8]:
        background = np.exp(rng.uniform(-0.7, 0.7))
        return describe(
            turn(paint, pose, FRAME, DESCRIPTORS.border, background, FOLLOWED_DEPTH), model
        )

    means = np.array([np.mean([turned(paint, pose) for paint in paints], 0) for pose in POSES])
    clutter = np.array([describe(_clutter(rng), model) for _ in range(CLUTTER_SCENES)], float)
    centre = clutter.mean(axis=(0, 1, 2))
    # Clutter is alike everywhere, so its covariance is one small matrix for each frequency.
    spectra = np.fft.fft2(clutter - centre, axes=(1, 2), norm="ortho").transpose(1, 2, 3, 0)
    power = spectra @ spectra.conj().swapaxes(2, 3) / CLUTTER_SCENES
    damped = power + RIDGE * np.einsum("yxcc->", power).real / power[..., 0].size * np.eye(
        len(centre)
    )

    def spectrum(filters: NDArray[np.floating]) -> NDArray[np.complexfloating]:
        return np.fft.fft2(filters, (CLUTTER_SIDE,) * 2, (1, 2), "ortho")[..., None]

    whitened = np.fft.ifft2(
        np.linalg.solve(damped, spectrum(means - centre))[..., 0], axes=(1, 2)
    ).real
    whitened = whitened[:, : means.shape[1], : means.shape[2]]
    filters = np.rint(127 * whitened / np.maximum(np.abs(whitened).max(), 1e-9))
    variance = (spectrum(filters).conj() * (power @ spectrum(filters))).real.sum(axis=(1, 2, 3, 4))
    levels = np.stack([(filters @ centre).sum(axis=(1, 2)), np.sqrt(variance)], axis=1)
    return model | {
        "finder_filters": filters.astype(np.int8),
        "finder_levels": np.rint(levels).astype(np.int32),
    }


def describe(crop: Grey, model: Arrays) -> NDArray[np.int8]:
    return DESCRIPTORS.describe(crop, model, "finder", STRIDE)


def respond(descriptors: NDArray[np.int8], model: Arrays) -> NDArray[np.float32]:
    """Every filter's response at every place: (y, x, pose)."""
    total = correlate(descriptors, model["finder_filters"].astype(np.float32))
    mean, deviation = model["finder_levels"].T.astype(np.float32)
    return np.asarray((total - mean) / np.maximum(deviation, 1), np.float32)


def _clutter(rng: np.random.Generator) -> Grey:
    """Overlapping rectangles and ellipses of all sizes, which have a real scene's statistics."""
    side = STRIDE * CLUTTER_SIDE + 2 * DESCRIPTORS.border
    scene = np.full((2 * side, 2 * side), 100, np.uint8)
    count = rng.integers(8, 120)
    sizes = side * np.exp(rng.uniform(-3, 1, (count, 2)))
    for size in sizes[np.argsort(-sizes.prod(axis=1))]:
        angle = rng.uniform(0, 180) if rng.random() < 0.6 else 0.0
        shape, level = (
            (tuple(rng.uniform(0, 2 * side, 2)), tuple(size), angle),
            rng.uniform(20, 255),
        )
        if rng.random() < 0.5:
            cv2.ellipse(scene, shape, (level,), -1)
        else:
            cv2.fillConvexPoly(scene, cv2.boxPoints(shape).astype(np.int32), (level,))
    reduced = cv2.resize(scene, (side, side), interpolation=cv2.INTER_AREA)
    return np.asarray(reduced + rng.normal(0, 1, reduced.shape), np.float32)
