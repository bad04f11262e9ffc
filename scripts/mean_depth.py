"""The mean head's depth, by stereo between each person's frontal and turned photographs.

A turned face is brought to the front with the depth so far, and its owner's frontal face is warped
onto it. Where the warps agree on a move, the depth is wrong by what that move is in the image.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from dfm.faces.framing import Frame, Side, with_mirror_images
from dfm.faces.head_model import DEPTH_UNIT, TO_VIEW, average_depth, depth_at
from dfm.faces.posing import Posed
from dfm.faces.transforms import transform_grid
from dfm.features.pca import UNIT
from dfm.features.pca_sift import PcaSift
from dfm.solvers.p2dw import warping as p2dw

# The default method's, with a little more of the face.
FRAME, DESCRIPTORS, MARGIN = Frame(rows=76, columns=64, face_height=104, drop=0.03), PcaSift(), 6
WARPING = p2dw.Warping(
    delta=3, warp_range=MARGIN, context=5, threshold=round(1.2 * UNIT), step_penalty=UNIT // 40
)
CONTEXT = WARPING.context // 2
ROUNDS = 8  # after which the mean change is under a fifth of a pixel
OVERSHOOT = 1.5  # warps that find nothing stay put, and so shorten the mean move
SMOOTHING = 1.5  # pixels


def fit_depth(frontal: Sequence[Posed], turned: Sequence[Posed]) -> NDArray[np.int16]:
    """Of pairs of one person's faces. The turned ones face right."""
    depth = average_depth()
    for _ in range(ROUNDS):
        error = _error(frontal, turned, depth)
        rows, columns = np.indices(depth.shape)
        x, y = transform_grid(np.linalg.inv(TO_VIEW @ FRAME.to_face), columns, rows)
        change = map_coordinates(error, [y, x], order=1, mode="nearest")
        depth = np.rint(depth + OVERSHOOT * DEPTH_UNIT * change).astype(np.int16)
    return depth


def _error(
    frontal: Sequence[Posed], turned: Sequence[Posed], depth: NDArray[np.int16]
) -> NDArray[np.float64]:
    """At each pixel of the frame, in face units."""
    border, half = DESCRIPTORS.border + CONTEXT, Side.LEFT.columns(FRAME.columns)
    fronts, sides = ([each.frontal({"depth": depth}) for each in own] for own in (frontal, turned))
    model = DESCRIPTORS.fit(FRAME.crop(face, border) for face in with_mirror_images(fronts))
    templates = np.stack([DESCRIPTORS.describe(FRAME.crop(f, border), model) for f in fronts])
    targets = np.stack([DESCRIPTORS.describe(FRAME.crop(f, border + MARGIN), model) for f in sides])
    each = np.arange(len(turned))
    _, fields = p2dw.solve(
        templates[:, :, : half.stop + 2 * CONTEXT],
        targets,
        (each, each),
        WARPING,
        origin=(MARGIN, MARGIN),
    )

    rows, columns = np.indices((FRAME.rows, half.stop))
    x, y = transform_grid(FRAME.to_face, columns, rows)
    moves = fields[..., 1] / FRAME.face_height
    yaws = np.radians([each.pose.yaw for each in turned])[:, None, None]
    rises = depth_at(depth, x + moves, np.broadcast_to(y, moves.shape)) - depth_at(depth, x, y)
    in_image = moves * np.cos(yaws) + rises * np.sin(yaws)

    sums, counts = np.zeros((2, FRAME.rows, FRAME.columns))
    sums[:, half] = (in_image * np.sin(yaws)).sum(axis=0) / np.square(np.sin(yaws)).sum()
    counts[:, half] = 1
    both_halves = (sums + np.fliplr(sums)) / (counts + np.fliplr(counts))
    return cv2.GaussianBlur(both_halves, (0, 0), SMOOTHING)
